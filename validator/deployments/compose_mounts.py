"""A service's `volumes`, `configs` and `secrets`."""

import os
import posixpath
from collections.abc import Callable, Collection
from pathlib import Path

from validator.core.declared import File, Volume
from validator.core.deployment import Mount, Restricts
from validator.deployments.mounts import Mounts, target_of
from validator.deployments.nodes import Node
from validator.deployments.workload import restriction


def mounts_of(
    service: Node, project: Node, variable: Callable[[str], str | None], writable: Collection[str]
) -> Mounts:
    mounts = Mounts()
    for entry in service.get("volumes").items():
        _add_volume(mounts, entry, service, project, writable)
    for section in ("configs", "secrets"):
        for entry in service.get(section).items():
            _add_file(mounts, entry, project.get(section), variable)
    return mounts


def _add_volume(mounts: Mounts, entry: Node, service: Node, project: Node, writable: Collection[str]) -> None:
    kind, source = entry.get("type").text(), entry.get("source").text()
    target, read_only = target_of(entry.get("target").text(), entry), entry.get("read_only").boolean()
    driver = project.get("volumes", source, "driver_opts")
    if kind == "volume" and "bind" in driver.get("o").text().split(","):
        kind, source = "bind", f"{driver.get('device').text()}/{entry.get('volume', 'subpath').text()}"
    if kind == "bind":
        _bind(mounts, Path(source), target, read_only if read_only or target in writable else None)
    elif kind == "tmpfs":
        size, mode = (entry.get("tmpfs", key).integer() for key in ("size", "mode"))
        options = {f"size={size}": size, f"mode={mode:o}": mode, "ro": read_only}
        value = f"{target}:{','.join(filter(options.get, options))}".removesuffix(":")
        mounts.restrictions.append(restriction(Restricts.TMPFS, service.get("volumes"), value))
    elif kind != "volume":
        mounts.stand_in(target, f"a mount of type {kind}")
    elif service.get("read_only").boolean() and not read_only:  # so the image's folder cannot be written
        mounts.stand_in(target, f"the volume {source or target}")
    elif source:  # Docker fills a new volume from the image, so the image's files stay in view
        mounts.leave_out(target, f"the volume {source}")


def _add_file(mounts: Mounts, entry: Node, section: Node, variable: Callable[[str], str | None]) -> None:
    name, is_secret = entry.get("source").text(), section.name == "secrets"
    folder = "/run/secrets" if is_secret else "/"
    target = target_of(posixpath.join(folder, entry.get("target").text(name)), entry)
    content = section.get(name, "content").value
    if from_variable := section.get(name, "environment").text():
        content = variable(from_variable)
    if file := section.get(name, "file").text():
        _bind(mounts, Path(file), target, read_only=True)
    elif isinstance(content, str):
        mode = 0o755 if entry.get("mode").integer() & 0o111 else 0o644
        mounts.volumes.append(Volume(target, File(content.encode(), mode)))
    else:
        mounts.leave_out(target, f"the {section.name.removesuffix('s')} {name}")
    if is_secret:
        mounts.secrets.targets.append(target)


def _bind(mounts: Mounts, source: Path, target: str, read_only: bool | None) -> None:
    """`read_only` is None if the file does not say."""
    if not os.path.exists(source):  # noqa: PTH110 - Path's raises on a name that is too long
        missing = mounts.leave_out if source.suffix else mounts.stand_in
        missing(target, f"the missing path {source}")
    elif not (source.is_dir() or source.is_file()):
        mounts.leave_out(target, f"the socket or device {source}")
    else:
        mounts.binds.append(Mount(source, target, read_only=read_only is not False))
        if read_only is None:
            mounts.made_read_only.append(target)
            mounts.notes.append(f"{target} is mounted read-only, because it is not marked rw.")
