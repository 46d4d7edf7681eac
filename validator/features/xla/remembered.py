"""Keeping the XLA canaries' result for later jobs on the same image with the same settings.

The server takes up to a second to find a canary. A stored result is used only where it cannot change the
verdict: on the CPU, with XLA off, for a model that does not use it.
"""

import hashlib

from validator.calls.canary import Canary, Route
from validator.core.findings import Platform
from validator.features.facts import Facts, XlaCanaries
from validator.features.step import Step, When
from validator.image.view import ImageView
from validator.launch.record import LaunchRecord, Ports
from validator.launch.workspace import Workspace
from validator.serving.environment import XLA_VARIABLES
from validator.serving.reply import Reply

_EARLIER = "the test models ran in an earlier run, on this image with these settings"


def recall(facts: Facts, view: ImageView) -> XlaCanaries | None:
    key = _key(facts)
    if not (stored := key and view.recall(key)):
        return None
    canaries = tuple(
        Canary(Route(route), Platform.CPU, Reply(status, error=error), False, (*evidence, _EARLIER))
        for route, status, error, evidence in stored
    )
    return XlaCanaries(LaunchRecord(True, Ports(None, None), canaries=canaries))


@Step(When.AFTERWARDS)
def keep(facts: Facts, _: XlaCanaries, workspace: Workspace) -> None:
    """Only the usual result is kept, so that an odd one is always seen afresh."""
    canaries = facts.canaries
    rules = {canary.reply.rule for canary in canaries}
    if rules == {"xla-disabled"} and (key := _key(facts)):
        stored = [(each.route, each.reply.status, each.reply.error, each.evidence) for each in canaries]
        workspace.view.remember(key, lambda: stored)


def _key(facts: Facts) -> str | None:
    """None where the canaries must be called. A mount may hold a library that the server loads."""
    image, deployment = facts.image, facts.deployment
    if image is None or not facts.models or not image.command.certain or deployment.mounts:
        return None
    may_use_gpu = facts.platform is Platform.CUDA or facts.gpu_evidence or facts.runtime.on_host
    configured = image.command_line.xla or facts.clustering.asked or any(map(facts.env.get, XLA_VARIABLES))
    if may_use_gpu or configured or any(needs.xla for _, needs in facts.needs()):
        return None
    flags = [argument.text for argument in image.command_line.arguments]
    settings = (image.command.program, flags, sorted(facts.env.items()), sorted(facts.config.texts.items()))
    return f"XLA canaries {hashlib.sha256(ascii(settings).encode()).hexdigest()}"
