"""Trying the fixes that are changes of flags or environment."""

from collections.abc import Sequence
from dataclasses import replace

from validator.checks.judge import judge
from validator.core.deployment import Deployment
from validator.core.errors import ValidatorError
from validator.core.findings import Finding, Status
from validator.core.progress import Progress
from validator.launch.plan import take_survey, typed_launch
from validator.pipeline.gather import Gatherer

_ROUNDS = 2  # one fix may uncover the need for another


def with_fixes(findings: Sequence[Finding], gatherer: Gatherer, progress: Progress) -> list[Finding]:
    """The findings, each fixable one with the corrected command and whether that proved to work."""
    options = gatherer.facts.options
    fixable = {(f.id, f.subject) for f in findings if _is_fixable(f) and options.counts(f.id)}
    if not fixable or gatherer.stage is None or gatherer.facts.image is None:
        return list(findings)
    deployment, after, last = _corrected(gatherer, findings), None, gatherer
    for rounds_left in reversed(range(_ROUNDS if options.verify_fix and not options.fail_fast else 0)):
        progress("Trying the fix")
        last = gatherer.again(deployment)
        after = [finding for finding in judge(last.facts) if options.counts(finding.id)]
        further = _corrected(last, after) if rounds_left and last.facts.image else deployment
        if further == deployment:
            break
        deployment = further
    command = _command(gatherer, deployment)
    return [
        replace(finding, fix_command=command, fix_verified=_worked(finding, findings, after, last))
        if (finding.id, finding.subject) in fixable
        else finding
        for finding in findings
    ]


def _is_fixable(finding: Finding) -> bool:
    return finding.status is Status.FAIL and finding.change is not None


def _corrected(gatherer: Gatherer, findings: Sequence[Finding]) -> Deployment:
    assert gatherer.facts.image
    deployment = gatherer.facts.deployment
    for change in (finding.change for finding in findings if finding.change and _is_fixable(finding)):
        if change.add_flags and not deployment.flags:  # any flag takes the place of the image's CMD
            deployment = replace(deployment, flags=gatherer.facts.image.command.lead)
        deployment = change.apply(deployment)
    return deployment


def _worked(
    finding: Finding, before: Sequence[Finding], after: Sequence[Finding] | None, last: Gatherer
) -> bool | None:
    """True if the server now answers, and only failures with some other cause remain."""
    if after is None or (last.facts.run is None and not last.facts.obstacles and not last.facts.misdirection):
        return None
    unrelated = {(f.id, f.subject) for f in before if f.status is Status.FAIL and not f.change}
    if any(
        f.status is Status.FAIL and (f.id == finding.id or (f.id, f.subject) not in unrelated) for f in after
    ):
        return False
    return True if last.facts.answered and not last.facts.obstacles else None


def _command(gatherer: Gatherer, deployment: Deployment) -> str | None:
    stage = gatherer.stage
    assert stage
    try:
        image = stage.look(deployment)
        return stage.runtime.command_line(
            typed_launch(stage, image, deployment, take_survey(stage, image, deployment))
        )
    except ValidatorError:  # the engine or the time has run out; the fix's own words still stand
        return None
