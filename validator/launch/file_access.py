"""How a server comes to see files of this machine: through mounts, or where they are."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from validator.core.deployment import Mount
from validator.core.errors import UsageError


class FileAccess(ABC):
    """`source` is a path on this machine, and `target` the path at which a container would have it."""

    @abstractmethod
    def path_of(self, source: Path, target: str) -> str:
        """The path to give the server."""

    @abstractmethod
    def mounts_for(self, source: Path, target: str) -> tuple[Mount, ...]: ...

    @abstractmethod
    def make_mount_point(self, point: Path, source: Path) -> None:
        """Make `point`, in a folder of ours, ready to show `source`."""

    @abstractmethod
    def can_follow(self, link: Path, leads_to: Path, base: Path | None) -> bool:
        """Whether a link out of a version's folder works for the server. `base` holds the versions."""

    @abstractmethod
    def require_model_at(self, base_path: str, model: Path) -> None:
        """Raises UsageError if a server that is told to load `base_path` cannot be given `model`."""


@dataclass(frozen=True)
class ContainerAccess(FileAccess):
    user_mounts: Sequence[Mount]

    def path_of(self, source: Path, target: str) -> str:
        return target

    def mounts_for(self, source: Path, target: str) -> tuple[Mount, ...]:
        return (Mount(source, target),)

    def make_mount_point(self, point: Path, source: Path) -> None:
        if source.is_dir():
            point.mkdir()
        else:
            point.touch()

    def can_follow(self, link: Path, leads_to: Path, base: Path | None) -> bool:
        if link.is_symlink() and not link.readlink().is_absolute():
            return base is not None and link.resolve().is_relative_to(base.resolve())
        return any(leads_to.is_relative_to(mount.target) for mount in self.user_mounts)

    def require_model_at(self, base_path: str, model: Path) -> None:
        """Any model can be mounted at any path."""


class HostAccess(FileAccess):
    def path_of(self, source: Path, target: str) -> str:
        return str(source)

    def mounts_for(self, source: Path, target: str) -> tuple[Mount, ...]:
        return ()

    def make_mount_point(self, point: Path, source: Path) -> None:
        point.symlink_to(source)

    def can_follow(self, link: Path, leads_to: Path, base: Path | None) -> bool:
        return True

    def require_model_at(self, base_path: str, model: Path) -> None:
        if not model.resolve().is_relative_to(Path(base_path).resolve()):
            raise UsageError(
                f"--model_base_path={base_path} and --model {model} name different models.",
                "Give only one of them.",
            )
