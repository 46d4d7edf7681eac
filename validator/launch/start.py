"""Starting a server as planned, and planning again if its real command line is another."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from validator.core.deployment import Deployment
from validator.core.errors import UnavailableError
from validator.core.report import Source
from validator.facts.run import Run
from validator.image.command import server_arguments
from validator.image.facts import ImageFacts
from validator.launch.config import DEFAULT_NAME, ServerConfig, read_config
from validator.launch.plan import LaunchPlan, plan_launch
from validator.launch.server import Server
from validator.launch.workspace import Workspace
from validator.serving.flags import FILE_FLAGS, CommandLine

_ATTEMPTS = 3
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

    def snapshot(self) -> Run:
        """The launch as it stands, without what was asked of it."""
        server = self.server
        exited = server.instance.exit()
        server.read_log()
        return Run(
            self.ready,
            self.plan.ports,
            exited,
            tuple(server.triage.entries()),
            tuple(server.tail),
            dict(server.markers),
            has_rest=server.rest is not None,
            load_seconds=server.load_seconds,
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
                "The server has no port that we can probe.",
                "Add --rest_api_port=8501 for this run.",
                cause="It has no REST port, and its gRPC is off or behind TLS.",
            )
        with (
            workspace.runtime.start(plan.launch, workspace.deadline) as instance,
            closing(Server(instance, plan.ports, workspace.deadline)) as server,
        ):
            ready, observed = _wait(server, image, plan, is_last)
            started = Started(server, ready, observed, config, plan)
            as_planned = _same_plan(image, observed, plan)
            if is_last or (as_planned and not _port_was_taken(started)):
                yield started
                return
        if not as_planned:
            image = observed
            config = read_config(workspace, image.command_line, deployment.model)


def _wait(server: Server, predicted: ImageFacts, plan: LaunchPlan, is_last: bool) -> tuple[bool, ImageFacts]:
    """Whether the server got ready, and the image with its real command, where that can be read."""
    observed = predicted

    def is_worth_waiting() -> bool | None:
        nonlocal observed
        arguments = server_arguments(server.instance.command_lines())
        if arguments is None:
            return None
        observed = replace(predicted, command=predicted.command.as_observed(arguments, plan.passed))
        return is_last or _same_plan(predicted, observed, plan)

    ready = server.wait_until_ready(plan.entries[0].name if plan.entries else DEFAULT_NAME, is_worth_waiting)
    return ready, observed


def _same_plan(predicted: ImageFacts, observed: ImageFacts, plan: LaunchPlan) -> bool:
    """Whether both have the same ports and paths, with our flags and without them."""

    def values(image: ImageFacts) -> list[str]:
        lines = (image.command_line, image.command_line_with(plan.added))
        return [line.text(flag) for line in lines for flag in _PLANNED_FLAGS]

    return values(predicted) == values(observed)


def _port_was_taken(started: Started) -> bool:
    """Whether another program took a port between our picking it and the server's binding it."""
    ours = {
        argument.name for argument in started.command_line.arguments if argument.source is Source.VALIDATOR
    }
    logged = {entry.diagnosis.rule for entry in started.server.triage.entries() if entry.diagnosis}
    return any(flag in ours and rule in logged for flag, rule in _BIND_ERRORS.items())
