"""Learning how an image starts its server by starting it, where its entrypoint's text does not tell.

These launches have no flag of ours, end as soon as the server's process appears, and are never judged.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import PurePosixPath

from validator.core.deployment import Deployment
from validator.core.errors import BrokenError, UnavailableError, UsageError
from validator.image.command import SERVER, Passing, ServerCommand
from validator.image.facts import ImageFacts, ServerFacts
from validator.image.scripts import model_folders, read_scripts
from validator.launch.config import DEFAULT_NAME, ServerConfig, config_files, read_config
from validator.launch.observe import observe, with_surroundings
from validator.launch.placement import place_one
from validator.launch.plan import plan_launch
from validator.launch.process import find_server
from validator.launch.record import Ports
from validator.launch.server import Server
from validator.launch.workspace import Workspace
from validator.savedmodel.model import ModelError
from validator.serving import configs
from validator.serving.configs import ModelEntry

_PATIENCE = 8  # seconds without a server, after which an entrypoint may be waiting for its model
_MOST_FOLDERS = 4
_POLL = 0.02


@dataclass(frozen=True)
class _Attempt:
    config: ServerConfig
    log: tuple[str, ...]
    command: ServerCommand | None = None  # if the server's process was seen
    server_logged: bool = False
    is_waiting: bool = False  # the container still ran, with no server


def discover_command(workspace: Workspace, deployment: Deployment, predicted: ServerCommand) -> ServerCommand:
    """The command as it was seen running. If no server appears, the prediction stands.

    An entrypoint may start no server until it finds a model, so the folders that it names are tried in turn.
    """
    workspace.progress("Starting the image, to see how it runs the server")
    info = workspace.info
    scripts = read_scripts((*info.entrypoint, *predicted.lead), predicted.env, info.workdir, workspace.view)
    image = ImageFacts(info, replace(predicted, scripts=(*predicted.scripts, *scripts)), ServerFacts())

    try:
        attempts = [_try(workspace, image, deployment, _expected(workspace, image, deployment), _PATIENCE)]
    except BrokenError as error:
        _require_what_it_needs(workspace, [error.message])
        raise
    others = _elsewhere(workspace, image, deployment, attempts[0])
    while not _has_a_model(image, attempts[-1]) and (config := next(others, None)):
        attempts.append(_try(workspace, image, deployment, config, _PATIENCE))
    slow = next((attempt for attempt in attempts if attempt.is_waiting), None)
    if slow and not any(attempt.command for attempt in attempts):
        attempts.append(_try(workspace, image, deployment, slow.config, math.inf))

    best = attempts[-1] if _has_a_model(image, attempts[-1]) else attempts[0]
    if best.command:
        return best.command
    if not best.server_logged:
        _require_what_it_needs(workspace, best.log[-3:])
    # A server that ends at once can be missed.
    return replace(image.command, program=predicted.program or (SERVER if best.server_logged else None))


def _require_what_it_needs(workspace: Workspace, last_lines: Sequence[str]) -> None:
    """Raises UnavailableError if the entrypoint gave up for lack of something that production has."""
    if workspace.declared and (lack := workspace.declared.missing_here("\n".join(last_lines))):
        fix = "Supply what it needs with --env, --mount or --entrypoint."
        raise UnavailableError(
            "The entrypoint cannot start the server here.", fix, cause=lack, evidence=last_lines
        )


def _expected(workspace: Workspace, image: ImageFacts, deployment: Deployment) -> ServerConfig:
    """With the model where the prediction has it. One that is in the image needs no placing."""
    if deployment.model:
        with suppress(UsageError):  # it is raised again if the real command line bears it out
            return read_config(workspace, image, deployment.model)
    return ServerConfig(*config_files(workspace, image, deployment.model))


def _elsewhere(
    workspace: Workspace, image: ImageFacts, deployment: Deployment, first: _Attempt
) -> Iterator[ServerConfig]:
    model, view, command = deployment.model, workspace.view, image.command
    if model is None:
        return
    tried = {placement.target for placement in first.config.placements}
    mounted = [mount.target for mount in view.mounts if mount.source.resolve() == model.resolve()]
    stand_ins = workspace.declared.unreachable if workspace.declared else {}
    named = (
        folder
        for folder in model_folders(first.log, command.scripts, command.env, view)
        if folder not in tried
        and (not view.is_mounted(folder) or any(map(PurePosixPath(folder).is_relative_to, stand_ins)))
    )
    with suppress(ModelError, UnavailableError):  # the checks of the model report it
        for folder in mounted or islice(named, _MOST_FOLDERS):
            placement = place_one(workspace, ModelEntry(DEFAULT_NAME, folder), model)
            yield replace(first.config, entries=(placement.entry,), placements=(placement,))


def _has_a_model(image: ImageFacts, attempt: _Attempt) -> bool:
    """False for a server that was started with none, as by a script that lists an empty folder."""
    if attempt.command is None or attempt.command.startup is None:
        return False
    line, texts = replace(image, command=attempt.command).command_line, attempt.command.startup.texts
    if "model_config_file" in texts:
        return configs.names_a_model(texts["model_config_file"])
    return bool(line.text("model_base_path") or line.text("model_config_file"))


def _try(
    workspace: Workspace, image: ImageFacts, deployment: Deployment, config: ServerConfig, patience: float
) -> _Attempt:
    as_written = replace(image, command=replace(image.command, passing=Passing.UNKNOWN))
    plan = plan_launch(workspace, as_written, deployment, config)
    with (
        workspace.runtime.start(replace(plan.launch, ports=()), workspace.deadline) as instance,
        closing(Server(instance, Ports(None, None), workspace.deadline)) as server,
    ):
        start = time.monotonic()
        while True:
            seconds, exited = time.monotonic() - start, instance.exit()
            server.read_log()
            attempt = _Attempt(config, tuple(server.tail), server_logged=server.has_logged)
            processes = {} if exited else instance.processes()
            if process := find_server(processes, by_flags=server.has_logged or seconds > _PATIENCE):
                command = observe(workspace, image, config, plan, instance, process).command
                return replace(attempt, command=with_surroundings(command, instance, process))
            if exited or (seconds > _PATIENCE and (server.has_logged or not processes)):
                return attempt
            if seconds > patience:
                return replace(attempt, is_waiting=True)
            workspace.deadline.sleep(_POLL)
