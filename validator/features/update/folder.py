"""A base folder of our own, in which each version is a link. So a new one appears by one rename."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from validator.calls.served import ServedModel
from validator.core.deployment import Mount
from validator.core.errors import UnavailableError
from validator.features.facts import Facts
from validator.launch.config import ServerConfig
from validator.launch.start import Started, start_server
from validator.launch.workspace import Workspace
from validator.savedmodel.model import Layout, SavedModel

_MODELS = "/validate-serving-versions"
_STAGED = "staged"  # the server ignores a name that is no number
_LONGEST_POLL = 2  # seconds; a longer one is shortened, since it only delays the update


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

    def stage(self, workspace: Workspace) -> bool | None:
        """Whether the server sees our folder itself, and not a copy. None if we cannot change its copy."""
        (self.path / _STAGED).symlink_to(self.new_model)
        if workspace.runtime.shares_files:
            return True
        with self.started.server.instance.files() as files:
            if _STAGED in files.names(self.target):
                return True
        return False if self._execute("ln", "-sfn", self.new_model, f"{self.target}/{_STAGED}") else None

    def publish(self, *, is_shared: bool) -> None:
        if is_shared:
            (self.path / _STAGED).rename(self.path / str(self.next_version))
        else:
            self._execute("mv", f"{self.target}/{_STAGED}", f"{self.target}/{self.next_version}")

    def _execute(self, *command: str) -> bool:
        server = self.started.server
        done = server.instance.execute(command, server.deadline)
        return done is not None and done.exit.code == 0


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
