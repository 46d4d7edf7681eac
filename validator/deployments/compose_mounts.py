"""A service's `volumes`, `tmpfs`, `configs` and `secrets`."""

import os
import posixpath
from dataclasses import dataclass
from pathlib import Path

from validator.core.declared import File, Volume
from validator.core.deployment import Mount
from validator.deployments.compose_project import Merged, Project
from validator.deployments.mounts import Mounts, target_of
from validator.deployments.nodes import Node


@dataclass(frozen=True)
class _Entry:
    node: Node
    kind: str  # the long form's `type`
    source: str
    target: str
    read_only: bool | None = None  # None if the file does not say
    subpath: str = ""


def mounts_of(service: Merged, project: Project) -> Mounts:
    entries = [_tmpfs(item) for item in service.get("tmpfs").texts_or_items()]
    entries += [_short(item) if item.is_text else _long(item) for item in service.get("volumes").items()]
    entries += [_file(item, "configs", "/") for item in service.get("configs").items()]
    entries += [_file(item, "secrets", "/run/secrets") for item in service.get("secrets").items()]
    mounts = Mounts()
    for entry in {entry.target: entry for entry in entries}.values():
        if entry.kind == "bind":
            _bind(mounts, entry, _host_path(entry.source, entry.node))
        elif entry.kind == "tmpfs":
            mounts.volumes.append(Volume(entry.target, read_only=False))
        elif entry.kind == "volume":
            _volume(mounts, entry, project)
        elif entry.kind in ("configs", "secrets"):
            _config(mounts, entry, project)
        else:
            mounts.stand_in(entry.target, f"a mount of type {entry.kind}")
    return mounts


def _tmpfs(node: Node) -> _Entry:
    return _Entry(node, "tmpfs", "", target_of(node.text().partition(":")[0], node))


def _short(node: Node) -> _Entry:
    parts = node.text().split(":")
    if len(parts) > 3 or not all(parts):
        raise node.error("must be SOURCE:TARGET or SOURCE:TARGET:ro")
    if len(parts) == 1:
        return _Entry(node, "volume", "", target_of(parts[0], node))
    modes = [mode for mode in "".join(parts[2:]).split(",") if mode in ("ro", "rw")]
    kind = "bind" if parts[0].startswith((".", "/", "~")) else "volume"
    return _Entry(node, kind, parts[0], target_of(parts[1], node), modes[-1] == "ro" if modes else None)


def _long(node: Node) -> _Entry:
    kind = node.required("type").text()
    source = node.required("source") if kind == "bind" else node.get("source")
    read_only = node.get("read_only").boolean() if node.get("read_only") else None
    target = target_of(node.required("target").text(), node)
    return _Entry(node, kind, source.text(), target, read_only, node.get("volume", "subpath").text())


def _file(node: Node, section: str, folder: str) -> _Entry:
    name = (node if node.is_text else node.required("source")).text()
    target = name if node.is_text else node.get("target").text(name)
    return _Entry(node, section, name, target_of(posixpath.join(folder, target), node), read_only=True)


def _host_path(text: str, node: Node) -> Path:
    if not text or "\0" in text:
        raise node.error("has no source")
    return node.source.folder / os.path.expanduser(text)  # noqa: PTH111 - Path's raises on an unknown user


def _bind(mounts: Mounts, entry: _Entry, source: Path) -> None:
    if not os.path.exists(source):  # noqa: PTH110 - Path's raises on a name that is too long
        missing = mounts.leave_out if source.suffix else mounts.stand_in
        missing(entry.target, f"the missing path {source}")
    elif not (source.is_dir() or source.is_file()):
        mounts.leave_out(entry.target, f"the socket or device {source}")
    else:
        mounts.binds.append(Mount(source, entry.target, read_only=entry.read_only is not False))
        if entry.read_only is None:
            mounts.made_read_only.append(entry.target)
            mounts.notes.append(f"{entry.target} is mounted read-only, because it is not marked rw.")


def _volume(mounts: Mounts, entry: _Entry, project: Project) -> None:
    if not entry.source:
        mounts.notes.append(
            f"The image's own files are used in place of the anonymous volume at {entry.target}."
        )
        return
    options = _definition(entry, project, "volumes").get("driver_opts")
    if "bind" in options.get("o").text().split(",") and options.get("device"):
        _bind(mounts, entry, options.get("device").last.path() / entry.subpath)
    else:  # Docker fills a new volume from the image, so the image's files stay in view
        mounts.leave_out(entry.target, f"the volume {entry.source}")


def _config(mounts: Mounts, entry: _Entry, project: Project) -> None:
    definition = _definition(entry, project, entry.kind)
    if entry.kind == "secrets":
        mounts.secrets.targets.append(entry.target)
    if file := definition.get("file"):
        _bind(mounts, entry, _host_path(file.text(), file.last))
        return
    content = definition.get("content").text() if definition.get("content") else None
    if variable := definition.get("environment").text():
        content = project[entry.kind][entry.source].lookup(variable)
    if content is None:
        mounts.leave_out(entry.target, f"the {entry.kind.removesuffix('s')} {entry.source}")
        return
    if entry.kind == "secrets":
        mounts.secrets.values.append((entry.source, content))
    executable = entry.node.is_mapping and entry.node.get("mode").integer() & 0o111
    file_content = File(content.encode(errors="surrogateescape"), 0o755 if executable else 0o644)
    mounts.volumes.append(Volume(entry.target, file_content))


def _definition(entry: _Entry, project: Project, section: str) -> Merged:
    if entry.source not in project[section]:
        fix = f"For a folder, write ./{entry.source}." if section == "volumes" else None
        raise entry.node.error(f"names {entry.source}, which the top-level {section} does not define", fix)
    return project[section][entry.source].merged
