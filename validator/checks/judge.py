"""Running the checks, so that one cause gives one failure."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from validator.checks.catalogue import CHECKS
from validator.checks.check import Check, lines
from validator.checks.flag_table import flag_table
from validator.core.errors import BrokenError
from validator.core.findings import Basis, Finding, Status
from validator.core.report import Effect
from validator.facts.facts import SERVER, Facts, Fault, StageError

# Faults in the files, which make the server fail to load in words that point elsewhere.
_BEHIND_A_FAILED_LOAD = ("env.model", "flags.config", "model.links")
# The same, but suspected only after the check that those words point at.
_ALSO_BEHIND_A_FAILED_LOAD = ("model.variables", "model.assets", "model.warmup")
_MOST_EVIDENCE = 9


def judge(facts: Facts) -> list[Finding]:
    ledger = _Ledger(facts)
    for check in CHECKS:
        for finding in _run(check, facts):
            ledger.put(finding)
    for obstacle in facts.obstacles:
        ledger.put(_from_obstacle(obstacle))
    for fault in facts.faults:
        ledger.add_fault(fault)
    return ledger.settled()


def _run(check: Check, facts: Facts) -> list[Finding]:
    try:
        return [replace(finding, id=check.id) for finding in check.judge(facts)]
    except Exception as error:  # one broken check must not take the report with it
        cause = f"A bug in validate-serving: {type(error).__name__}: {error}"
        return [
            Finding(
                check.id,
                SERVER,
                Status.UNVERIFIED,
                "The check could not run",
                None,
                cause,
                "Please report it.",
            )
        ]


def _from_obstacle(obstacle: StageError) -> Finding:
    """An error's first sentence says what is wrong, the rest of that line why, and later lines show it."""
    error, check = obstacle.error, obstacle.check
    first, *evidence = error.message.strip().splitlines() or [""]
    summary, _, cause = first.partition(". " if ". " in first.partition(": ")[0] else ": ")
    finding = Finding(check, obstacle.subject, Status.UNVERIFIED, summary.rstrip(".:"), cause=cause or first)
    finding = replace(
        finding, fix=error.fix or "Put that right, and run again.", evidence=lines(evidence[-12:])
    )
    if not isinstance(error, BrokenError):
        return finding
    return replace(
        finding, status=Status.FAIL, basis=Basis.LIVE if check.startswith("image.") else Basis.MODEL
    )


class _Ledger:
    """The findings so far, by check and subject."""

    def __init__(self, facts: Facts) -> None:
        self._by_check: dict[str, dict[str, Finding]] = {check.id: {} for check in CHECKS}
        self._requires = {check.id: check.requires for check in CHECKS}
        self._has_rejected_flag = any(judged.effect is Effect.REJECTED for judged in flag_table(facts))
        self._explained_by: dict[str, str] = {}
        self._models = {served.subject for served in facts.models}
        self._model_of = {subject: served.subject for subject, served, _ in facts.signatures()}

    def put(self, finding: Finding) -> None:
        self._by_check.setdefault(finding.id, {})[finding.subject] = finding

    def add_fault(self, fault: Fault) -> None:
        """Add the server's own word to the finding that predicted it, or else let it stand alone."""
        known = fault.diagnosis
        for suspect in self._suspects(fault):
            about = self._about(suspect, fault.subject)
            failures = [finding for finding in about if finding.status is Status.FAIL]
            for finding in failures:
                more = [fault.evidence] if len(finding.evidence) < _MOST_EVIDENCE else []
                self.put(replace(finding, basis=Basis.LIVE, evidence=lines([*finding.evidence, *more])))
            if failures or any(finding.blocked_by for finding in about):
                if suspect != known.check:
                    self._explained_by[known.check] = suspect
                return
        for finding in self._about(known.check, fault.subject):
            if finding.status is Status.PASS:
                del self._by_check[finding.id][finding.subject]
        self.put(
            Finding(
                known.check,
                fault.subject,
                Status.FAIL,
                known.summary.removesuffix("."),
                Basis.LIVE,
                known.cause,
                known.fix,
                lines([fault.evidence]),
            )
        )

    def settled(self) -> list[Finding]:
        """In the catalogue's order, with whatever follows from a failure turned into a skip."""
        return [settled for check in self._by_check for settled in self._settle(check)]

    def _suspects(self, fault: Fault) -> Sequence[str]:
        """The checks that may have predicted a fault, the likeliest first."""
        named = fault.diagnosis.check
        if fault.at_start and named.startswith(("model.", "server.ready")):
            return (*_BEHIND_A_FAILED_LOAD, named, *_ALSO_BEHIND_A_FAILED_LOAD)
        if fault.at_start and named == "flags.config" and self._has_rejected_flag:
            return ("flags.effect",)
        return (named,)

    def _settle(self, check: str) -> Iterator[Finding]:
        findings = self._by_check[check].values()
        for finding in findings:
            blocker = finding.blocked_by or (
                finding.status is not Status.PASS and self._blocker(check, finding.subject)
            )
            if not blocker:
                yield finding
            elif finding.status is Status.SKIP:
                yield replace(finding, blocked_by=self._root(blocker, finding.subject))
            else:
                yield Finding(
                    check,
                    finding.subject,
                    Status.SKIP,
                    finding.summary,
                    blocked_by=self._root(blocker, finding.subject),
                )
        if (
            not findings
            and check in ("server.ready", "probe.answer")
            and (blocker := self._blocker(check, SERVER))
        ):
            yield Finding(check, SERVER, Status.SKIP, "Not reached", blocked_by=self._root(blocker, SERVER))

    def _blocker(self, check: str, subject: str, seen: Sequence[str] = ()) -> str | None:
        """The first prerequisite that failed for this subject, or was not reached because another did."""
        for required in (name for name in self._requires.get(check, ()) if name not in seen):
            findings = self._about(required, subject)
            if any(f.status is Status.FAIL for f in findings):
                return required
            if required == "server.ready" and (
                any(f.blocked_by for f in findings)
                if self._by_check[required]
                else self._blocker(required, subject, (*seen, check))
            ):
                return required
        return None

    def _root(self, check: str, subject: str) -> str:
        seen: list[str] = []
        while check not in seen:
            seen.append(check)
            own = next((f.blocked_by for f in self._about(check, subject) if f.blocked_by), None)
            check = self._explained_by.get(check) or self._blocker(check, subject) or own or check
        return check

    def _about(self, check: str, subject: str) -> list[Finding]:
        """A check's findings on this subject, on what holds it, and on what it holds."""
        findings = self._by_check.get(check, {})
        if (model := self._model_of.get(subject)) is None:
            return [
                f
                for f in findings.values()
                if subject not in self._models or self._within(f.subject, subject)
            ]
        general: Iterable[Finding] = (
            f for key, f in findings.items() if key not in self._model_of and key not in self._models
        )
        return [*filter(None, (findings.get(subject), findings.get(model))), *general]

    def _within(self, subject: str, model: str) -> bool:
        return self._model_of.get(subject, subject if subject in self._models else model) == model
