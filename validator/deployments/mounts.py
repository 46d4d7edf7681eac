"""A container's mounts, sorted by what can be done with each on this machine."""

import posixpath
from dataclasses import dataclass, field

from validator.core.declared import Volume
from validator.core.deployment import Mount, Restriction
from validator.deployments.nodes import Node
from validator.deployments.secrets import SecretSources


@dataclass
class Mounts:
    binds: list[Mount] = field(default_factory=list)
    volumes: list[Volume] = field(default_factory=list)
    unreachable: dict[str, str] = field(default_factory=dict)
    made_read_only: list[str] = field(default_factory=list)
    restrictions: list[Restriction] = field(default_factory=list)
    secrets: SecretSources = field(default_factory=SecretSources)
    notes: list[str] = field(default_factory=list)

    def stand_in(self, target: str, what: str) -> None:
        """An empty folder hides the image's files, as the real volume would."""
        self.volumes.append(Volume(target, read_only=False))
        self.unreachable[target] = what
        self.notes.append(f"An empty folder is mounted at {target} in place of {what}.")

    def leave_out(self, target: str, what: str) -> None:
        self.unreachable[target] = what
        self.notes.append(f"Nothing is mounted at {target} in place of {what}.")


def target_of(text: str, node: Node) -> str:
    target = posixpath.normpath("/" + text.lstrip("/"))
    if not text.startswith("/") or target == "/" or "\0" in text:
        raise node.error("must be mounted at an absolute path other than /")
    return target
