"""One validation, of one model on one image: gather the facts, judge them, and try the fixes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from validator.core.deployment import Deployment, Restriction
from validator.core.errors import ValidatorError
from validator.core.findings import Finding
from validator.core.text import listing
from validator.features.facts import Facts
from validator.features.gpu.simulation import Simulation, has_simulated_gpu
from validator.features.image.steps import inspect_image
from validator.features.model.reader import ModelReader
from validator.features.reference.steps import SharedReference
from validator.launch.config import read_config
from validator.launch.plan import plain_launch
from validator.launch.workspace import Workspace, started_as
from validator.run.engine import tools_of
from validator.run.fixes import FixResult, fix_worked, is_fixable, try_fixes, with_edited_files
from validator.run.isolation import RemainingModels, merged, models_in_the_way
from validator.run.judge import Validation, judge
from validator.run.loop import ON_SERVER, run_steps
from validator.run.restrictions import with_restrictions_blamed

_ROUNDS = 2


def validate(
    workspace: Workspace, facts: Facts, reader: ModelReader, reference: SharedReference | None
) -> Validation:
    """`facts` are those of the model's files.

    If some models of a config file stop the server, it is started again without them, to check the others.
    """
    stopped: list[Validation] = []
    while True:
        found = run_steps(ON_SERVER, facts, [*tools_of(workspace), reader, reference])
        findings = with_restrictions_blamed(found, judge(found), partial(_under, workspace, found, reader))
        left_out = models_in_the_way(found)
        others = [served for served in found.models if served.name not in left_out]
        is_last = not left_out or not others
        if is_last or any(is_fixable(finding) and finding.scope.model in left_out for finding in findings):
            findings = _with_fixes(workspace, found, findings, reader)
        if is_last:
            return merged(stopped, Validation(found, findings))
        stopped.append(Validation(found, findings))
        workspace.progress(f"Starting the server without {listing(sorted(left_out))}")
        workspace = replace(workspace, left_out=workspace.left_out | left_out)
        facts = facts.including(replace(facts.options, write_warmup=None, write_expected=None))
        reader = RemainingModels(others)


def _with_fixes(
    workspace: Workspace, facts: Facts, findings: Sequence[Finding], reader: ModelReader
) -> Sequence[Finding]:
    """The findings, each fixable one with the corrected command and whether that proved to work."""
    options = facts.options
    fixable = [finding for finding in findings if is_fixable(finding)]
    counted = [finding for finding in fixable if options.counts(finding.id)]
    if not counted or facts.image is None or facts.misuse:
        return findings
    rounds = _ROUNDS if options.verify_fix and not options.fail_fast else 0
    retry = partial(_retry, workspace, facts, reader)
    fixed, result = try_fixes(facts.deployment, fixable, retry, rounds, facts.image.command.lead)
    command = _command(workspace, fixed)
    also = "".join(f" That alone was not enough. {fix}" for fix in result.further_fixes) if result else ""
    tried = [
        replace(
            each,
            fix=f"{each.fix}{also}",
            fix_command=command,
            fix_verified=fix_worked(each, findings, result),
        )
        for each in counted
    ]
    by_key = {(finding.id, finding.subject): finding for finding in tried}
    return [by_key.get((finding.id, finding.subject), finding) for finding in findings]


def _run_again(workspace: Workspace, first: Facts, reader: ModelReader, deployment: Deployment) -> Facts:
    """Launch again with a changed deployment, and send the model's requests, but call no canary."""
    max_latency_ms = first.options.max_latency_ms if first.options.load else None
    options = replace(first.options, reference=False, max_latency_ms=max_latency_ms)
    if deployment.config_texts and first.image:
        line, cmd = first.image.command_line, first.image.command.lead
        deployment = with_edited_files(deployment, line, workspace.new_folder(), cmd)
    workspace = replace(workspace, info=started_as(workspace.info, deployment)).under(deployment.restrictions)
    facts = Facts(deployment, options, first.runtime)
    return run_steps(ON_SERVER, facts, [*tools_of(workspace), reader], is_retry=True)


def _under(
    workspace: Workspace, first: Facts, reader: ModelReader, restrictions: tuple[Restriction, ...]
) -> Facts:
    workspace.progress("Trying without some settings of the deployment file")
    first = first.including(replace(first.options, simulate_gpu=False))
    return _run_again(workspace, first, reader, replace(first.deployment, restrictions=restrictions))


def _retry(
    workspace: Workspace, first: Facts, reader: ModelReader, deployment: Deployment
) -> FixResult | None:
    workspace.progress("Trying the fix")
    facts = _run_again(workspace, first, reader, deployment)
    if facts.misuse:  # a fix that we cannot try is no misuse by the user
        return None
    findings = [finding for finding in judge(facts) if first.options.counts(finding.id)]
    simulation = facts.get(Simulation)
    answered = bool(facts.answered or (simulation and simulation.completed))
    simulated_again = has_simulated_gpu(facts) or not has_simulated_gpu(first)
    return FixResult(findings, complete=answered and simulated_again and not facts.errors)


def _command(workspace: Workspace, deployment: Deployment) -> str | None:
    if deployment.declared and deployment.declared.volumes:  # they are removed when the job ends
        return None
    workspace = replace(workspace, info=started_as(workspace.info, deployment), left_out=frozenset())
    try:
        image = inspect_image(workspace, deployment)
        config = read_config(workspace, image, deployment.model)
        return workspace.runtime.command_line(plain_launch(workspace, image, deployment, config))
    except ValidatorError:  # the engine or the time has run out; the fix is still given in words
        return None
