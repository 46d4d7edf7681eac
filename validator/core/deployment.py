"""What is to be validated, and a change to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from validator.core.declared import Declared
from validator.core.url import ModelUrl

if TYPE_CHECKING:
    from validator.core.gpus import GpuModel


@dataclass(frozen=True)
class Mount:
    """A file or folder of this machine, seen at `target` in place of whatever the image has there."""

    source: Path
    target: str
    read_only: bool = True


@dataclass(frozen=True)
class Resources:
    """Limits and identity, with the meanings of `docker run`. None leaves the engine's default."""

    gpus: str | None = None
    memory: int | None = None  # bytes
    cpus: float | None = None
    user: str | None = None


@dataclass(frozen=True)
class ManifestPod:
    """The Pod of a team's manifest."""

    path: Path
    pod: Mapping[str, Any] = field(repr=False)  # its `metadata` and `spec`, as JSON
    container: str  # the name of the one that serves
    claims: tuple[str, ...] = ()  # the names of a StatefulSet's volume claim templates


@dataclass(frozen=True)
class Cluster:
    """Where and how Pods are made."""

    namespace: str | None = None
    context: str | None = None
    model_claim: str | None = None  # CLAIM[:SUBPATH] of a volume claim that holds the model's base folder
    pod: ManifestPod | None = None  # once a manifest has been read


@dataclass(frozen=True)
class Deployment:
    """A model, the server that is to run it, and that server's settings.

    `deployment_files` and `env_files` are read first of all, into the other fields.
    """

    model: Path | None = None
    image: str | None = None
    definition: Path | None = None
    build_context: Path | None = None  # if it is not the definition's folder
    server_binary: Path | None = None
    url: ModelUrl | None = None  # of a server that is already running
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    ca_file: Path | None = None
    runtime: str = "auto"
    pull: str = "missing"
    platform: str = "auto"
    gpu_model: "GpuModel | None" = None
    entrypoint: tuple[str, ...] | None = None  # None keeps the image's
    flags: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    env_files: tuple[Path, ...] = ()
    mounts: tuple[Mount, ...] = ()
    resources: Resources = Resources()
    cluster: Cluster = Cluster()
    deployment_files: tuple[Path, ...] = ()  # Compose files or manifests
    service: str | None = None
    declared: Declared | None = None
    secrets: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # by their origin: name and value
    notes: tuple[str, ...] = ()  # for the report, on how the files were read


@dataclass(frozen=True)
class Change:
    """A fix that can be tried: other flags or another environment."""

    add_flags: tuple[str, ...] = ()
    drop_flags: tuple[str, ...] = ()  # whole arguments, as the user wrote them
    set_env: Mapping[str, str] = field(default_factory=dict)

    def apply(self, deployment: Deployment) -> Deployment:
        gone = {*self.drop_flags, *self.add_flags}
        kept = (flag for flag in deployment.flags if flag not in gone)
        return replace(deployment, flags=(*kept, *self.add_flags), env={**deployment.env, **self.set_env})
