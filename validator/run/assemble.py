"""Putting facts and findings together as a report."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from validator.core.findings import Finding
from validator.core.redact import redact
from validator.core.report import CommandName, Report, Source, Target, Verdict
from validator.core.text import listing
from validator.deployments.edits import describe
from validator.features.answers.samples import SampleRequests
from validator.features.expected.writing import WrittenAnswers, notes_on_answers
from validator.features.facts import Facts, Models
from validator.features.flags.comparison import comparisons
from validator.features.flags.judging import judged_settings
from validator.features.gpu.platform_table import platform_table
from validator.features.gpu.simulation import Simulation
from validator.features.gpu.simulation_checks import simulation_notes
from validator.features.load.speed import load_rows
from validator.features.log.checks import log_notes
from validator.features.performance.checks import performance_of
from validator.features.performance.warmup import Warmup
from validator.features.update.live import memory_for_updates
from validator.run.isolation import LeftOut
from validator.run.model_table import model_table
from validator.run.selection import with_gaps
from validator.run.verdict import exit_code, with_waivers
from validator.runtimes.interface import ImageInfo
from validator.savedmodel.twins import twins

_EMBEDDED = (
    "No image was checked: the model ran on the embedded server, on this machine's TensorFlow. "
    "Pass --image to validate what you deploy."
)
_RUNNING = (
    "Not checked, since the server was already running: its image, flags, environment, device, XLA "
    "compilers, log, memory, batching and other protocol."
)
_NO_FILES = (
    "Without --model, the model's files were not checked either, nor whether a signature changes the "
    "server's state."
)


def assemble(
    facts: Facts, findings: Sequence[Finding], command: CommandName = CommandName.VALIDATE
) -> Report:
    findings = with_gaps(findings, facts)
    findings = [_with_edit(finding, facts) for finding in findings]
    checks = with_waivers(_with_twins_marked(findings, facts), facts.options)
    complete = (
        not facts.errors
        and facts.get(LeftOut) is None
        and (bool(facts.answered) or command is CommandName.INSPECT)
    )
    verdict, launch = Verdict.of(checks), facts.launch
    passes_unanswered = not complete and not facts.answered and not exit_code(checks, facts.options)
    has_platforms = facts.image or (command is not CommandName.INSPECT and not facts.deployment.url)
    platforms = platform_table(facts) if has_platforms else {}
    report = Report(
        Verdict.UNVERIFIED if verdict is Verdict.PASS and not complete else verdict,
        exit_code(checks, facts.options, complete=complete),
        checks,
        command,
        _target(facts, unanswered=passes_unanswered),
        platforms={str(platform): row for platform, row in platforms.items()},
        flags=tuple(judged.row for judged in judged_settings(facts)),
        flag_comparisons=comparisons(facts),
        log=log_notes(launch),
        log_tail=launch.tail if launch else (),
        outputs=tuple(str(path) for path in _outputs(facts)),
    )
    if launch and command != CommandName.INSPECT:
        simulation = facts.get(Simulation)
        gpu_memory = simulation.peak_memory if simulation else None
        launch = replace(launch, memory=memory_for_updates(facts, launch))
        performance = replace(
            performance_of(launch), simulated_gpu_memory_bytes=gpu_memory, load=load_rows(facts)
        )
        report = replace(report, performance=performance)
    if command is CommandName.VALIDATE:
        report = replace(report, models=model_table(facts, checks))
    return redact(
        report,
        {**facts.env, **facts.deployment.env},
        [row.flag for row in report.flags],
        facts.deployment.secrets,
    )


def _with_twins_marked(findings: Sequence[Finding], facts: Facts) -> list[Finding]:
    """Mark a finding that repeats that of a signature with the same function. It stays in the JSON."""
    first_of = {
        replace(served.subject, signature=name): replace(served.subject, signature=first)
        for served in facts.models
        for name, first in twins(served.model).items()
    }
    outcomes = {(each.id, each.status, each.cause, each.scope) for each in findings}
    return [
        replace(each, same_as=str(first_of[each.scope]))
        if (each.id, each.status, each.cause, first_of.get(each.scope)) in outcomes
        else each
        for each in findings
    ]


def _with_edit(finding: Finding, facts: Facts) -> Finding:
    """The fix, followed by the lines that it changes in the deployment file."""
    declared = facts.deployment.declared
    if declared is None or finding.change is None:
        return finding
    return replace(finding, fix=f"{finding.fix} {describe(finding.change, declared)}")


def _target(facts: Facts, unanswered: bool) -> Target:
    deployment, image, simulation = facts.deployment, facts.image, facts.get(Simulation)
    arguments = facts.command_line.arguments if facts.command_line else ()
    info = image.info if image else ImageInfo(None)
    notes = [*deployment.notes, *info.engine_notes, *info.notes, *(facts.get(Models) or Models()).notes]
    given = facts.job.model
    notes += given.notes if given else ()
    notes += simulation_notes(facts)
    model = (given.enclosing if given else None) or deployment.model
    if declared := deployment.declared:
        notes[:0] = [f"The deployment is {declared.name}, at {declared.place}.", *declared.notes]
    if facts.runtime.name == "embedded":
        notes.insert(0, _EMBEDDED)
    notes += notes_on_answers(facts)
    if left_out := facts.get(LeftOut):
        names = listing(sorted(left_out.models))
        notes.append(
            "The server cannot run with every model of its config file. "
            f"The others were then checked on a server without {names}."
        )
    if deployment.url:
        notes.append(_RUNNING if deployment.model else f"{_RUNNING} {_NO_FILES}")
    if unanswered:
        notes.append("The server answered no request, so this run cannot pass.")
    return Target(
        runtime=facts.runtime.name,
        image=facts.runtime.image or deployment.image,
        digest=info.digest,
        server_version=_without_suffix(image.server.version) if image else None,
        platform=facts.platform,
        platform_reason=facts.target.reason,
        model=str(model) if model else None,
        added=tuple(argument.text for argument in arguments if argument.source is Source.VALIDATOR),
        notes=tuple(notes),
        engine_notes=info.engine_notes,
        simulated_gpu=str(simulation.gpu) if simulation and simulation.has_gpu else None,
        url=str(deployment.url) if deployment.url else None,
    )


def _without_suffix(version: str | None) -> str | None:
    """Most final releases call themselves `-rc0`."""
    return version.partition("+")[0].partition("-")[0] if version else None


def _outputs(facts: Facts) -> Iterator[object]:
    if samples := facts.get(SampleRequests):
        yield from dict.fromkeys(samples.paths.values())
    if (written := facts.get(WrittenAnswers)) and written.path:
        yield written.path
    if warmup := facts.get(Warmup):
        yield from warmup.paths
