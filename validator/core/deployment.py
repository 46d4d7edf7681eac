"""What is to be validated, and a change to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path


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
class Cluster:
    """Where and how Pods are made."""

    namespace: str | None = None
    context: str | None = None
    pod_template: Path | None = None
    model_claim: str | None = None  # CLAIM[:SUBPATH] of a volume claim that holds the model's base folder


@dataclass(frozen=True)
class Deployment:
    """A model, the server that is to run it, and that server's settings."""

    model: Path | None = None
    image: str | None = None
    definition: Path | None = None
    server_binary: Path | None = None
    runtime: str = "auto"
    pull: str = "missing"
    platform: str = "auto"
    flags: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    mounts: tuple[Mount, ...] = ()
    resources: Resources = Resources()
    cluster: Cluster = Cluster()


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
