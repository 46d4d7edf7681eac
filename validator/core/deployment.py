"""What is to be validated, and a change to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from validator.core.declared import Declared, Place
from validator.core.url import ModelUrl

if TYPE_CHECKING:
    from validator.core.gpus import GpuModel

UNLIMITED = -1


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
    swap: int | None = None  # bytes beyond `memory`, or UNLIMITED. None allows no swap, unlike `docker run`

    @property
    def memory_and_swap(self) -> int | None:
        """The value of `--memory-swap`."""
        if self.memory is None:
            return None
        return UNLIMITED if self.swap == UNLIMITED else self.memory + (self.swap or 0)


class Restricts(Enum):
    """What a Restriction sets. Each value is the option of `docker run` that does so."""

    READ_ONLY_ROOT = "--read-only"
    WORKDIR = "--workdir"
    CAP_DROP = "--cap-drop"
    CAP_ADD = "--cap-add"
    SECURITY_OPT = "--security-opt"
    PIDS_LIMIT = "--pids-limit"
    ULIMIT = "--ulimit"
    TMPFS = "--tmpfs"
    SHM_SIZE = "--shm-size"


@dataclass(frozen=True)
class Restriction:
    """One setting of a deployment file that restricts the container."""

    kind: Restricts
    value: str  # as `docker run` takes it, with the shared memory's size in bytes; empty for READ_ONLY_ROOT
    name: str  # the key as the user wrote it, such as `read_only` or `readOnlyRootFilesystem`
    place: Place | None = None

    def __str__(self) -> str:
        return f"{self.name}: {self.value or 'true'}"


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
    build_args: Mapping[str, str] = field(default_factory=dict, repr=False)
    build_target: str | None = None  # a stage of the Dockerfile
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
    restrictions: tuple[Restriction, ...] = ()
    config_texts: Mapping[str, str] = field(default_factory=dict, repr=False)  # as in Change
    cluster: Cluster = Cluster()
    deployment_files: tuple[Path, ...] = ()  # Compose files or manifests
    service: str | None = None
    declared: Declared | None = None
    secrets: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # by their origin: name and value
    notes: tuple[str, ...] = ()  # for the report, on how the files were read


@dataclass(frozen=True)
class Change:
    """A fix that can be tried: other flags, variables, limits or config files."""

    add_flags: tuple[str, ...] = ()
    drop_flags: tuple[str, ...] = ()  # whole arguments, as the user wrote them
    set_env: Mapping[str, str] = field(default_factory=dict)
    memory: int | None = None
    cpus: float | None = None
    # Flag -> the new content of its file, which may hold a secret.
    config_texts: Mapping[str, str] = field(default_factory=dict, metadata={"json": False})
    # Otherwise only a failure is worth another launch.
    try_for_warning: bool = field(default=False, metadata={"json": False})

    def apply(self, deployment: Deployment) -> Deployment:
        gone = {*self.drop_flags, *self.add_flags}
        kept = (flag for flag in deployment.flags if flag not in gone)
        old = deployment.resources
        return replace(
            deployment,
            flags=(*kept, *self.add_flags),
            env={**deployment.env, **self.set_env},
            resources=replace(old, memory=self.memory or old.memory, cpus=self.cpus or old.cpus),
            config_texts={**deployment.config_texts, **self.config_texts},
        )
