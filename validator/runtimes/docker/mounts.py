"""Getting this machine's files into a container: bound where the daemon sees them, and otherwise copied."""

import posixpath
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any

from validator.core.deadline import Deadline
from validator.core.deployment import Mount, Restriction, Restricts
from validator.core.errors import UnavailableError
from validator.runtimes.archive import END, header, pack
from validator.runtimes.docker.engine import DockerEngine
from validator.runtimes.docker.files import can_show_files, path_stat
from validator.runtimes.launches import missing_mount_points
from validator.runtimes.restrictions import tmpfs


def can_bind(engine: DockerEngine, mounts: list[Mount]) -> bool:
    """Whether even a daemon on this machine could bind these without changing the user's files."""
    if any(missing_mount_points(mount, mounts) for mount in mounts):
        return False
    if engine.is_podman and any(sign in f"{m.source}{m.target}" for m in mounts for sign in ',"\n'):
        return False  # its API joins the fields with commas, unquoted
    return not _selinux_enforces()  # files would have to be relabelled


def bound(mounts: list[Mount]) -> dict[str, Any]:
    """The part of HostConfig that binds them."""
    binds = [
        {"Type": "bind", "Source": str(mount.source), "Target": mount.target, "ReadOnly": mount.read_only}
        for mount in mounts
    ]
    return {"Mounts": binds}


def to_be_copied(engine: DockerEngine, mounts: list[Mount]) -> dict[str, Any]:
    """An empty volume for each folder, to hide what the image has there. They go with the container."""
    folders = [mount for mount in mounts if mount.source.is_dir()]
    empty = {m.target: "notmpcopyup" for m in folders if _stays_empty_on_podman(engine, m, mounts)}
    volumes = [
        {"Type": "volume", "Target": mount.target, "VolumeOptions": {"NoCopy": True}}
        for mount in folders
        if mount.target not in empty
    ]
    return {"Mounts": volumes, "Tmpfs": empty}


def without_copy_up(host: dict[str, Any], holder: dict[str, Any]) -> dict[str, Any]:
    """A HostConfig that mounts the volumes of the container `holder` in place of new ones.

    Podman 5 fills a volume from the image before it takes our files, unless it is named with `nocopy`.
    """
    targets = {mount["Target"] for mount in host["Mounts"]}
    volumes = [mount for mount in holder["Mounts"] if mount["Destination"] in targets]
    return host | {"Mounts": [], "Binds": [f"{one['Name']}:{one['Destination']}:nocopy" for one in volumes]}


def shows_our_files(engine: DockerEngine, container: str, mount: Mount, deadline: Deadline) -> bool:
    """The daemon's machine may have other files at the same path; they will differ in their time."""
    theirs = path_stat(engine, container, mount.target, deadline)
    if theirs is None and not can_show_files(engine, container, deadline):
        return True  # it has at least found every source, or it would have refused the container
    if theirs is None:
        return engine.is_podman and not mount.source.is_dir()  # it cannot look at a mounted file
    return abs(_seconds(theirs["mtime"]) - mount.source.stat().st_mtime) < 1e-5


def copy_in(
    engine: DockerEngine,
    container: str,
    mounts: list[Mount],
    restrictions: Iterable[Restriction],
    deadline: Deadline,
) -> None:
    read_only = next((one for one in restrictions if one.kind is Restricts.READ_ONLY_ROOT), None)
    for mount in mounts:
        _require_a_place(mount, mounts, restrictions)
        if _stays_empty_on_podman(engine, mount, mounts):
            continue
        if not engine.is_podman and not read_only:  # Docker refuses a link that leaves the given folder
            folder, name = "/", mount.target.lstrip("/")
        elif mount.source.is_dir():  # only its own volume can be written to
            folder, name = mount.target, "."
        else:
            folder, name = _existing_folder(engine, container, mount.target, deadline)
        pieces = _until(deadline, pack(mount.source, name, _inside(mount, mounts)))
        request = partial(engine.api.put_archive, container, folder, pieces)
        engine.call(f"copy {mount.source} in", request, deadline)


def restore_owners(engine: DockerEngine, container: str, mounts: list[Mount], deadline: Deadline) -> None:
    """When it is attached to, Podman gives each volume to the container's user, who could then read it."""
    for mount in mounts:
        if engine.is_podman and mount.source.is_dir() and not _stays_empty_on_podman(engine, mount, mounts):
            request = partial(
                engine.api.put_archive, container, mount.target, header(mount.source, ".") + END
            )
            engine.call("set a mount's owner", request, deadline)


def _require_a_place(mount: Mount, mounts: list[Mount], restrictions: Iterable[Restriction]) -> None:
    """A file outside every volume is copied to the root file system, which must take it and show it."""
    if mount.source.is_dir() or any(mount.target.startswith(f"{outer.target}/") for outer in mounts):
        return
    for one in restrictions:
        hides = one.kind is Restricts.TMPFS and PurePosixPath(mount.target).is_relative_to(
            tmpfs(one.value)[0]
        )
        if hides or one.kind is Restricts.READ_ONLY_ROOT:
            raise UnavailableError(
                f"`{one}` cannot be applied here",
                "Mount the folder that holds the file, or use a daemon on this machine.",
                cause=f"the file {mount.target} cannot be bound, and would have to be copied in.",
            )


def _until(deadline: Deadline, pieces: Iterator[bytes]) -> Iterator[bytes]:
    """A whole archive, unless the deadline comes first."""
    for piece in chain(pieces, [END]):
        deadline.remaining()
        yield piece


def _inside(outer: Mount, mounts: list[Mount]) -> dict[str, Path]:
    """The sources of the mounts below `outer`, by their path from it."""
    below = (mount for mount in mounts if mount.target.startswith(f"{outer.target}/"))
    return {posixpath.relpath(mount.target, outer.target): mount.source for mount in below}


def _stays_empty_on_podman(engine: DockerEngine, mount: Mount, mounts: list[Mount]) -> bool:
    """Podman ignores NoCopy, and fills a volume that is empty at the start with what the image has there."""
    if not engine.is_podman or _inside(mount, mounts):
        return False
    try:
        return not any(mount.source.iterdir())
    except OSError:
        return False


def _existing_folder(engine: DockerEngine, container: str, path: str, deadline: Deadline) -> tuple[str, str]:
    """The nearest folder above `path` that the container has, and the rest of the path."""
    folder = posixpath.dirname(path)
    while folder != "/" and path_stat(engine, container, folder, deadline) is None:
        folder = posixpath.dirname(folder)
    return folder, posixpath.relpath(path, folder)


def _seconds(stamp: str) -> float:
    """RFC 3339 with nanoseconds, which Python 3.10 cannot parse."""
    zone = stamp[19:].lstrip(".0123456789")
    fraction = stamp[19:].removesuffix(zone)
    return datetime.strptime(stamp[:19] + zone, "%Y-%m-%dT%H:%M:%S%z").timestamp() + float(f"0{fraction}")


def _selinux_enforces() -> bool:
    try:
        return Path("/sys/fs/selinux/enforce").read_text().strip() == "1"
    except OSError:
        return False
