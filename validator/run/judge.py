"""Running the checks, so that one cause gives one failure.

1. Each check judges the facts, and each error that stopped a step becomes a finding.
2. Each of the server's errors becomes evidence for the failure that predicted it, or else a failure itself.
3. A problem whose required check failed becomes a skip, which names the check that failed first.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from validator.core.errors import BrokenError
from validator.core.findings import SERVER, Basis, Finding, Status, Subject
from validator.core.step_errors import StepError
from validator.features.check import Check, diagnosed, lines, problem, skipped, unverified
from validator.features.facts import Facts
from validator.features.faults import Fault
from validator.features.gpu.simulated_faults import simulated_faults
from validator.run.catalogue import CHECKS

_MOST_EVIDENCE = 9
_MOST_OUTPUT_LINES = 12


def judge(facts: Facts, *, note_unreached: bool = True) -> list[Finding]:
    """The findings, in the catalogue's order."""
    table = _FindingTable()
    unseen = {
        check.id: f"Not checked: {check.uses.value}" for check in CHECKS if check.is_out_of_reach(facts)
    }
    for check in CHECKS:
        for finding in () if check.id in unseen else _run(check, facts):
            table.put(check.id, finding)
    for error in facts.errors:
        table.put(error.check, finding_for(error))
    for fault in (*facts.faults, *simulated_faults(facts)):
        _account_for(fault, facts, table)
    for check in CHECKS:
        is_unreached = note_unreached and check.essential and not table.about(check.id, SERVER)
        if is_unreached and (blocker := table.blocker(check.id, SERVER)):
            table.put(
                check.id, skipped(SERVER, "Not checked, because an earlier check did not pass", blocker)
            )
    for check_id, why in unseen.items() if facts.launch else ():
        if not table.about(check_id, SERVER):  # the server's own error may have named it
            table.put(check_id, skipped(SERVER, why))
    return [_skip_if_blocked(finding, table) for finding in table.findings()]


@dataclass(frozen=True)
class Validation:
    facts: Facts
    findings: Sequence[Finding]


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    places = {check.id: place for place, check in enumerate(CHECKS)}
    return sorted(findings, key=lambda finding: places.get(finding.id, len(places)))


def finding_for(stopped: StepError) -> Finding:
    error = stopped.error
    broken = isinstance(error, BrokenError)
    finding = problem(
        Status.FAIL if broken else Status.UNVERIFIED,
        stopped.subject,
        error.summary.rstrip(".:"),
        stopped.basis if broken else None,
        cause=error.cause or error.summary,
        fix=error.fix or "Correct this, and run again.",
        evidence=error.evidence[-_MOST_OUTPUT_LINES:],
    )
    return replace(finding, id=stopped.check)


def _run(check: Check, facts: Facts) -> list[Finding]:
    try:
        return list(check.judge(facts))
    except Exception as error:  # one broken check must not take the report with it
        cause = f"A bug in validate-serving: {type(error).__name__}: {error}"
        return [unverified(SERVER, "The check could not run", None, cause=cause, fix="Please report it.")]


def _account_for(fault: Fault, facts: Facts, table: "_FindingTable") -> None:
    diagnosis, subject = fault.diagnosis, fault.subject
    named = diagnosis.check
    candidates = [named, *(check.id for check in CHECKS if check.explains and check.explains(fault, facts))]
    failed = [check for check in candidates if table.failures(check, subject)]
    if failed:
        cause = next((check for check in failed if not table.blocker(check, subject)), failed[0])
        for finding in table.failures(cause, subject):
            more = [fault.evidence] if len(finding.evidence) < _MOST_EVIDENCE else []
            basis = Basis.LIVE if finding.basis is Basis.LIVE else fault.basis
            table.put(cause, replace(finding, basis=basis, evidence=lines([*finding.evidence, *more])))
        if cause != named:
            table.explained_by[named] = cause
    elif not any(finding.blocked_by for finding in table.about(named, subject)):
        table.drop_passes(named, subject)
        table.put(named, diagnosed(Status.FAIL, subject, diagnosis, fault.basis, [fault.evidence]))


def _skip_if_blocked(finding: Finding, table: "_FindingTable") -> Finding:
    if finding.status is Status.PASS:
        return finding
    blocker = finding.blocked_by or table.blocker(finding.id, finding.scope)
    if blocker is None:
        return finding
    root = table.root(blocker, finding.scope)
    return Finding(
        finding.id, finding.subject, Status.SKIP, finding.summary, blocked_by=root, scope=finding.scope
    )


class _FindingTable:
    """The findings so far, by check and subject."""

    def __init__(self) -> None:
        self._by_check: dict[str, dict[str, Finding]] = {check.id: {} for check in CHECKS}
        self._requires = {check.id: check.requires for check in CHECKS}
        self.explained_by: dict[str, str] = {}  # the check that an error named -> the check that caused it

    def put(self, check: str, finding: Finding) -> None:
        self._by_check.setdefault(check, {})[finding.subject] = replace(finding, id=check)

    def drop_passes(self, check: str, subject: Subject) -> None:
        for finding in self.about(check, subject):
            if finding.status is Status.PASS:
                del self._by_check[check][finding.subject]

    def findings(self) -> list[Finding]:
        return [finding for by_subject in self._by_check.values() for finding in by_subject.values()]

    def about(self, check: str, subject: Subject) -> list[Finding]:
        return [
            finding for finding in self._by_check.get(check, {}).values() if finding.scope.overlaps(subject)
        ]

    def failures(self, check: str, subject: Subject) -> list[Finding]:
        return [finding for finding in self.about(check, subject) if finding.status is Status.FAIL]

    def blocker(self, check: str, subject: Subject) -> str | None:
        """The first prerequisite that failed for this subject, or that another check blocked."""
        for required in self._requires.get(check, ()):
            for finding in self.about(required, subject):
                is_blocked = finding.blocked_by not in (None, check) and finding.scope == SERVER
                if finding.status is Status.FAIL or is_blocked:
                    return required
        return None

    def root(self, check: str, subject: Subject) -> str:
        """Follow the chain of checks that blocked or explained this one, back to the first."""
        seen = set()
        while check not in seen:
            seen.add(check)
            named = [finding.blocked_by for finding in self.about(check, subject) if finding.blocked_by]
            check = self.explained_by.get(check) or self.blocker(check, subject) or next(iter(named), check)
        return check
