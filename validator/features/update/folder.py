"""A base folder of our own, in which each version is a link. So a new one appears by one rename."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from validator.calls.served import ServedModel
from validator.core.deployment import Mount
from validator.core.errors import UnavailableError
from validator.core.text import shorten
from validator.features.facts import Facts
from validator.launch.config import ServerConfig
from validator.launch.start import Started, start_server
from validator.launch.workspace import Workspace
from validator.savedmodel.model import Layout, SavedModel

_MODELS = "/validate-serving-versions"
_STAGED = "staged"  # the server ignores a name that is no number
_LONGEST_POLL = 2  # seconds; a longer one is shortened, since it only delays the update


class NotTriedError(Exception):
    """Says why an update cannot be tried."""


@dataclass(frozen=True)
class VersionFolder:
    started: Started
    path: Path
    target: str  # where the server has it
    new_model: str  # likewise
    versions: tuple[int, ...]

    @property
    def next_version(self) -> int:
        return max(self.versions) + 1

    def stage(self, workspace: Workspace) -> bool:
        """Whether the server sees our folder itself, and not a copy. Raises NotTriedError."""
        (self.path / _STAGED).symlink_to(self.new_model)
        if workspace.runtime.shares_files or self._holds(_STAGED):
            return True
        self._make(_STAGED, "ln", "-s", self.new_model)
        return False

    def publish(self, *, is_shared: bool) -> None:
        """Raises NotTriedError."""
        if is_shared:
            (self.path / _STAGED).rename(self.path / str(self.next_version))
            return
        with suppress(UnavailableError):  # the new version may kill the container at once
            self._make(str(self.next_version), "mv", f"{self.target}/{_STAGED}")

    def _make(self, name: str, *command: str) -> None:
        """An engine can report a failure of a command that has done its work, so the folder decides."""
        server = self.started.server
        done = server.instance.execute((*command, f"{self.target}/{name}"), server.deadline)
        if (done is None or done.exit.code) and not server.exit() and not self._holds(name):
            said = f" It ended with exit code {done.exit.code}. {shorten(done.stderr)}" if done else ""
            raise NotTriedError(
                f"This runtime copies the model, and could not run {command[0]} beside it.{said}"
            )

    def _holds(self, name: str) -> bool:
        with self.started.server.instance.files() as files:
            return name in files.names(self.target)


@contextmanager
def serve_in_place_of(
    served: ServedModel, old: SavedModel, facts: Facts, config: ServerConfig, workspace: Workspace
) -> Iterator[VersionFolder]:
    """The deployment's server, with `old` under the name and number of `served`."""
    assert facts.image
    placement = next(each for each in config.placements if each.entry.name == served.name)
    models = {each.version: each.model for each in facts.models if each.name == served.name}
    path, mounts = workspace.new_folder(), list[Mount]()
    path.chmod(0o777)  # for the container's user, in a copy. The folder above it is private

    def seen_at(model: SavedModel, name: object) -> str:
        folder = model.path.resolve()
        leads_beside = (to.is_relative_to(folder.parent) for to in model.escaping_links.values())
        root = folder.parent if any(leads_beside) else folder
        mounts.extend(workspace.files.mounts_for(root, f"{_MODELS}/{name}"))
        return workspace.files.path_of(folder, str(Path(_MODELS, str(name), folder.relative_to(root))))

    links = {number: path / str(number) for number in models}
    for number, model in (models | {served.version: old}).items():
        links[number].symlink_to(seen_at(model, number))
    new_model = seen_at(served.model, _STAGED)
    ours = replace(placement, layout=Layout(path, links), supplied=True, writable=True)
    config = replace(
        config, placements=tuple(ours if each is placement else each for each in config.placements)
    )
    cluster = replace(facts.deployment.cluster, model_claim=None)
    deployment = replace(facts.deployment, mounts=(*facts.deployment.mounts, *mounts), cluster=cluster)
    image, command = facts.image, facts.image.command
    if command.takes_our_flags and image.command_line.number("file_system_poll_wait_seconds") > _LONGEST_POLL:
        flags = (*command.flags, "--file_system_poll_wait_seconds=1")
        image = replace(image, command=replace(command, flags=flags))
    with start_server(workspace, image, deployment, config) as started:
        places = [mount.source for mount in started.plan.launch.mounts]
        if path.resolve() not in (*places, *(Path(entry.base_path) for entry in started.plan.entries)):
            raise UnavailableError(
                "The old version could not be served",
                "Give the server's own command with --entrypoint.",
                cause="The entrypoint gives the server other models or ports at each start.",
            )
        yield VersionFolder(started, path, posixpath.normpath(placement.target), new_model, tuple(models))
