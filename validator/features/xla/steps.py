"""Calling the canaries that use XLA."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from validator.calls.canary import Canary
from validator.canaries import models as canary_models
from validator.canaries.calling import run_canaries
from validator.canaries.serving import load_beside, start_alone
from validator.core.errors import ValidatorError
from validator.core.findings import Platform
from validator.features.facts import Facts, XlaCanaries
from validator.features.step import Step, When
from validator.features.xla.remembered import recall
from validator.image.facts import ImageFacts
from validator.launch.record import LaunchRecord
from validator.launch.start import Started
from validator.launch.workspace import Workspace
from validator.serving.flags import XLA_FLAGS
from validator.serving.markers import Marker

_CANARY = "validate-serving-xla"


@dataclass(frozen=True)
class WithoutXlaFlags:
    """The canaries of a launch in which the XLA flags were turned off."""

    canaries: tuple[Canary, ...]


@Step(When.BEFORE_LAUNCH, in_retry=False)
def write_canary(image: ImageFacts, workspace: Workspace) -> None:
    """Before the launch, because a remote engine copies the support folder then."""
    canary_models.write_xla_canary(workspace.support / _CANARY, image.command_line.tags)


@Step(When.BEFORE_LAUNCH, in_retry=False)
def call_for_all_models(facts: Facts, image: ImageFacts, workspace: Workspace) -> None:
    """The first of the models that are served side by side does this early, so that none waits."""
    if recall(facts, workspace.view):
        return
    if facts.job.side_by_side and image.command.certain and workspace.is_first_to("launch the canaries"):
        with suppress(ValidatorError):  # `call_alone` tries again, and reports the error
            _launch_alone(workspace, image, facts)


@Step(When.ON_LIVE_SERVER, in_retry=False)
def call_beside(facts: Facts, started: Started, workspace: Workspace) -> XlaCanaries | None:
    if started.ready and (remembered := recall(facts, workspace.view)):
        return remembered
    if facts.job.several_models:  # they share the result of one launch that serves only the canary
        return None
    workspace.progress("Running test models")
    if not load_beside(workspace, started, _CANARY):
        return None
    return XlaCanaries(_call(started, _CANARY, facts))


@Step(When.AFTERWARDS, in_retry=False)
def call_alone(
    facts: Facts, image: ImageFacts, known: XlaCanaries | None, workspace: Workspace
) -> XlaCanaries | None:
    """Left out if the server did not start, or its XLA variables killed it: that failure is known."""
    loaded = facts.launch is None or facts.launch.ready
    if known or not loaded or any(fault.diagnosis.check == "env.xla_flags" for fault in facts.faults):
        return None
    workspace.progress("Running test models")
    return XlaCanaries(_launch_alone(workspace, image, facts))


@Step(When.AFTERWARDS, in_retry=False)
def call_without_flags(facts: Facts, image: ImageFacts, workspace: Workspace) -> WithoutXlaFlags | None:
    """This shows whether the flags are what turns XLA on."""
    off = [f"--{flag}=false" for flag in XLA_FLAGS if image.command_line.on(flag)]
    if not (off and image.command.takes_our_flags and any(canary.works for canary in facts.canaries)):
        return None
    workspace.progress("Running test models without the XLA flag")
    return WithoutXlaFlags(_launch_alone(workspace, image, facts, off).canaries)


def _launch_alone(
    workspace: Workspace, image: ImageFacts, facts: Facts, flags: Sequence[str] = ()
) -> LaunchRecord:
    def launch() -> LaunchRecord:
        with start_alone(workspace, image, facts.deployment, _CANARY, flags) as started:
            return _call(started, started.first_model, facts)

    return workspace.once(f"XLA canary {flags}", facts.deployment, launch)


def _call(started: Started, name: str, facts: Facts) -> LaunchRecord:
    has_gpu = Marker.GPU_CREATED in started.server.markers
    try_gpu = has_gpu or facts.platform is Platform.CUDA or facts.target.gpus_requested
    return run_canaries(started, name, try_gpu=try_gpu, clustering=facts.clustering.asked)
