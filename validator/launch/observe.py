"""Reading the server's real command line, and the files that it names, from a running container."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from validator.core.errors import UnavailableError
from validator.image.command import ServerCommand, Startup
from validator.image.facts import ImageFacts
from validator.image.view import MAX_TEXT_BYTES
from validator.launch.config import ServerConfig
from validator.launch.placement import Placement, version_names
from validator.launch.plan import LaunchPlan
from validator.launch.process import ServerProcess
from validator.launch.workspace import Workspace
from validator.runtimes.interface import ImageFiles, Instance
from validator.serving import configs
from validator.serving.flags import FILE_FLAGS, CommandLine

_READ_BY_THE_SERVER = re.compile(r"(TF|XLA|CUDA)_\w+|(LD_LIBRARY_)?PATH")
_FINGERPRINT = ("saved_model.pb", "variables/variables.index")  # the index has a checksum of each weight


def observe(
    workspace: Workspace,
    image: ImageFacts,
    config: ServerConfig,
    plan: LaunchPlan,
    instance: Instance,
    server: ServerProcess,
) -> ImageFacts:
    """The image with the command that it turned out to run, when it was launched by this plan."""
    command = image.command.as_observed(server.arguments, plan.passed)
    if command.certain or workspace.runtime.shares_files:
        return replace(image, command=command)
    line = replace(image, command=command).command_line
    workdir = instance.surroundings(server.pid).workdir or _likely_workdir(workspace, command)
    with instance.files() as files:
        startup = Startup(workdir, dict(_texts(files, line, workdir)))
        for base in _base_paths(line, startup.texts):
            startup = _with_model(workspace, files, base, config, startup, command.startup)
    return replace(image, command=replace(command, startup=startup))


def with_surroundings(command: ServerCommand, instance: Instance, server: ServerProcess) -> ServerCommand:
    """The command with the program that ran and, where they can be read, the variables that it got."""
    assert command.startup
    env = command.env
    if real := instance.surroundings(server.pid).env:
        env = {name: value for name, value in env.items() if not _READ_BY_THE_SERVER.fullmatch(name)}
        env |= {name: value for name, value in real.items() if _READ_BY_THE_SERVER.fullmatch(name)}
    program = server.program
    if "/" in program:
        program = posixpath.normpath(posixpath.join(command.startup.workdir, program))
    return replace(command, program=program, env=env)


def _likely_workdir(workspace: Workspace, command: ServerCommand) -> str:
    """For an engine that does not show it: where the scripts' last `cd` to a fixed path leads."""
    changes = re.findall(r"""\bcd\s+["']?(/[\w./-]*)["']?(?![^\s;&|])""", "\n".join(command.scripts))
    return str(changes[-1]) if changes else workspace.info.workdir


def _texts(files: ImageFiles, line: CommandLine, workdir: str) -> Iterator[tuple[str, str]]:
    for flag in filter(line.text, FILE_FLAGS):
        content = _content(files, posixpath.join(workdir, line.text(flag)), MAX_TEXT_BYTES)
        if content is not None:
            yield flag, content.decode(errors="surrogateescape")


def _content(files: ImageFiles, path: str, most_bytes: int) -> bytes | None:
    with suppress(UnavailableError):  # the container may have ended
        if (info := files.stat(path)) and not info.is_dir and info.size <= most_bytes:
            return b"".join(files.read(path))
    return None


def _base_paths(line: CommandLine, texts: Mapping[str, str]) -> list[str]:
    entries = configs.model_entries(texts.get("model_config_file", ""))
    paths = (line.text("model_base_path"), *(entry.base_path for entry in entries))
    return [path for path in paths if path.startswith("/")]


def _with_model(
    workspace: Workspace,
    files: ImageFiles,
    base: str,
    config: ServerConfig,
    startup: Startup,
    earlier: Startup | None,
) -> Startup:
    """With what the entrypoint has put at a base path, if neither the image nor a mount has a model there."""
    given = [placement for placement in config.placements if not placement.made_at_start]
    if version_names(workspace.view, base) or any(Path(each.target) == Path(base) for each in given):
        return startup
    if earlier and base in earlier.made:
        return replace(startup, made={**startup.made, base: earlier.made[base]})
    with suppress(UnavailableError):  # the container may have ended
        versions = [posixpath.join(base, name) for name in files.names(base) if name.isdecimal()]
        for placement in given:
            if any(_is_copy_of(placement, files, version) for version in versions):
                return replace(startup, taken_from={**startup.taken_from, base: placement.target})
        if versions:
            workspace.progress(f"Copying {base} out of the container")
            copy = workspace.new_folder() / "model"
            files.copy(base, copy)
            return replace(startup, made={**startup.made, base: copy})
    return startup


def _is_copy_of(placement: Placement, files: ImageFiles, version: str) -> bool:
    def is_same(folder: Path) -> bool:
        ours = {name: (folder / name).read_bytes() for name in _FINGERPRINT if (folder / name).is_file()}
        theirs = {name: _content(files, f"{version}/{name}", len(content)) for name, content in ours.items()}
        return bool(ours) and ours == theirs

    return any(map(is_same, placement.layout.versions.values()))
