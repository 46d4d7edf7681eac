"""The tables in tables/*.toml: a row for each flag, field and variable, and the rules that the rows name.

A rule applies if each of its conditions holds. A condition is `NAME`, which holds unless the value is empty,
zero or false, or `NAME < 2`, with one of `<`, `>`, `=` and `~` (a regular expression). It may start with
`not`, and several may be joined by `or`. A condition on a value that is not known never holds.

NAME is `this` for the row's own value, another row, or a circumstance such as `model.warmup`, which the
caller supplies. In a rule's sentences, `<NAME>` stands for its value.
"""

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from importlib import resources
from typing import Any

from validator.core.once import computed_once

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Lookup = Callable[[str], str | None]
"""The value of a name; None if it is not known."""

_CONDITION = re.compile(r"(not )?(\S+)(?: ([<>=~]) (.+))?")
_HOLE = re.compile(r"<([\w.]+)>")
_SEARCHED = 2000  # characters at the start of a line of the log


class Kind(Enum):
    FLAG = "flags"
    FIELD = "fields"
    VARIABLE = "variables"


class Outcome(Enum):
    BREAKS = "breaks"  # the server does not start, or does not answer
    CANCELLED = "cancelled"  # other flags make the server act as if this one were not given
    INERT = "inert"
    HARMS = "harms"
    UNSEEN = "unseen"  # it may work, and nothing would show it


@dataclass(frozen=True)
class Rule:
    kind: Outcome
    when: list[str]
    why: str
    short: str = ""  # the conditions, in the words of docs/flags.md
    fix: str | None = None
    # The fix to try, for a rule that breaks the server. With neither, it is to remove the flag.
    set: str | None = None
    add: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Row:
    name: str
    kind: Kind
    type: str = "string"
    since: str = "2.4"
    default: str = ""
    per_core: int = 0  # the default is this many for each core
    holds: list[str] = field(default_factory=list)  # it names a file, with fields of these kinds
    names: list[str] = field(default_factory=list)  # its value is a list of NAME=VALUE, with these names
    rules: list[Rule] = field(default_factory=list)  # the first that applies counts
    # How its effect is seen. features/flags/proofs.py has a function for each `seen` and `experiment`.
    log: str | None = None  # a regular expression for a line that the server logs if it is on
    log_times: int = 1
    seen: list[str] = field(default_factory=list)  # on the deployment's own server
    experiment: str | None = None  # on a test model, in launches with it and without it
    pools: list[str] = field(default_factory=list)  # the thread pools that it sizes
    checked_by: str | None = None  # the check that judges it instead
    unseen: str = "the server logged no sign of it"
    # For --compare-flags and experiments.
    compare: str | None = None  # the performance setting that it belongs to
    off: list[str] = field(default_factory=list)  # the flags that undo it, unless its default does

    def rule_for(self, value: str, lookup: Lookup) -> Rule | None:
        """The first rule that applies, with the values in its sentences."""

        def value_of(name: str) -> str | None:
            return value if name == "this" else lookup(name)

        def filled(sentence: str) -> str:
            return _HOLE.sub(lambda hole: value_of(hole[1]) or "", sentence)

        for rule in self.rules:
            if all(any(_holds(each, value_of) for each in text.split(" or ")) for text in rule.when):
                return replace(rule, why=filled(rule.why), fix=rule.fix and filled(rule.fix))
        return None


def number(text: str | None) -> float | None:
    try:
        return float(text or "")
    except ValueError:
        return None


def is_on(value: str) -> bool:
    return value.lower() not in ("", "false", "f") and number(value) != 0


def _holds(condition: str, lookup: Lookup) -> bool:
    match = _CONDITION.fullmatch(condition)
    assert match, condition
    negated, name, operator, operand = match.groups()
    value = lookup(name)
    if value is None:
        return False
    if operator is None:
        return is_on(value) != bool(negated)
    if operator == "~":
        return bool(re.search(operand, value)) != bool(negated)
    other = lookup(operand) if operand in rows() else operand
    left, right = number(value), number(other)
    if left is None or right is None:
        return (operator == "=" and value == other) != bool(negated)
    return {"<": left < right, ">": left > right, "=": left == right}[operator] != bool(negated)


def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(
        (resources.files(__package__) / "tables" / f"{name}.toml").read_text(encoding="utf-8")
    )


@computed_once
def rules() -> Mapping[str, Rule]:
    return {name: Rule(**keys | {"kind": Outcome(keys["kind"])}) for name, keys in _read("rules").items()}


@computed_once
def rows() -> Mapping[str, Row]:
    return {
        name: Row(name, kind, **keys | {"rules": [rules()[rule] for rule in keys.get("rules", ())]})
        for kind in Kind
        for name, keys in _read(kind.value).items()
    }


def rows_of(kind: Kind) -> list[Row]:
    return [row for row in rows().values() if row.kind is kind]


@computed_once
def _log_patterns() -> list[re.Pattern[str]]:
    return [re.compile(pattern) for pattern in {row.log for row in rows().values()} if pattern]


def signs_in(line: str) -> Iterator[tuple[str, str]]:
    """Each row's `log` that a line of the log matches, and the text that matched it."""
    for pattern in _log_patterns():
        if match := pattern.search(line, 0, _SEARCHED):
            yield pattern.pattern, match[0]
