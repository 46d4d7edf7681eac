"""From findings to the exit code."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from validator.core.findings import ALLOWED_UNVERIFIED, Basis, Finding, Status
from validator.core.options import Options, covering
from validator.core.report import Verdict
from validator.run.catalogue import CHECKS


def with_waivers(findings: Sequence[Finding], options: Options) -> tuple[Finding, ...]:
    """Mark what the user chose not to count. A problem is reported even if its check is not selected."""
    kept = []
    blockers = _blockers(findings, options)
    for finding in findings:
        quiet = finding.status in (Status.PASS, Status.SKIP)
        if name := covering(options.ignore, finding.id):
            reason = options.ignore[name]
            kept.append(replace(finding, waived=f"ignored: {reason}" if reason else "ignored"))
        elif not options.counts(finding.id) and finding.id not in blockers:
            kept += [] if quiet else [replace(finding, waived="not selected")]
        elif finding.status is Status.UNVERIFIED and covering(options.allow_unverified, finding.id):
            kept.append(replace(finding, waived=ALLOWED_UNVERIFIED))
        else:
            kept.append(finding)
    return tuple(kept)


def _blockers(findings: Sequence[Finding], options: Options) -> set[str]:
    """The checks that kept a selected check from running on some subject. They count as selected too."""
    selected = [finding for finding in findings if options.counts(finding.id)]
    required = {name for check in CHECKS if options.counts(check.id) for name in check.requires}
    # A check that judges live answers cannot run on a signature that gave none.
    if any(finding.basis is Basis.LIVE and finding.scope.signature for finding in selected):
        required.add("probe.answer")
    unmet = [finding for finding in findings if finding.id in required]
    blockers = {finding.blocked_by for finding in (*selected, *unmet) if finding.blocked_by}
    return blockers | {finding.id for finding in unmet if _stops_others(finding)}


def _stops_others(finding: Finding) -> bool:
    no_request = finding.id == "probe.answer" and finding.status is Status.UNVERIFIED
    return finding.status is Status.FAIL or no_request


def exit_code(findings: Iterable[Finding], options: Options, *, complete: bool = True) -> int:
    """A validation that was cut short or got no answer is not `complete`, and no waiver makes it pass."""
    counted = [finding for finding in findings if not finding.waived]
    if options.strict and any(finding.status is Status.WARN for finding in counted):
        return Verdict.FAIL.exit_code
    return Verdict.of(counted).exit_code or (0 if complete else Verdict.UNVERIFIED.exit_code)
