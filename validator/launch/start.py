"""Starting a server as planned, and planning again if it turns out to be started otherwise."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from validator.core.deployment import Deployment
from validator.core.errors import UnavailableError
from validator.facts.facts import Run
from validator.image.command import server_arguments
from validator.image.facts import ImageFacts
from validator.launch.plan import Plan, Survey, command_line, make_plan, take_survey
from validator.launch.server import Server
from validator.pipeline.stage import Stage
from validator.serving.flags import FILE_FLAGS, CommandLine

_ATTEMPTS = 3
_SHAPE_THE_LAUNCH = (
    "port",
    "rest_api_port",
    "model_name",
    "model_base_path",
    "saved_model_tags",
    *FILE_FLAGS,
)


@dataclass
class Launched:
    """A server that is ready, or has shown that it will not be."""

    server: Server
    image: ImageFacts  # with the command line as it really is
    survey: Survey
    plan: Plan
    ready: bool = False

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
            tuple(server.milestones),
            has_rest=server.rest is not None,
            load_seconds=server.load_seconds,
        )


@contextmanager
def launch(
    stage: Stage,
    image: ImageFacts,
    deployment: Deployment,
    survey: Survey,
    warmups: Mapping[Path, Path] | None = None,
) -> Iterator[Launched]:
    for attempts_left in reversed(range(_ATTEMPTS)):
        plan = make_plan(stage, image, deployment, survey, warmups)
        if not (plan.ports.grpc or plan.ports.rest):
            raise UnavailableError(
                "The server has no port that we can probe. It has no REST port, "
                "and its gRPC is off or behind TLS.",
                "Add --rest_api_port=8501 for this run.",
            )
        with (
            stage.runtime.start(plan.launch, stage.deadline) as instance,
            closing(Server(instance, plan.ports, stage.deadline)) as server,
        ):
            launched = Launched(server, image, survey, plan)
            as_planned = _wait(launched, insist=attempts_left > 0)
            if not attempts_left or (as_planned and not _lost_the_race(launched)):
                yield launched
                return
        if not as_planned:
            image = launched.image
            survey = take_survey(stage, image, deployment)


def _wait(launched: Launched, insist: bool) -> bool:
    """Wait for the server. False if its real command line calls for another launch."""
    plan, as_planned = launched.plan, True

    def compare() -> bool | None:
        nonlocal as_planned
        if (arguments := server_arguments(launched.server.instance.command_lines())) is None:
            return None
        command = launched.image.command.as_observed(arguments, plan.passed)
        launched.image = replace(launched.image, command=command)
        added = plan.added if command.forwards else ()
        launched.plan = replace(plan, line=command_line(launched.image, added), added=added)
        pairs = ((launched.plan.line, plan.line), (command_line(launched.image), launched.survey.line))
        as_planned = all(_essentials(real) == _essentials(predicted) for real, predicted in pairs)
        return as_planned or not insist

    name = plan.entries[0].name if plan.entries else "model"
    launched.ready = launched.server.wait_until_ready(name, compare)
    return as_planned


def _essentials(line: CommandLine) -> list[str]:
    return [line.text(flag) for flag in _SHAPE_THE_LAUNCH]


def _lost_the_race(launched: Launched) -> bool:
    """Whether another program took a port between our picking it and the server's binding it."""
    rules = {entry.diagnosis.rule for entry in launched.server.triage.entries() if entry.diagnosis}
    flags = {"grpc-bind-failed": "--port=", "rest-bind-failed": "--rest_api_port="}
    return any(word.startswith(flags[rule]) for rule in rules & flags.keys() for word in launched.plan.added)
