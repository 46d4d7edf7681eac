"""The rules in rules/*.toml, and the index that finds the few which a line could match.

To add a rule, write a table with the fields of `Rule`, and a line in tests/diagnosis/examples.txt:

    [no-versions]
    check = "model.layout"
    match = ["No versions of servable <model> found under base path <path>"]
    summary = "<path> holds no version of <model>."
    cause = "Each version must be a subfolder whose name is a whole number."
    fix = "Put saved_model.pb and the variables folder in <path>/1/."

`match` holds patterns (pattern.py). In a sentence, `<name|words>` gives the words to use when the pattern
that matched has no such hole.

Write for someone who knows Docker and has never heard of XLA. The fix says what to change and where; try it
on a server first. Leave `kind` as "fault" only if no other request could avoid the error, because a fault
stops the search for a request that the model accepts.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from importlib import resources
from typing import Any

from validator.core.once import computed_once
from validator.diagnosis.diagnosis import Kind, Simulated
from validator.diagnosis.pattern import Pattern, words_of

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# Words of almost every line: as index keys they would make every line a candidate.
_EVERYWHERE = frozenset(words_of("tensorflow serving servable servables version model models SavedModel"))


@dataclass(frozen=True)
class Rule:
    """One kind of message."""

    name: str
    summary: str
    cause: str
    match: tuple[str, ...]
    kind: Kind = Kind.FAULT
    check: str = "log.errors"
    fix: str | None = None
    if_batching: Mapping[str, str] = field(default_factory=dict)  # more `cause` and `fix`, if it may be on
    fatal: bool = False  # before the ports open, a line that holds this means that they never will
    subject: str | None = None  # the detail that tells two faults of this kind apart
    generic: bool = False  # loses to any specific fault in the same message
    overrules: bool = False  # wins over the fault that the message quotes
    follows: tuple[str, ...] = ()  # rules beside which this one is only a consequence; * is any fault
    excused_by: tuple[str, ...] = ()  # rules beside which this fault is harmless
    matters_with: tuple[str, ...] = ()  # rules beside which this harmless line is not harmless...
    matters: str = ""  # ...and why
    warns: bool = False  # a harmless line that is worth a warning in any log
    simulated: Simulated = Simulated.NEVER
    caused_by: tuple[str, ...] = ()  # on a simulated GPU: rules for the causes that only the log names
    reported_as: str | None = None  # the name that callers see, if another rule's
    details: Mapping[str, str] = field(default_factory=dict)  # default values for holes
    case: tuple[Mapping[str, Any], ...] = ()  # other fields, for when a detail fits a glob in `when`

    def fitted_to(self, details: Mapping[str, str]) -> "Rule":
        for case in self.case:
            ((name, globs),) = case["when"].items()
            if any(fnmatchcase(details.get(name, ""), glob) for glob in globs):
                return replace(self, **{key: each for key, each in case.items() if key != "when"})
        return self

    @property
    def precedence(self) -> int:
        """Of several rules that match one message, the lowest wins; then the first in its file."""
        if self.overrules:
            return 0
        if self.kind is Kind.HARMLESS:
            return 6 if self.generic else 5
        return 3 if self.generic else {Kind.FAULT: 1, Kind.REQUEST: 2, Kind.CONSEQUENCE: 4}[self.kind]


Found = tuple[Rule, dict[str, str]]


class Rulebook:
    """Each pattern is filed under one of its words, so a line is tried against only a few."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self.rules = {rule.name: rule for rule in rules}
        ordered = sorted(self.rules.values(), key=lambda rule: rule.precedence)
        patterns = [(rule, Pattern.parse(source)) for rule in ordered for source in rule.match]
        uses = Counter(word for _, pattern in patterns for word in pattern.words)
        self._index: dict[bytes, list[tuple[int, str, Pattern, Rule]]] = defaultdict(list)
        for rank, (rule, pattern) in enumerate(patterns):
            key = min(pattern.words, key=lambda w: (w in _EVERYWHERE, len(w) < 5, uses[w], -len(w), w))
            self._index[key].append((rank, pattern.first, pattern, rule))
        self._keys = frozenset(self._index)

    def matches(self, text: str, words: Iterable[bytes]) -> list[Found]:
        """Every rule that the text matches, the best first. `words` is `words_of(text)`."""
        keys = self._keys.intersection(words)
        if not keys:
            return []
        candidates = [each for key in keys for each in self._index[key] if each[1] in text]
        candidates.sort()
        return [
            (rule, details)
            for _, _, pattern, rule in candidates
            if (details := pattern.match(text)) is not None
        ]


@computed_once
def rulebook() -> Rulebook:
    files = sorted((resources.files(__package__) / "rules").iterdir(), key=lambda file: file.name)
    tables = (tomllib.loads(file.read_text(encoding="utf-8")) for file in files)
    return Rulebook(_rule(name, fields) for table in tables for name, fields in table.items())


def _rule(name: str, table: Mapping[str, Any]) -> Rule:
    fields: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in table.items()
    }
    kind = Kind(fields.pop("kind", Kind.FAULT))
    simulated = Simulated(fields.pop("simulated", Simulated.NEVER))
    return Rule(name=name, kind=kind, simulated=simulated, **fields)
