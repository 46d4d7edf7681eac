"""The order of the stages.

A stage is a function that returns a frozen value. A sequence of stages is a generator, which yields
the facts so far after each one. `gather` keeps the last, so an error loses nothing that was found.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from validator.checks.judge import judge
from validator.core.deadline import Deadline
from validator.core.errors import UsageError
from validator.core.findings import Finding, Platform, Status, Subject
from validator.core.progress import Progress
from validator.facts.errors import StageError, stage_error
from validator.facts.facts import Facts, RuntimeFacts
from validator.facts.models import ConfigFacts
from validator.image.command import ServerCommand
from validator.image.facts import ImageFacts, parse_command
from validator.launch.config import DEFAULT_NAME, ServerConfig, read_config
from validator.launch.file_access import HostAccess
from validator.launch.placement import Placement, find_misplaced_model, placement_notes
from validator.launch.start import start_server
from validator.launch.workspace import Workspace, open_workspace
from validator.pipeline import canaries
from validator.pipeline.expected import write_expected
from validator.pipeline.image import choose_platform, inspect_image, scan_image
from validator.pipeline.models import ModelReader, mounted_too_high, read_baseline, untrusted_models
from validator.pipeline.outputs import write_sample_requests, write_warmup
from validator.pipeline.probing import probe_server
from validator.pipeline.reference import ReferenceRunner, SharedReference
from validator.pipeline.simulation_task import SimulationTask
from validator.pipeline.upgrade import gather_answers
from validator.pipeline.weights import reading_weights
from validator.probes.wiring import probe_wiring
from validator.runtimes.select import select_runtime
from validator.savedmodel.layout import find_layout
from validator.savedmodel.model import ModelError
from validator.serving import releases
from validator.serving.configs import ModelEntry


def gather(facts: Facts, stages: Iterator[Facts], unavailable_check: str = "image.available") -> Facts:
    """Run stages to their end. Misuse is raised; any other error becomes a fact."""
    try:
        for latest in stages:
            facts = latest
    except UsageError:
        raise
    except Exception as error:
        return replace(facts, errors=(*facts.errors, stage_error(error, unavailable_check)))
    return facts


@contextmanager
def prepare_runtime(
    facts: Facts, deadline: Deadline, progress: Progress
) -> Iterator[tuple[Workspace | None, Facts]]:
    """Reach the engine and get the image. If that fails there is no workspace, and the facts say why."""
    workspace = None

    def stages(stack: ExitStack) -> Iterator[Facts]:
        nonlocal workspace
        runtime = select_runtime(facts.deployment)
        yield replace(facts, runtime=RuntimeFacts(runtime.name, runtime.shares_files))
        workspace = stack.enter_context(open_workspace(runtime, facts.deployment, deadline, progress))
        deployment = replace(facts.deployment, secrets=(*facts.deployment.secrets, *workspace.info.secrets))
        prepared = RuntimeFacts(runtime.name, runtime.shares_files, runtime.image)
        yield replace(facts, deployment=deployment, runtime=prepared)

    with ExitStack() as stack:
        prepared = gather(facts, stages(stack))
        yield workspace, prepared


def model_stages(facts: Facts, reader: ModelReader) -> Iterator[Facts]:
    """Read what `--model` holds, before any engine is needed. Only the user's flags are known yet."""
    deployment, options = facts.deployment, facts.options
    line = parse_command(ServerCommand(flags=deployment.flags), releases.flags_of(None))
    if options.baseline:
        facts = replace(facts, baseline=read_baseline(options.baseline, line.tags))
        yield facts
    if deployment.model is None or line.text("model_config_file"):
        return
    try:
        placement = Placement(ModelEntry(DEFAULT_NAME, ""), find_layout(deployment.model), supplied=True)
    except ModelError as error:
        yield replace(facts, errors=(StageError(error.check, error, Subject(DEFAULT_NAME)),))
        return
    models, errors = reader.read([placement], line, {}, HostAccess())
    yield replace(facts, models=models, errors=errors)


def image_stages(workspace: Workspace, facts: Facts) -> Iterator[Facts]:
    """What the image offers, with no model of the user's."""
    image = inspect_image(workspace, facts.deployment, will_scan=True)
    facts = replace(facts, image=image, target=choose_platform(facts.deployment, image))
    yield facts
    image = scan_image(workspace, image)
    facts = replace(facts, image=image)
    yield facts
    ops = canaries.write_canaries(workspace, image, facts)
    workspace.progress("Running test models")
    with SimulationTask(workspace) as simulation:
        simulation.start_early(facts)
        results = canaries.canaries_alone(workspace, image, facts, ops)
        facts = replace(facts, run=results.run, canary_results=results)
        yield facts
        facts = replace(facts, canary_results=canaries.canaries_without_xla_flags(workspace, image, facts))
        yield facts
        yield replace(facts, simulation=simulation.collect(facts))


def serving_stages(
    workspace: Workspace,
    facts: Facts,
    reader: ModelReader,
    shared: SharedReference | None = None,
    *,
    retry: bool = False,
) -> Iterator[Facts]:
    """The model on the image. A `retry`, which tries a fix, sends only the model's own requests."""
    deployment, options = facts.deployment, facts.options
    image = inspect_image(workspace, deployment, will_scan=not options.fail_fast)
    facts = replace(facts, image=image, target=choose_platform(deployment, image))
    yield facts

    config = read_config(workspace, image, deployment.model)
    facts = _with_config(workspace, facts, image, config, reader)
    yield facts
    if facts.errors or (facts.config.misplaced_model and not config.placements):
        return
    # Only a CUDA target needs the slow scan before it can be judged.
    if facts.platform is Platform.CPU and _fails_before_launch(facts, image):
        return

    image = scan_image(workspace, image)
    facts = replace(facts, image=image)
    yield facts
    if _fails_before_launch(facts, image):
        return
    if facts.runtime.on_host and not options.trust_model and (errors := untrusted_models(facts.models)):
        yield replace(facts, errors=errors)
        return
    yield from _launch_stages(workspace, facts, image, config, reader, shared, retry)


def _launch_stages(
    workspace: Workspace,
    facts: Facts,
    image: ImageFacts,
    config: ServerConfig,
    reader: ModelReader,
    shared: SharedReference | None,
    retry: bool,
) -> Iterator[Facts]:
    options = facts.options
    ops = canaries.write_canaries(workspace, image, facts)
    with (
        ReferenceRunner(options, workspace.deadline, shared) as reference,
        reading_weights(facts.models, workspace.deadline) as weights_of,
        SimulationTask(workspace) as simulation,
    ):
        simulation.start_early(facts)
        # A model that is known to fail is unlikely to need it, and timings that count need the CPU.
        is_timed = options.max_latency_ms is not None or facts.job.several_images
        if facts.models and not is_timed and not _failures(facts):
            reference.preload(facts.models[0].model, side_by_side=facts.job.side_by_side)
        canaries.run_shared_canaries(workspace, image, facts)

        workspace.progress("Waiting for the server to load the model")
        with start_server(workspace, image, facts.deployment, config) as started:
            image = started.image
            if started.config is not config:
                facts = _with_config(workspace, facts, image, started.config, reader)
            facts = replace(facts, image=image, observed_command_line=started.command_line)
            facts = replace(facts, weights=weights_of(facts.models))
            run, error = probe_server(started, facts, workspace.progress)
            facts = replace(facts, run=run)
            if error:
                yield replace(facts, errors=(*facts.errors, error))
                return
            yield facts
            reference.submit(facts.trials)
            simulation.submit(facts)
            if workspace.declared and run.ready and run.exit is None:
                workspace.progress("Trying the ports and health probes")
                facts = replace(facts, wiring=probe_wiring(started, workspace.declared, workspace.view))
                yield facts
            if facts.job.several_images and not _should_stop(facts):
                workspace.progress("Sending the requests that compare the images")
                facts = replace(facts, answers=gather_answers(started.server, facts))
                yield facts
            if not retry and not _should_stop(facts):
                facts = replace(
                    facts, canary_results=canaries.canaries_beside(workspace, started, facts, ops)
                )
                yield facts

        if not retry and not _should_stop(facts):
            facts = replace(facts, canary_results=canaries.canaries_alone(workspace, image, facts, ops))
            yield facts
            facts = replace(
                facts, canary_results=canaries.canaries_without_xla_flags(workspace, image, facts)
            )
            yield facts

        if not _should_stop(facts):
            facts = replace(facts, simulation=simulation.collect(facts))
            yield facts

        workspace.progress("Comparing with TensorFlow in Python")
        facts = replace(facts, references=reference.collect(facts.trials))
        yield facts

    if retry:
        return
    if options.write_warmup and not _should_stop(facts):
        facts = replace(facts, warmup=write_warmup(workspace, started, facts, options.write_warmup))
        yield facts
    yield from output_stages(facts)


def output_stages(facts: Facts) -> Iterator[Facts]:
    """The files that come of the requests and their answers."""
    facts = replace(facts, sample_requests=write_sample_requests(facts))
    yield facts
    if path := facts.options.write_expected:
        written, errors = write_expected(facts, path)
        yield replace(facts, written_answers=written, errors=(*facts.errors, *errors))


def _with_config(
    workspace: Workspace, facts: Facts, image: ImageFacts, config: ServerConfig, reader: ModelReader
) -> Facts:
    """The facts with the models that this config has the server load."""
    line, deployment, on_host = image.command_line, facts.deployment, facts.runtime.on_host
    misplaced = None
    by_entrypoint = any(each.taken_from or each.made_at_start for each in config.placements)
    if not on_host and not by_entrypoint and not line.text("model_config_file"):
        layout = config.placements[0].layout if deployment.model and config.placements else None
        misplaced = find_misplaced_model(workspace, config.entries[0].base_path, deployment, layout)
    notes = [
        note
        for placement in config.placements
        for note in placement_notes(workspace.view, placement, on_host)
    ]
    models, errors = reader.read(config.placements, line, config.texts, workspace.files)
    is_guess = not (on_host or image.command.is_known or deployment.model)  # of where the model should be
    if is_guess:
        misplaced = None
    elif config.placements or not misplaced:  # otherwise the misplaced model is why none was found
        errors = (*config.errors, *errors)
    errors = (*errors, *mounted_too_high(workspace.view, config.entries, deployment.model))
    return replace(
        facts, config=ConfigFacts(config.texts, misplaced, tuple(notes)), models=models, errors=errors
    )


def _failures(facts: Facts) -> list[Finding]:
    failed = [finding for finding in judge(facts) if finding.status is Status.FAIL]
    return [finding for finding in failed if facts.options.counts(finding.id)]


def _should_stop(facts: Facts) -> bool:
    return facts.options.fail_fast and bool(_failures(facts))


def _fails_before_launch(facts: Facts, image: ImageFacts) -> bool:
    """While the server's command line is a guess, only a failure in the model's files stops the run."""
    if facts.runtime.on_host or image.command.is_known:
        return _should_stop(facts)
    return facts.options.fail_fast and any(failure.family == "model" for failure in _failures(facts))
