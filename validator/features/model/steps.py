"""Finding and reading the models that the server is to load."""

import posixpath
from collections.abc import Sequence
from pathlib import Path

from validator.calls.served import touches_other_files
from validator.core.deployment import Deployment
from validator.core.errors import UnavailableError
from validator.core.findings import Subject
from validator.core.step_errors import StepError, model_error
from validator.features.facts import Facts, Models
from validator.features.model.reader import ModelReader
from validator.features.step import Halt, Step, When
from validator.image.command import ServerCommand
from validator.image.facts import ImageFacts, parse_command
from validator.image.view import ImageView
from validator.launch import config as server_config
from validator.launch.config import DEFAULT_NAME, ServerConfig
from validator.launch.file_access import HostAccess
from validator.launch.placement import Placement, find_misplaced_model, placement_notes
from validator.launch.start import Started
from validator.launch.workspace import Workspace
from validator.savedmodel.layout import find_layout, has_graph, no_model_in, version_number
from validator.savedmodel.model import ModelError
from validator.serving import releases
from validator.serving.configs import ModelEntry
from validator.serving.flags import CommandLine


@Step(When.ON_FILES, after_failure=True, check="model.format")
def read_given(facts: Facts, reader: ModelReader) -> Models | None:
    """What `--model` holds. Only the user's flags are known yet."""
    path, line = facts.deployment.model, users_command_line(facts.deployment)
    if facts.job.model and (unreadable := facts.job.model.error):
        return Models(errors=(StepError("model.format", unreadable, Subject(DEFAULT_NAME)),))
    if path is None or line.text("model_config_file"):
        return None
    try:
        placement = Placement(ModelEntry(DEFAULT_NAME, ""), find_layout(path), supplied=True)
    except ModelError as error:
        return Models(errors=(model_error(error, "model.layout", Subject(DEFAULT_NAME)),))
    return Models(*reader.read([placement], line, {}, HostAccess()))


def users_command_line(deployment: Deployment) -> CommandLine:
    return parse_command(ServerCommand(flags=deployment.flags), releases.flags_of(None))


@Step(When.BEFORE_LAUNCH, after_failure=True)
def read_config(facts: Facts, image: ImageFacts, workspace: Workspace, _: ModelReader) -> ServerConfig:
    """With no `ModelReader`, as in `inspect --image`, there is no config, and so no launch with models."""
    return server_config.read_config(workspace, image, facts.deployment.model)


@Step(When.BEFORE_LAUNCH, after_failure=True)
def read_configured(
    facts: Facts, image: ImageFacts, config: ServerConfig, workspace: Workspace, reader: ModelReader
) -> Models:
    models = _models_in(config, facts, image, workspace, reader)
    if models.errors or (models.misplaced and not config.placements):
        raise Halt(models)
    return models


@Step(When.BEFORE_LAUNCH)
def require_trust(facts: Facts, _: ServerConfig) -> None:
    """A SavedModel is a program, so one that touches other files runs outside a container only if asked."""
    if not facts.runtime.on_host or facts.options.trust_model:
        return
    errors = []
    for served in facts.models:
        if op := touches_other_files(served.model):
            error = UnavailableError(
                "The model was not run.",
                "Validate it in a container with --image, or pass --trust-model.",
                cause=f"{op} may read or write this machine's files, and this server runs outside any "
                "container.",
            )
            errors.append(StepError("model.files", error, served.subject))
    if errors:
        raise Halt(None, errors)


@Step(When.ON_LIVE_SERVER, after_failure=True)
def read_observed(
    facts: Facts, planned: ServerConfig, started: Started, workspace: Workspace, reader: ModelReader
) -> Models | None:
    """The entrypoint may have given the server other models than we planned."""
    if started.config is planned:
        return None
    return _models_in(started.config, facts, started.image, workspace, reader)


def _models_in(
    config: ServerConfig, facts: Facts, image: ImageFacts, workspace: Workspace, reader: ModelReader
) -> Models:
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
    base_path_is_a_guess = not (on_host or image.command.is_known or deployment.model)
    if base_path_is_a_guess:
        misplaced = None
    elif config.placements or not misplaced:  # otherwise the misplaced model is why none was found
        errors = (*config.errors, *errors)
    errors = (*errors, *_mounted_too_high(workspace.view, config.entries, deployment.model))
    return Models(models, errors, misplaced, tuple(notes))


def _mounted_too_high(view: ImageView, entries: Sequence[ModelEntry], model: Path | None) -> list[StepError]:
    """An error for each mount of a folder above `--model`: the server does not search its subfolders."""
    errors = []
    for entry in entries:
        base = posixpath.normpath(entry.base_path)
        versions = [mount.target for mount in view.mounts if posixpath.dirname(mount.target) == base]
        for inside in (base, *(path for path in versions if posixpath.basename(path).isdigit())):
            there = view.on_host(inside)
            if model is None or there is None or there.resolve() not in model.resolve().parents:
                continue
            has_versions = any(version_number(name) is not None for name in view.names(inside))
            if not has_graph(there) and not (inside == base and has_versions):
                errors.append(StepError("model.layout", no_model_in(there), Subject(entry.name)))
    return errors
