"""How a check is declared, and the words that it answers in."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from validator.core.deployment import Change
from validator.core.findings import Basis, Finding, Status
from validator.core.text import shorten
from validator.facts.facts import Facts

Judge = Callable[[Facts], Iterable[Finding]]
Evidence = Iterable[object]


@dataclass(frozen=True)
class Check:
    """A check finds nothing where it does not apply. Its `judge` leaves each finding's id blank."""

    id: str
    purpose: str
    requires: tuple[str, ...] = ()  # if one of these fails, what this check would report follows from it
    judge: Judge = lambda _: ()  # the default suits a check that only the server's own errors can fail


def check(id: str, purpose: str, requires: tuple[str, ...] = ()) -> Callable[[Judge], Check]:
    return lambda judge: Check(id, purpose, requires, judge)


def passed(subject: str, summary: str, basis: Basis | None, evidence: Evidence = ()) -> Finding:
    return Finding("", subject, Status.PASS, summary, basis, evidence=lines(evidence))


def skipped(subject: str, summary: str, blocked_by: str | None = None) -> Finding:
    return Finding("", subject, Status.SKIP, summary, blocked_by=blocked_by)


def problem(
    status: Status,
    subject: str,
    summary: str,
    basis: Basis | None,
    *,
    cause: str | None,
    fix: str | None,
    evidence: Evidence = (),
    change: Change | None = None,
) -> Finding:
    return Finding("", subject, status, summary, basis, cause, fix, lines(evidence), change=change)


def lines(evidence: Evidence) -> tuple[str, ...]:
    return tuple(dict.fromkeys(shorten(str(item), 500) for item in evidence if item))
