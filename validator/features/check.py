"""How a check is declared, and how it states what it found."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial

from validator.calls.trial import Trial
from validator.core.deployment import Change
from validator.core.findings import SERVER, Basis, Finding, Status, Subject
from validator.core.options import Options
from validator.core.text import shorten
from validator.diagnosis.diagnosis import Diagnosis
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
class Remedy:
    cause: str
    fix: str
    change: Change | None = None


@dataclass(frozen=True)
class Check:
    """A decorator for a function that yields findings, whose ids it leaves blank.

    The types of its parameters are the facts that it needs, and it finds nothing if one is missing.
    One that takes a `Trial` is called for each trial in which a request was answered.
    A check with no function fails only through an error that names it.
    """

    id: str
    purpose: str
    requires: tuple[str, ...] = ()  # if one of these fails, this check's problems become skips
    uses: Uses = Uses.LAUNCH
    basis: Basis | None = None  # replaces the basis of each of its findings that has one
    explains: Callable[[Fault, Facts], bool] | None = None  # whether its failure is an error's real cause
    essential: bool = False  # the report says so when it was not reached
    silence_passes: Callable[[Facts], bool] = lambda _: False  # whether --select passes with no finding
    asked_by: tuple[str, ...] = ()  # fields of Options; if one is set, a check that did not run is unverified
    turned_off: Callable[[Options], bool] = lambda _: False  # then selecting its family does not ask for it
    find: Callable[..., Iterable[Finding]] = lambda: ()

    def __call__(self, find: Callable[..., Iterable[Finding]]) -> "Check":
        return replace(self, find=find)

    def judge(self, facts: Facts) -> Iterator[Finding]:
        is_per_trial = Trial in self.find.__annotations__.values()
        for trial in [each for each in facts.trials if each.answered] if is_per_trial else [None]:
            if (arguments := facts.arguments_for(self.find, [trial])) is not None:
                for finding in self.find(*arguments):
                    yield replace(finding, basis=self.basis) if self.basis and finding.basis else finding

    def is_out_of_reach(self, facts: Facts) -> bool:
        """Whether it needs what the server of `--url` does not show."""
        if facts.deployment.url is None or self.uses is Uses.REQUESTS:
            return False
        return self.uses is not Uses.MODEL_FILES or facts.deployment.model is None


def once_answered(facts: Facts) -> bool:
    """For `silence_passes`: the check looks at every server that answered."""
    return bool(facts.answered)


FileCheck = partial(
    Check, uses=Uses.MODEL_FILES, basis=Basis.MODEL, silence_passes=lambda facts: bool(facts.models)
)
AnswerCheck = partial(Check, requires=("probe.answer",), uses=Uses.REQUESTS)


def failed_load(fault: Fault, _facts: Facts) -> bool:
    """For `explains`: a damaged file stops the load, even if the server's error names another cause."""
    named = fault.diagnosis.check
    return fault.at_start and (named == "server.ready" or named.startswith("model."))


def passed(
    subject: Subject | str, summary: str, basis: Basis | None = Basis.LIVE, evidence: Evidence = ()
) -> Finding:
    return Finding(
        "", str(subject), Status.PASS, summary, basis, evidence=lines(evidence), scope=_scope(subject)
    )


def skipped(subject: Subject | str, summary: str, blocked_by: str | None = None) -> Finding:
    return Finding("", str(subject), Status.SKIP, summary, blocked_by=blocked_by, scope=_scope(subject))


def problem(
    status: Status,
    subject: Subject | str,
    summary: str,
    basis: Basis | None = Basis.LIVE,
    *,
    cause: str | None,
    fix: str | None,
    evidence: Evidence = (),
    change: Change | None = None,
) -> Finding:
    scope = _scope(subject)
    shown = lines(evidence)
    return Finding("", str(subject), status, summary, basis, cause, fix, shown, change=change, scope=scope)


failure = partial(problem, Status.FAIL)
warning = partial(problem, Status.WARN)
unverified = partial(problem, Status.UNVERIFIED)


def diagnosed(
    status: Status, subject: Subject | str, known: Diagnosis, basis: Basis, evidence: Evidence
) -> Finding:
    """A problem in the words of a diagnosis rule."""
    summary = known.summary.removesuffix(".")
    return problem(status, subject, summary, basis, cause=known.cause, fix=known.fix, evidence=evidence)


def lines(evidence: Evidence) -> tuple[str, ...]:
    return tuple(dict.fromkeys(shorten(str(item), 500) for item in evidence if item))


def _scope(subject: Subject | str) -> Subject:
    """A subject given as text is a flag, a variable or a platform, and so concerns the whole server."""
    return subject if isinstance(subject, Subject) else SERVER
