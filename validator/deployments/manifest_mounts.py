"""A container's volumes, so far as they can be had without a cluster."""

import math
from collections.abc import Mapping
from pathlib import PurePosixPath

from validator.core.declared import File, Volume
from validator.core.deployment import Restricts
from validator.deployments.manifest_env import Environment, amount
from validator.deployments.manifest_objects import Pod, name_of
from validator.deployments.mounts import Mounts, target_of
from validator.deployments.nodes import Node
from validator.deployments.workload import restriction
from validator.runtimes.kubernetes.spec import expand

_FETCHED = "/mnt/models"


class _UnreachableError(Exception):
    """Its message names what production has in the volume."""


def mounts_of(pod: Pod, container: Node, env: Environment) -> Mounts:
    mounts, targets = Mounts(), set()
    for mount in container.get("volumeMounts").items():
        target = target_of("/" + mount.required("mountPath").text(), mount)
        if target in targets:
            raise mount.error(f"is a second mount at {target}")
        targets.add(target)
        subpath = mount.get("subPath").text() or expand(mount.get("subPathExpr").text(), env.values)
        empty = _volume(pod, mount).get("emptyDir")
        if empty.get("medium").text() == "Memory" and not _writers(pod, container, name_of(mount)):
            size = f",size={math.ceil(amount(empty.get('sizeLimit')))}" if empty.get("sizeLimit") else ""
            mounts.restrictions.append(restriction(Restricts.TMPFS, empty, f"{target}:exec,mode=1777{size}"))
            continue
        try:
            files = _content(pod, container, mount)
        except _UnreachableError as error:
            is_one_file = subpath and PurePosixPath(target).suffix
            (mounts.leave_out if is_one_file else mounts.stand_in)(target, str(error))
        else:
            read_only = bool(files) or mount.get("readOnly").boolean()
            mounts.volumes.append(Volume(target, _below(files, PurePosixPath(subpath)), read_only))
    if pod.fetched_by and _FETCHED not in targets:
        mounts.stand_in(_FETCHED, f"the model that {pod.fetched_by} fetches")
    return mounts


def _volume(pod: Pod, mount: Node) -> Node:
    """A StatefulSet's claim template stands for a volume."""
    name = name_of(mount)
    for claim in pod.owner.get("spec", "volumeClaimTemplates").items():
        if claim.get("metadata", "name").text() == name:
            return claim.holding({"persistentVolumeClaim": {}})
    for volume in pod.spec.get("volumes").items():
        if name_of(volume) == name:
            return volume
    raise mount.error(f"names the volume {name}, which the Pod does not have")


def _below(files: Mapping[str, File], subpath: PurePosixPath) -> File | dict[str, File]:
    """For a `subPath` that the volume does not have, the kubelet mounts an empty folder."""
    if str(subpath) in files:
        return files[str(subpath)]
    paths = (path for path in map(PurePosixPath, files) if path.is_relative_to(subpath))
    return {str(path.relative_to(subpath)): files[str(path)] for path in paths}


def _content(pod: Pod, container: Node, mount: Node) -> dict[str, File]:
    name, volume = name_of(mount), _volume(pod, mount)
    kind = next((key for key, node in volume.entries().items() if key != "name" and node), "emptyDir")
    source = volume.get(kind)
    if kind == "emptyDir":
        if writers := _writers(pod, container, name):
            raise _UnreachableError(f"the files that container {writers[0]} puts in the volume {name}")
        return {}
    if kind in ("configMap", "secret"):
        return _files(pod, source, source, {})
    if kind == "projected":
        files: dict[str, File] = {}
        for part in source.get("sources").items():
            if not (inner := part.get("configMap") or part.get("secret")):
                raise _UnreachableError(f"the projected volume {name}")
            files = _files(pod, inner, source, files)
        return files
    if kind == "persistentVolumeClaim":
        raise _UnreachableError(f"the volume claim {source.get('claimName').text(name)}")
    # A hostPath too: it is a path of the node, and not of this machine.
    raise _UnreachableError(f"the {kind} volume {name}")


def _writers(pod: Pod, server: Node, volume: str) -> list[str]:
    return [
        name_of(other)
        for other in (*pod.init_containers, *pod.sidecars(server))
        for mount in other.get("volumeMounts").items()
        if name_of(mount) == volume and not mount.get("readOnly").boolean()
    ]


def _files(pod: Pod, source: Node, volume: Node, earlier: Mapping[str, File]) -> dict[str, File]:
    kind = "Secret" if source.name == "secret" else "ConfigMap"
    name = source.get("secretName").text() or name_of(source)
    data = pod.data(kind, name)
    if data is None:
        raise _UnreachableError(f"the {kind} {name}")
    default_mode = volume.get("defaultMode").integer(0o644)
    files = dict(earlier)
    if not source.get("items").items():
        for key, (content, node) in data.items():
            files[_file_path(key, node, files)] = _file(content, default_mode)
    for item in source.get("items").items():
        key = item.required("key").text()
        if key in data:
            path = _file_path(item.required("path").text(), item, files)
            files[path] = _file(data[key][0], item.get("mode").integer(default_mode))
        elif not source.get("optional").boolean():
            raise item.error(f"names the key {key}, which the {kind} {name} does not have")
    return files


def _file(content: bytes, mode: int) -> File:
    """Only whether it can be run is kept. Here the file's owner is not the one that it has in a Pod."""
    return File(content, 0o755 if mode & 0o111 else 0o644)


def _file_path(text: str, node: Node, others: Mapping[str, File]) -> str:
    path = PurePosixPath(text)
    if path.is_absolute() or ".." in path.parts or not path.name or "\0" in text:
        raise node.error("must be a path inside the volume, with no .. in it")
    if any(path in PurePosixPath(other).parents or PurePosixPath(other) in path.parents for other in others):
        raise node.error("makes one path both a file and a folder")
    return str(path)
