"""One validation: gather the facts, judge them, and try the fixes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from validator.checks.judge import in_order, judge
from validator.core.deployment import Deployment
from validator.core.errors import UsageError, ValidatorError
from validator.core.findings import Finding
from validator.core.report import Report
from validator.core.text import listing
from validator.facts.facts import Facts
from validator.launch.config import read_config
from validator.launch.plan import plain_launch
from validator.launch.workspace import Workspace, started_as
from validator.pipeline.assemble import assemble
from validator.pipeline.fixes import Attempt, fix_worked, is_fixable, try_fixes
from validator.pipeline.image import inspect_image
from validator.pipeline.isolation import RemainingModels, merged, merged_facts, models_in_the_way
from validator.pipeline.models import ModelReader
from validator.pipeline.reference import SharedReference
from validator.pipeline.stages import gather, serving_stages

_ROUNDS = 2


@dataclass(frozen=True)
class Validation:
    facts: Facts
    report: Report


def validate_on(
    workspace: Workspace, facts: Facts, reader: ModelReader, reference: SharedReference | None
) -> Validation:
    """`facts` are those of the model's files."""
    facts, findings = _findings(workspace, facts, reader, reference)
    return Validation(facts, assemble(facts, findings))


def _findings(
    workspace: Workspace, start: Facts, reader: ModelReader, reference: SharedReference | None
) -> tuple[Facts, Sequence[Finding]]:
    facts = gather(start, serving_stages(workspace, start, reader, reference))
    findings: Sequence[Finding] = judge(facts)
    left_out = models_in_the_way(facts)
    others = [served for served in facts.models if served.name not in left_out]
    if not left_out or not others:
        return facts, _with_fixes(workspace, facts, findings, reader)
    if any(is_fixable(finding) and finding.scope.model in left_out for finding in findings):
        findings = _with_fixes(workspace, facts, findings, reader)
    workspace.progress(f"Starting the server without {listing(sorted(left_out))}")
    narrowed = replace(workspace, left_out=workspace.left_out | left_out)
    start = replace(start, options=replace(start.options, write_warmup=None, write_expected=None))
    rest, more = _findings(narrowed, start, RemainingModels(others), reference)
    if not rest.trials and not models_in_the_way(rest) and not rest.left_out:  # it shows nothing of them
        return facts, findings
    return merged_facts(facts, left_out, rest), in_order(merged(findings, left_out, more))


def _with_fixes(
    workspace: Workspace, facts: Facts, findings: Sequence[Finding], reader: ModelReader
) -> Sequence[Finding]:
    """The findings, each fixable one with the corrected command and whether that proved to work."""
    options = facts.options
    fixable = [finding for finding in findings if is_fixable(finding)]
    counted = [finding for finding in fixable if options.counts(finding.id)]
    if not counted or facts.image is None:
        return findings
    rounds = _ROUNDS if options.verify_fix and not options.fail_fast else 0
    retry = partial(_retry, workspace, facts, reader)
    fixed, attempt = try_fixes(facts.deployment, fixable, retry, rounds, facts.image.command.lead)
    command = _command(workspace, fixed)
    tried = [
        replace(each, fix_command=command, fix_verified=fix_worked(each, findings, attempt))
        for each in counted
    ]
    by_key = {(finding.id, finding.subject): finding for finding in tried}
    return [by_key.get((finding.id, finding.subject), finding) for finding in findings]


def _retry(workspace: Workspace, first: Facts, reader: ModelReader, deployment: Deployment) -> Attempt | None:
    """The model's own requests once more, on the same engine and image with other settings."""
    workspace.progress("Trying the fix")
    options = replace(first.options, reference=False, max_latency_ms=None)
    facts = Facts(deployment, options, runtime=first.runtime)
    workspace = replace(workspace, info=started_as(workspace.info, deployment))
    try:
        facts = gather(facts, serving_stages(workspace, facts, reader, retry=True))
    except UsageError:  # a fix that we cannot try is no misuse by the user
        return None
    findings = [finding for finding in judge(facts) if options.counts(finding.id)]
    answered = bool(facts.answered or (facts.simulation and facts.simulation.completed))
    simulated_again = _has_simulated_gpu(facts) or not _has_simulated_gpu(first)
    return Attempt(findings, complete=answered and simulated_again and not facts.errors)


def _has_simulated_gpu(facts: Facts) -> bool:
    return facts.simulation is not None and facts.simulation.has_gpu


def _command(workspace: Workspace, deployment: Deployment) -> str | None:
    if deployment.declared and deployment.declared.volumes:  # they are gone when the run ends
        return None
    workspace = replace(workspace, info=started_as(workspace.info, deployment), left_out=frozenset())
    try:
        image = inspect_image(workspace, deployment)
        config = read_config(workspace, image, deployment.model)
        return workspace.runtime.command_line(plain_launch(workspace, image, deployment, config))
    except ValidatorError:  # the engine or the time has run out; the fix's own words still stand
        return None
