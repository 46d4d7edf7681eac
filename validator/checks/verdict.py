"""From findings to the exit code."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from validator.core.findings import Finding, Status
from validator.core.options import Options, covering
from validator.core.report import Verdict


def with_waivers(findings: Sequence[Finding], options: Options) -> tuple[Finding, ...]:
    """Mark what the user chose not to count. Trouble stays in the report even where it is not selected."""
    kept = []
    # What keeps a selected check from running counts in its place.
    blockers = {finding.blocked_by for finding in findings if options.counts(finding.id)}
    for finding in findings:
        quiet = finding.status in (Status.PASS, Status.SKIP)
        if name := covering(options.ignore, finding.id):
            reason = options.ignore[name]
            kept.append(replace(finding, waived=f"ignored: {reason}" if reason else "ignored"))
        elif not options.counts(finding.id) and finding.id not in blockers:
            kept += [] if quiet else [replace(finding, waived="not selected")]
        elif finding.status is Status.UNVERIFIED and covering(options.allow_unverified, finding.id):
            kept.append(replace(finding, waived="allowed to stay unverified"))
        else:
            kept.append(finding)
    return tuple(kept)


def exit_code(findings: Iterable[Finding], options: Options, *, complete: bool = True) -> int:
    """No waiver covers a run that is not `complete`: one cut short, or with no request answered."""
    counted = [finding for finding in findings if not finding.waived]
    if options.strict and any(finding.status is Status.WARN for finding in counted):
        return Verdict.FAIL.exit_code
    return Verdict.of(counted).exit_code or (0 if complete else Verdict.UNVERIFIED.exit_code)
