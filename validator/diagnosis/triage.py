"""A whole log to the few things that it says, the root cause first."""

from dataclasses import dataclass, field, replace

from validator.diagnosis.diagnosis import Diagnosis, Entry, Kind
from validator.diagnosis.lines import decode, gist_of, looks_like_error, message_of, version_named_in
from validator.diagnosis.match import choose, describe
from validator.diagnosis.pattern import words_of
from validator.diagnosis.rulebook import Found, Rule, rulebook
from validator.diagnosis.versions import VersionsInMemory

MOST_SUBJECTS = 20  # of one rule; further ones are counted with the last
MOST_UNKNOWN = 50
_OTHER_ERRORS = "Further errors of other kinds, too many to list"


@dataclass
class _AlikeLines:
    rule: Rule | None
    diagnosis: Diagnosis | None
    line: str
    number: int
    count: int = 0
    by_version: dict[tuple[str, int], str] = field(default_factory=dict)


class Triage:
    """Takes lines one at a time, and keeps a bounded summary of them however many there are."""

    def __init__(self) -> None:
        self._rules = rulebook()
        self._known: dict[str, dict[str, _AlikeLines]] = {}  # by rule, then by subject
        self._unknown: dict[str | None, _AlikeLines] = {}  # by gist; None for those beyond the limit
        self._versions = VersionsInMemory()
        self._fed = 0

    def feed(self, line: str) -> Diagnosis | None:
        """Take the log's next line, and say what it means."""
        self._fed += 1
        found = self.tally(line, self._fed)
        return describe(*choose(found)) if found else None

    def tally(self, line: str, number: int, count: int = 1) -> list[Found]:
        """Take a line that stands for `count` like it, the first of them at line `number`."""
        text = decode(line)
        words = words_of(text)
        if found := self._rules.matches(text, words):
            if found[0][0].check == "server.memory":
                found[0][1].update(self._versions.details(has_died=found[0][0].fatal))
            group = self._group_of_known(found, text, number)
            group.count += count
            if len(group.by_version) < MOST_SUBJECTS and (version := version_named_in(text)):
                group.by_version.setdefault(version, message_of(text))
        elif looks_like_error(text, words):
            self._group_of_unknown(text, number).count += count
        self._versions.follow(text)
        return found

    def entries(self) -> list[Entry]:
        """Faults, refused requests, unknown errors, consequences and harmless lines, in that order."""
        groups = [group for subjects in self._known.values() for group in subjects.values()]
        rules = [group.rule for group in groups if group.rule]
        seen = {rule.name for rule in rules}
        if any(rule.kind is Kind.FAULT and not rule.generic for rule in rules):
            seen.add("*")
        judged = [(_in_context(group, seen), group) for group in (*groups, *self._unknown.values())]
        judged.sort(key=lambda pair: _place(pair[0], pair[1].rule))
        return [entry for entry, _ in judged]

    def _group_of_known(self, found: list[Found], text: str, number: int) -> _AlikeLines:
        rule, details, fatal = choose(found)
        subjects = self._known.setdefault(rule.name, {})
        subject = details.get(rule.subject, "") if rule.subject else ""
        if subject not in subjects:
            if len(subjects) >= MOST_SUBJECTS or (subjects and not subject):
                return next(reversed(subjects.values()))
            diagnosis = describe(rule, details, fatal)
            subjects[subject] = _AlikeLines(rule.fitted_to(details), diagnosis, message_of(text), number)
        group = subjects[subject]
        if fatal and group.diagnosis and not group.diagnosis.fatal_at_start:
            group.diagnosis = replace(group.diagnosis, fatal_at_start=True)
        return group

    def _group_of_unknown(self, text: str, number: int) -> _AlikeLines:
        if rest := self._unknown.get(None):
            return rest
        message = message_of(text)
        gist = gist_of(message)
        if gist not in self._unknown and len(self._unknown) >= MOST_UNKNOWN:
            return self._unknown.setdefault(None, _AlikeLines(None, None, _OTHER_ERRORS, number))
        return self._unknown.setdefault(gist, _AlikeLines(None, None, message, number))


def _in_context(group: _AlikeLines, seen: set[str]) -> Entry:
    """The entry for a group, given the other rules that the log matched."""
    entry = Entry(group.diagnosis, group.line, group.number, group.count, by_version=dict(group.by_version))
    rule, diagnosis = group.rule, group.diagnosis
    if rule is None or diagnosis is None:
        return entry
    if seen.intersection(rule.follows):
        return replace(entry, diagnosis=replace(diagnosis, kind=Kind.CONSEQUENCE))
    if seen.intersection(rule.excused_by):
        cause = "Another log line says that the server continued without it."
        harmless = replace(diagnosis, kind=Kind.HARMLESS, check="log.errors", cause=cause, fix=None)
        return replace(entry, diagnosis=harmless)
    if seen.intersection(rule.matters_with):
        cause = f"Usually harmless, but it matters in this log: {rule.matters}"
        return replace(entry, diagnosis=replace(diagnosis, cause=cause), matters=True)
    return replace(entry, matters=rule.warns)


def _place(entry: Entry, rule: Rule | None) -> tuple[int, ...]:
    order = (Kind.FAULT, Kind.REQUEST, None, Kind.CONSEQUENCE, Kind.HARMLESS)
    diagnosis = entry.diagnosis
    if diagnosis is None or rule is None or diagnosis.kind is not Kind.FAULT:
        return order.index(diagnosis.kind if diagnosis else None), not entry.matters, entry.number
    # A wrong setting explains what follows it, yet standard output is often flushed last.
    setting = diagnosis.check.startswith(("flags.", "env."))
    return 0, not diagnosis.fatal_at_start, rule.generic, not setting, entry.number
