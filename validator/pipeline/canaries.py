"""Getting the canary models served: beside the user's model if that server can take them, or else alone."""

import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

from validator.core.deployment import Deployment
from validator.core.errors import ValidatorError
from validator.core.findings import Platform
from validator.facts.facts import Facts
from validator.facts.run import CanaryResults, Run
from validator.image.facts import ImageFacts
from validator.launch.config import read_config
from validator.launch.start import Started, start_server
from validator.launch.workspace import Workspace
from validator.probes import canary_models
from validator.probes.canaries import missing_ops, run_canaries
from validator.savedmodel.packages import is_core_op
from validator.serving.configs import ModelEntry
from validator.serving.flags import XLA_FLAGS
from validator.serving.markers import Marker

_XLA, _OPS = "validate-serving-xla", "validate-serving-ops"
_LOAD_TIMEOUT = 30


def write_canaries(workspace: Workspace, image: ImageFacts, facts: Facts) -> tuple[str, ...]:
    """Returns the ops that they ask about. Call it before the launch: a remote engine copies them then."""
    ops, tags = _model_ops(facts), image.command_line.tags
    shutil.rmtree(workspace.support, ignore_errors=True)
    canary_models.write_xla_canary(workspace.support / _XLA, tags)
    canary_models.write_ops_canary(workspace.support / _OPS, tags, ops)
    return ops


def run_shared_canaries(workspace: Workspace, image: ImageFacts, facts: Facts) -> None:
    """One run launches the canaries before its model, so that the runs beside it need not wait for them."""
    if facts.job.side_by_side and image.command.certain and workspace.is_first_to("launch the canaries"):
        with suppress(ValidatorError):  # the run that needs the result tries again, and reports the error
            _xla_canary_alone(workspace, image, facts)


def canaries_beside(
    workspace: Workspace, started: Started, facts: Facts, ops: Sequence[str]
) -> CanaryResults:
    """On the server that has the user's models, if it can load more."""
    if facts.job.several_models:  # they share the results, which must hold nothing of any one model
        return CanaryResults()
    workspace.progress("Running test models")
    doubted = _ops_in_doubt(facts, ops)
    if not load_beside(workspace, started, [_XLA, _OPS] if doubted else [_XLA]):
        return CanaryResults()
    missing = missing_ops(started.server, _OPS, doubted) if doubted else None
    return CanaryResults(_run_xla_canary(started, _XLA, facts), missing_ops=missing)


def canaries_alone(
    workspace: Workspace, image: ImageFacts, facts: Facts, ops: Sequence[str]
) -> CanaryResults:
    """The results so far, with those that take a launch of their own.

    A server that failed to load is reported at once, unless a canary can add to the cause.
    """
    results = facts.canary_results
    loaded = facts.run is None or facts.run.ready
    causes = {fault.diagnosis.check for fault in facts.faults}
    doubted = _ops_in_doubt(facts, ops)
    if results.missing_ops is None and doubted and (loaded or "image.ops" in causes):
        with start_alone(workspace, image, facts.deployment, _OPS) as started:
            if started.ready:
                results = replace(
                    results, missing_ops=missing_ops(started.server, _name_in(started), doubted)
                )
    if results.run is None and loaded and "env.xla_flags" not in causes:
        results = replace(results, run=_xla_canary_alone(workspace, image, facts))
    return results


def canaries_without_xla_flags(workspace: Workspace, image: ImageFacts, facts: Facts) -> CanaryResults:
    """The results so far, with the launch that shows whether the flags are what turns XLA on."""
    off = [f"--{flag}=false" for flag in XLA_FLAGS if image.command_line.on(flag)]
    if not (off and image.command.takes_our_flags and any(canary.works for canary in facts.canaries)):
        return facts.canary_results
    workspace.progress("Running test models without the XLA flag")
    return replace(facts.canary_results, without_xla_flags=_xla_canary_alone(workspace, image, facts, off))


def _xla_canary_alone(
    workspace: Workspace, image: ImageFacts, facts: Facts, flags: Sequence[str] = ()
) -> Run:
    def launch() -> Run:
        with start_alone(workspace, image, facts.deployment, _XLA, flags) as started:
            return _run_xla_canary(started, _name_in(started), facts)

    return workspace.once(f"XLA canary {flags}", facts.deployment, launch)


def _model_ops(facts: Facts) -> tuple[str, ...]:
    needs = [served.model.loading for served in facts.models]
    needs += [signature.needs for _, _, signature in facts.signatures()]
    ops = {op for need in needs for op in need.ops} - {site.op for need in needs for site in need.python_ops}
    # Python and XLA ops have checks of their own, and a Const with no value stops a model from loading.
    return tuple(sorted(op for op in ops if not op.startswith("Xla") and op != "Const"))


def _ops_in_doubt(facts: Facts, ops: Sequence[str]) -> dict[str, int]:
    """Op -> its number: all once the server has missed one, and until then those from outside TensorFlow."""
    missed = any(fault.diagnosis.rule == "op-not-registered" for fault in facts.faults)
    return {op: number for number, op in enumerate(ops) if missed or not is_core_op(op)}


def load_beside(workspace: Workspace, started: Started, names: Sequence[str]) -> bool:
    """Load canaries into a running server, which finds them at its next poll of the file system."""
    server, line, grpc = started.server, started.command_line, started.server.grpc
    polls_soon = line.number("file_system_poll_wait_seconds") in (1, 2)
    rereads_config = line.number("model_config_file_poll_wait_seconds") > 0  # and would unload them
    if grpc is None or not started.ready or not polls_soon or rereads_config or server.exit():
        return False
    entries = [*started.plan.entries, *(ModelEntry(name, workspace.support_path(name)) for name in names)]
    return server.call(lambda timeout: grpc.load(entries, min(timeout, _LOAD_TIMEOUT))).ok


def start_alone(
    workspace: Workspace, image: ImageFacts, deployment: Deployment, name: str, flags: Sequence[str] = ()
) -> AbstractContextManager[Started]:
    """A launch with the deployment's flags and environment, and then `flags`, that serves one canary."""
    folder, command = workspace.support / name, image.command
    if command.takes_our_flags:
        no_config = ["--model_config_file="] if image.command_line.text("model_config_file") else []
        base = workspace.files.path_of(folder, f"/{name}")
        command = replace(command, flags=(*command.flags, *no_config, f"--model_base_path={base}", *flags))
    image = replace(image, command=command)
    deployment = replace(deployment, model=folder, cluster=replace(deployment.cluster, model_claim=None))
    return start_server(workspace, image, deployment, read_config(workspace, image, folder))


def _name_in(started: Started) -> str:
    return started.plan.entries[0].name if started.plan.entries else _XLA


def _run_xla_canary(started: Started, name: str, facts: Facts) -> Run:
    if not started.ready:
        return started.snapshot()
    has_gpu = Marker.GPU_CREATED in started.server.markers
    try_gpu = has_gpu or facts.platform is Platform.CUDA or facts.target.gpus_requested
    canaries = run_canaries(started.server, name, try_gpu=try_gpu, clustering=facts.clustering.asked)
    return replace(started.snapshot(), canaries=canaries)
