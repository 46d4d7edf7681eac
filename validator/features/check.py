"""How a check is declared, and how it states what it found."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import Enum

from validator.core.deployment import Change
from validator.core.findings import SERVER, Basis, Finding, Status, Subject
from validator.core.options import Options
from validator.core.text import shorten
from validator.features.facts import Facts
from validator.features.faults import Fault

Evidence = Iterable[object]


class Uses(Enum):
    """What a check needs beyond a few requests. Each value says why `--url` may lack it."""

    REQUESTS = ""
    MODEL_FILES = "it needs --model"
    MANY_REQUESTS = "it takes many requests, and the server of --url is sent only a few"
    LAUNCH = "it cannot be seen from outside a running server"


@dataclass(frozen=True)
class Check:
    """A decorator for a function that yields findings, whose ids it leaves blank.

    The types of its parameters are the facts that it needs, and it finds nothing if one is missing.
    A check with no function fails only through an error that names it.
    """

    id: str
    purpose: str
    requires: tuple[str, ...] = ()  # if one of these fails, what this check would report follows from it
    uses: Uses = Uses.LAUNCH
    explains: Callable[[Fault, Facts], bool] | None = None  # errors that it causes, under another check's id
    essential: bool = False  # the report says so when it was not reached
    silence_passes: Callable[[Facts], bool] = lambda _: False  # whether to have found nothing is a pass
    asked_by: tuple[str, ...] = ()  # fields of Options; if one is set, not to run is unverified
    turned_off: Callable[[Options], bool] = lambda _: False  # then selecting its family does not ask for it
    find: Callable[..., Iterable[Finding]] = lambda: ()

    def __call__(self, find: Callable[..., Iterable[Finding]]) -> "Check":
        return replace(self, find=find)

    def judge(self, facts: Facts) -> Iterable[Finding]:
        arguments = facts.arguments_for(self.find)
        return () if arguments is None else self.find(*arguments)

    def is_out_of_reach(self, facts: Facts) -> bool:
        """Whether it needs what the server of `--url` does not show."""
        if facts.deployment.url is None or self.uses is Uses.REQUESTS:
            return False
        return self.uses is not Uses.MODEL_FILES or facts.deployment.model is None


def once_read(facts: Facts) -> bool:
    """For `silence_passes`: the check looks at every model that was read."""
    return bool(facts.models)


def once_answered(facts: Facts) -> bool:
    """For `silence_passes`: the check looks at every server that answered."""
    return bool(facts.answered)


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
