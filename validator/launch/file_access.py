"""How a server comes to see files of this machine: through mounts, or where they are."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from validator.core.deployment import Mount


@dataclass(frozen=True)
class ContainerAccess:
    """`source` is a path on this machine, and `target` the path at which a container has it."""

    user_mounts: Sequence[Mount]

    def path_of(self, source: Path, target: str) -> str:
        """The path to give the server."""
        return target

    def mounts_for(self, source: Path, target: str) -> tuple[Mount, ...]:
        return (Mount(source, target),)

    def make_mount_point(self, point: Path, source: Path) -> None:
        """Make `point`, in a folder of ours, ready to show `source`."""
        if source.is_dir():
            point.mkdir()
        else:
            point.touch()

    def can_follow(self, link: Path, leads_to: Path, base: Path | None) -> bool:
        """Whether a link out of a version's folder works for the server. `base` holds the versions."""
        if link.is_symlink() and not link.readlink().is_absolute():
            return base is not None and link.resolve().is_relative_to(base.resolve())
        return any(leads_to.is_relative_to(mount.target) for mount in self.user_mounts)


class HostAccess:
    def path_of(self, source: Path, target: str) -> str:
        return str(source)

    def mounts_for(self, source: Path, target: str) -> tuple[Mount, ...]:
        return ()

    def make_mount_point(self, point: Path, source: Path) -> None:
        point.symlink_to(source)

    def can_follow(self, link: Path, leads_to: Path, base: Path | None) -> bool:
        return True


FileAccess = ContainerAccess | HostAccess
