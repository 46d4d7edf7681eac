"""Starting a server as planned, and planning again if its real command line or config is another."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from validator.core.deployment import Deployment
from validator.core.errors import UnavailableError
from validator.core.findings import Subject
from validator.core.report import Source
from validator.image.facts import ImageFacts
from validator.launch.config import DEFAULT_NAME, ServerConfig, read_config
from validator.launch.observe import observe
from validator.launch.plan import LaunchPlan, plan_launch
from validator.launch.process import find_server
from validator.launch.record import LaunchRecord
from validator.launch.server import Server
from validator.launch.workspace import Workspace
from validator.serving.configs import ModelEntry
from validator.serving.flags import FILE_FLAGS, CommandLine
from validator.serving.settings import Settings

_ATTEMPTS = 3
_SHORT_REST_GRACE = 2  # seconds, if the monitoring config may be one with which REST never opens
_PLANNED_FLAGS = ("port", "rest_api_port", "model_name", "model_base_path", "saved_model_tags", *FILE_FLAGS)
_BIND_ERRORS = {"port": "grpc-bind-failed", "rest_api_port": "rest-bind-failed"}


@dataclass(frozen=True)
class Started:
    """A server that is ready, or has shown that it will not be."""

    server: Server
    ready: bool
    image: ImageFacts  # with the command as it was observed
    config: ServerConfig
    plan: LaunchPlan

    @property
    def command_line(self) -> CommandLine:
        return self.image.command_line_with(self.plan.added)

    @property
    def first_model(self) -> str:
        return self.plan.entries[0].name if self.plan.entries else DEFAULT_NAME

    @property
    def has_breaking_setting(self) -> bool:
        """With some, the server neither answers nor exits."""
        return self.image.command.is_known and Settings(self.command_line, self.config.texts).break_the_server

    def snapshot(self) -> LaunchRecord:
        """The launch as it stands, without what was asked of it."""
        server = self.server
        exited = server.exit()
        server.read_log()
        return LaunchRecord(
            self.ready,
            self.plan.ports,
            exited,
            tuple(server.triage.entries()),
            tuple(server.tail),
            dict(server.markers),
            server_logged=server.has_logged,
            has_rest=server.rest is not None,
            load_seconds=server.load_seconds,
            load_errors=dict(server.load_errors),
            gpu_log=server.gpu_log,
            signs=dict(server.signs),
        )


@contextmanager
def start_server(
    workspace: Workspace,
    image: ImageFacts,
    deployment: Deployment,
    config: ServerConfig,
    warmups: Mapping[Path, Path] | None = None,
) -> Iterator[Started]:
    for attempt in range(1, _ATTEMPTS + 1):
        is_last = attempt == _ATTEMPTS
        plan = plan_launch(workspace, image, deployment, config, warmups)
        if not (plan.ports.grpc or plan.ports.rest):
            raise UnavailableError(
                "The server has no port that validate-serving can call.",
                "Add --rest_api_port=8501 for this run.",
                cause="It has no REST port, and its gRPC is off or behind TLS.",
            )
        watched = not (image.command.certain or workspace.runtime.shares_files)
        with (
            workspace.runtime.start(plan.launch, workspace.deadline) as instance,
            closing(Server(instance, plan.ports, workspace.deadline, watched=watched)) as server,
        ):
            planned = Started(server, False, image, config, plan)
            started = _wait(workspace, planned, deployment.model, is_last)
            if is_last or (_same_plan(planned, started) and not _port_was_taken(started)):
                yield started
                return
        image, config = started.image, started.config


def _wait(workspace: Workspace, planned: Started, model: Path | None, is_last: bool) -> Started:
    """Whether the server got ready, with its real command and config where those can be read."""
    server, plan, observed = planned.server, planned.plan, planned

    def is_worth_waiting() -> bool | None:
        nonlocal observed
        has_started = server.has_logged or server.load_seconds is not None
        process = find_server(server.instance.processes(), by_flags=has_started)
        if process is None:
            return False if planned.has_breaking_setting else None
        image = observe(workspace, planned.image, planned.config, plan, server.instance, process)
        observed = replace(planned, image=image)
        if not _same_plan(planned, observed) or image.command.startup != planned.image.command.startup:
            observed = replace(observed, config=read_config(workspace, image, model))
        return (is_last or _same_plan(planned, observed)) and not observed.has_breaking_setting

    if planned.command_line.text("monitoring_config_file") and not plan.ports.metrics_path:
        server.rest_grace = _SHORT_REST_GRACE
    ready = server.wait_until_ready(planned.first_model, is_worth_waiting)
    if ready and planned.config.by_reload and _same_plan(planned, observed):
        return replace(observed, ready=_reload(server, plan.entries))
    with_several_versions = [entry.name for entry in plan.entries if entry.latest != 1]
    return replace(observed, ready=ready and server.wait_for_versions(with_several_versions))


def _reload(server: Server, entries: Sequence[ModelEntry]) -> bool:
    """Name the models through ReloadConfig, as a sidecar would. False if the server exits."""
    client = server.grpc
    assert client
    reply = server.call(lambda timeout: client.load(entries, timeout))
    is_running = server.wait_for_versions(entry.name for entry in entries)
    if is_running and not reply.ok and not server.load_errors:
        server.load_errors |= {Subject(entry.name): reply.error for entry in entries}
    return is_running


def _same_plan(planned: Started, observed: Started) -> bool:
    """Whether both have the same ports and paths, with our flags and without them."""

    def values(started: Started) -> list[str]:
        lines = (started.image.command_line, started.command_line)
        flags = [line.text(flag) for line in lines for flag in _PLANNED_FLAGS]
        names = [entry.name for entry in started.config.entries]
        return [*flags, *names, *(placement.target for placement in started.config.placements)]

    return values(planned) == values(observed)


def _port_was_taken(started: Started) -> bool:
    """Whether another program took a port between our picking it and the server's binding it."""
    ours = {
        argument.name for argument in started.command_line.arguments if argument.source is Source.VALIDATOR
    }
    logged = {entry.diagnosis.rule for entry in started.server.triage.entries() if entry.diagnosis}
    return any(flag in ours and rule in logged for flag, rule in _BIND_ERRORS.items())
