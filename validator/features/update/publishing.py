"""Publishing a new version into a running server, under traffic."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from validator.calls.caller import EXIT_GRACE
from validator.calls.trial import Transport, Trial
from validator.core.options import Load
from validator.features.comparing import steady_differences
from validator.features.facts import Facts
from validator.features.update.folder import NotTriedError, VersionFolder
from validator.features.update.pairs import unsteady_outputs
from validator.launch.record import LaunchRecord
from validator.launch.workspace import Workspace
from validator.serving.reply import NO_CONNECTION, Address
from validator.traffic.answers import Case
from validator.traffic.driver import Traffic
from validator.traffic.outcome import Outcome
from validator.traffic.route import Route, route_to

_LIGHT = Load(concurrency=2)
_MOST_CASES = 64
_MARGIN = 0.5  # seconds of traffic before the update, and after it
_PATIENCE = 60  # seconds, and ten times as long as the server took to start


@dataclass(frozen=True)
class Update:
    """Its times are seconds from the start of the traffic."""

    load: Load
    outcome: Outcome
    launch: LaunchRecord  # at the end
    published_at: float | None  # None if the server died first
    loaded_at: float | None
    finished_at: float | None  # the old version was unloaded
    load_error: str | None


class _Watch:
    """Follows the states of the versions."""

    def __init__(self, folder: VersionFolder, model: str, traffic: Traffic) -> None:
        self._server, self._model, self._traffic = folder.started.server, model, traffic
        self._new = folder.next_version
        entry = next(entry for entry in folder.started.plan.entries if entry.name == model)
        self._leaving = set(folder.versions) - set(entry.served([*folder.versions, self._new]))
        self.loaded_at: float | None = None
        self.finished_at: float | None = None
        self.error: str | None = None

    def is_over(self) -> bool:
        client = self._server.rest or self._server.client  # REST queues, and so costs no request its thread
        versions = self._server.call(partial(client.status, self._model), 5).versions
        new = versions.get(self._new)
        if new is None or new.is_loading:
            return False
        if new.has_ended:
            self.error = new.error or "The server gave no reason."
            return True
        self.loaded_at = self.loaded_at or self._traffic.seconds
        if all(status.has_ended for number, status in versions.items() if number in self._leaving):
            self.finished_at = self._traffic.seconds
        return self.finished_at is not None


def publish(folder: VersionFolder, trial: Trial, old: Trial, facts: Facts, workspace: Workspace) -> Update:
    """`trial` is the new version's, and `old` that of the version being served. Raises NotTriedError."""
    server, model = folder.started.server, trial.address.model
    if server.exit():
        raise NotTriedError("The old version died before the update.")
    route = route_to(server, Address(model), trial.signature, facts.options.load.protocol)
    cases = list(_cases(route, trial)) if route else []
    if route is None or not cases:
        raise NotTriedError("No request was answered by both versions, over the protocol of the load.")
    is_shared = folder.stage(workspace)
    load = facts.options.load if facts.options.load.is_stated else _LIGHT
    steady = steady_differences(facts, trial, unsteady_outputs(facts, trial, facts, old))
    workspace.progress("Publishing the new version under traffic")
    with Traffic(route, cases, load, steady, server.instance.meter()) as traffic:
        watch, published_at = _Watch(folder, model, traffic), None
        traffic.flow(_MARGIN)
        if not server.exit():
            published_at = traffic.seconds
            folder.publish(is_shared=is_shared)
            traffic.flow(_PATIENCE + 10 * (server.load_seconds or 0), until=watch.is_over)
            answered = traffic.answered + (load.concurrency or 1)  # the old version may have these
            if watch.finished_at:
                traffic.flow(_PATIENCE, until=lambda: traffic.answered > answered or traffic.refusals)
                traffic.flow(_MARGIN)
        outcome = traffic.finish()
    if NO_CONNECTION in outcome.refusals:
        server.wait_for_exit(EXIT_GRACE)
    memory = server.memory()
    launch = replace(folder.started.snapshot(), memory=memory)
    return Update(load, outcome, launch, published_at, watch.loaded_at, watch.finished_at, watch.error)


def _cases(route: Route, trial: Trial) -> Iterator[Case]:
    """Requests that the new version has answered, and that the old one answers now."""
    transport = Transport.GRPC if route.protocol == "grpc" else Transport.REST
    replies = {call.request: call.reply for call in trial.calls() if call.transport is transport}
    for exchange in trial.answered[:_MOST_CASES]:
        new = replies.get(exchange.request)
        if new and new.ok and (reply := route.alone(exchange.request)).ok:
            yield Case(exchange.request, (reply.outputs, new.outputs))
