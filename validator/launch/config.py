"""The config files and the models that a command line has the server read."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from validator.core.declared import Declared
from validator.core.deployment import Mount
from validator.core.errors import BrokenError, UnavailableError, UsageError
from validator.core.files import open_to_all
from validator.core.findings import Subject
from validator.core.report import Source
from validator.core.step_errors import StepError, model_error
from validator.core.text import listing
from validator.image.command import Startup
from validator.image.facts import ImageFacts
from validator.image.view import MAX_TEXT_BYTES
from validator.launch.placement import (
    Placement,
    place_listed,
    place_one,
    refuse_misplaced_mount,
    unplaced,
    version_names,
)
from validator.launch.workspace import Workspace
from validator.savedmodel.model import ModelError
from validator.serving import configs
from validator.serving.configs import ModelEntry
from validator.serving.flags import FILE_FLAGS, CommandLine

DEFAULT_NAME, _DEFAULT_BASE = "model", "/models/model"
_EMPTY_LIST = re.compile(r"model_config_list[\s:]*[{<]\s*[}>]")
_SHELL_SYNTAX = re.compile(r"""\$[{(A-Z]|(["']).*\1$|\s--""")


@dataclass(frozen=True)
class ServerConfig:
    texts: Mapping[str, str] = field(default_factory=dict)  # flag -> the content of its file
    mounts: tuple[Mount, ...] = ()  # of those files that are on this machine
    entries: tuple[ModelEntry, ...] = ()
    placements: tuple[Placement, ...] = ()  # of the entries that were found
    errors: tuple[StepError, ...] = ()
    by_reload: bool = False  # the config file lists no model, and the entries are to be sent by ReloadConfig


def read_config(workspace: Workspace, image: ImageFacts, model: Path | None) -> ServerConfig:
    line, startup = image.command_line, image.command.startup
    texts, mounts = config_files(workspace, image, model)
    listed = bool(line.text("model_config_file"))
    by_reload = bool(model and is_filled_later(workspace.declared, image, texts) and _keeps_a_reload(line))
    if by_reload:
        entries = [ModelEntry(DEFAULT_NAME, _DEFAULT_BASE)]
    elif listed:
        entries = configs.model_entries(texts.get("model_config_file", ""))
    else:
        entries = [_single_entry(workspace, line, model)]
    is_alone = len(entries) == 1
    if listed and workspace.left_out:
        texts, mounts = _without_models(workspace, image, texts, mounts)
        entries = [entry for entry in entries if entry.name not in workspace.left_out]
    is_canary = model is not None and model.is_relative_to(workspace.support)  # it stands in for every model
    placements: list[Placement] = []
    errors: list[StepError] = []
    for entry in entries:
        try:
            if listed:
                placement = place_listed(workspace, entry, model, is_canary or is_alone, startup)
            else:
                placement = place_one(workspace, entry, model, startup)
            if not is_canary:
                _refuse_shell_syntax(workspace, entry)
                refuse_misplaced_mount(workspace.view, placement, listed)
        except (ModelError, UnavailableError) as error:
            errors.append(model_error(error, "model.layout", Subject(entry.name)))
            continue
        placements.append(placement)
        errors += _absent_versions(placement)
    is_whole = not errors and not workspace.left_out
    if listed and model and placements and is_whole and (unused := unplaced(model, placements)):
        raise UsageError(
            f"--model {unused} is none of the models in the config file: "
            f"{listing(entry.name for entry in entries)}.",
            "Name its folder like one of them, or give the folder that holds them all.",
        )
    return ServerConfig(texts, mounts, tuple(entries), tuple(placements), tuple(errors), by_reload)


def is_filled_later(declared: Declared | None, image: ImageFacts, texts: Mapping[str, str]) -> bool:
    """Whether the model config is empty on purpose, for another program to name the models."""
    text = texts.get("model_config_file")
    scripts = "\n".join((*image.info.entrypoint, *image.command.lead, *image.command.scripts))
    if text is None or configs.names_a_model(text) or re.search(r"\bbase_path", scripts):
        return False  # a script that writes entries has found no model
    is_deliberate = _EMPTY_LIST.search(re.sub("#.*", "", text)) and "base_path" not in text
    return bool(is_deliberate or (declared and declared.sidecars))


def _keeps_a_reload(line: CommandLine) -> bool:
    """ReloadConfig needs gRPC, and the next poll of the file would undo it."""
    has_grpc = line.number("port") and not line.text("ssl_config_file")
    return bool(has_grpc) and line.number("model_config_file_poll_wait_seconds") <= 0


def _without_models(
    workspace: Workspace, image: ImageFacts, texts: Mapping[str, str], mounts: tuple[Mount, ...]
) -> tuple[dict[str, str], tuple[Mount, ...]]:
    """With a copy of the model config that lacks `workspace.left_out`, mounted over the original."""
    text = configs.without_models(texts.get("model_config_file", ""), workspace.left_out)
    copy = workspace.new_folder() / "models.config"
    copy.write_text(text)
    open_to_all(copy)
    workdir = image.command.startup.workdir if image.command.startup else workspace.info.workdir
    inside = posixpath.normpath(posixpath.join(workdir, image.command_line.text("model_config_file")))
    others = (mount for mount in mounts if mount.target != inside)
    return {**texts, "model_config_file": text}, (*others, *workspace.files.mounts_for(copy, inside))


def _single_entry(workspace: Workspace, line: CommandLine, model: Path | None) -> ModelEntry:
    base = line.text("model_base_path")
    if model and "://" in base:
        raise UsageError(
            f"The server is told to load {base}, so it would never see {model}.",
            "Give --model_base_path a path inside the container for this run.",
        )
    can_mount = not workspace.runtime.shares_files
    if model and base and not (can_mount or model.resolve().is_relative_to(Path(base).resolve())):
        raise UsageError(
            f"--model_base_path={base} and --model {model} name different models.", "Give only one of them."
        )
    name = line.text("model_name") if base or line.last("model_name") else DEFAULT_NAME
    return ModelEntry(name, base or _DEFAULT_BASE)


def _refuse_shell_syntax(workspace: Workspace, entry: ModelEntry) -> None:
    """This run could mount a model at `/models/${NAME}` and call it so. Production would do neither."""
    if _SHELL_SYNTAX.search(entry.name):
        what, text = "name", entry.name
    elif _SHELL_SYNTAX.search(entry.base_path) and not version_names(workspace.view, entry.base_path):
        what, text = "base path", entry.base_path
    else:
        return
    raise ModelError(
        "flags.config",
        f"The server takes the model's {what} literally: {text}",
        "Write the plain value, and each flag as an argument of its own. "
        "Kubernetes replaces only $(NAME), and only if the container sets NAME.",
        cause="No shell reads it, so nothing replaces variables, removes quotes or splits words.",
    )


def _absent_versions(placement: Placement) -> Iterator[StepError]:
    entry = placement.entry
    if absent := {*entry.specific, *entry.labels.values()} - placement.versions.keys():
        error = BrokenError(
            f"The config names version {min(absent)} of {entry.name}, which the server would not load.",
            "Add that version, or correct the config.",
            cause=f"It is not in {entry.base_path}, or the version policy leaves it out.",
        )
        yield StepError("flags.config", error, Subject(entry.name))


def config_files(
    workspace: Workspace, image: ImageFacts, model: Path | None
) -> tuple[dict[str, str], tuple[Mount, ...]]:
    """A file of this machine that a flag names is mounted where the flag, unchanged, finds it."""
    line, startup = image.command_line, image.command.startup or Startup(workspace.info.workdir)
    texts, mounts = {}, {}
    for flag in FILE_FLAGS:
        argument, value = line.last(flag), line.text(flag)
        if argument is None or not value or "://" in value:
            continue
        inside = posixpath.normpath(posixpath.join(startup.workdir, value))
        text = None  # if there is no such file, the server will say so
        if beside := _beside_the_versions(inside, line.text("model_base_path"), model):
            text = _read(beside)
        elif workspace.view.stat(inside):
            text = workspace.view.text(inside)
        elif argument.source is Source.USER and workspace.may_mount(value):
            mounts[inside] = Mount(Path(value).resolve(), inside)
            text = _read(Path(value))
        elif flag not in startup.texts:
            workspace.require_reachable(inside, f"Mount a local copy, with --mount FILE:{inside}.")
        if text is not None:
            texts[flag] = text
    return {**texts, **startup.texts}, tuple(mounts.values())


def _beside_the_versions(inside: str, base: str, model: Path | None) -> Path | None:
    """The file, if mounting `--model` at the base path is what puts it there."""
    if model is None or not base or not PurePosixPath(inside).is_relative_to(base):
        return None
    path = model / PurePosixPath(inside).relative_to(base)
    return path if path.is_file() else None


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return file.read(MAX_TEXT_BYTES).decode(errors="surrogateescape")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
