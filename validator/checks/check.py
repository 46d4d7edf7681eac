"""How a check is declared, and how it states what it found."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from validator.core.deployment import Change
from validator.core.findings import SERVER, Basis, Finding, Status, Subject
from validator.core.text import shorten
from validator.facts.facts import Facts, Fault

Judge = Callable[[Facts], Iterable[Finding]]
Explains = Callable[[Fault, Facts], bool]
Evidence = Iterable[object]


@dataclass(frozen=True)
class Check:
    """A check finds nothing where it does not apply. Its `judge` leaves each finding's id blank."""

    id: str
    purpose: str
    requires: tuple[str, ...] = ()  # if one of these fails, what this check would report follows from it
    judge: Judge = lambda _: ()  # the default suits a check that only the server's own errors can fail
    explains: Explains | None = (
        None  # the server's errors that its failure causes, though they name another check
    )
    essential: bool = False  # the report says so when it was not reached


def check(
    id: str,
    purpose: str,
    requires: tuple[str, ...] = (),
    *,
    explains: Explains | None = None,
    essential: bool = False,
) -> Callable[[Judge], Check]:
    return lambda judge: Check(id, purpose, requires, judge, explains, essential)


def failed_load(fault: Fault, _facts: Facts) -> bool:
    """For `explains`: a fault in the files stops the load, and the server's words may point elsewhere."""
    named = fault.diagnosis.check
    return fault.at_start and (named == "server.ready" or named.startswith("model."))


def passed(subject: Subject | str, summary: str, basis: Basis | None, evidence: Evidence = ()) -> Finding:
    return Finding(
        "", str(subject), Status.PASS, summary, basis, evidence=lines(evidence), scope=_scope(subject)
    )


def skipped(subject: Subject | str, summary: str, blocked_by: str | None = None) -> Finding:
    return Finding("", str(subject), Status.SKIP, summary, blocked_by=blocked_by, scope=_scope(subject))


def problem(
    status: Status,
    subject: Subject | str,
    summary: str,
    basis: Basis | None,
    *,
    cause: str | None,
    fix: str | None,
    evidence: Evidence = (),
    change: Change | None = None,
) -> Finding:
    return Finding(
        "",
        str(subject),
        status,
        summary,
        basis,
        cause,
        fix,
        lines(evidence),
        change=change,
        scope=_scope(subject),
    )


def lines(evidence: Evidence) -> tuple[str, ...]:
    return tuple(dict.fromkeys(shorten(str(item), 500) for item in evidence if item))


def _scope(subject: Subject | str) -> Subject:
    """Text names a flag, a variable or a platform, which concern the whole server."""
    return subject if isinstance(subject, Subject) else SERVER
