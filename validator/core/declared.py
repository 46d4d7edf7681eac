"""What a Compose file or a Kubernetes manifest declares, beyond the settings that options can give."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path


@dataclass(frozen=True)
class Place:
    file: Path
    line: int

    def __str__(self) -> str:
        return f"line {self.line} of {self.file}"


@dataclass(frozen=True)
class Key:
    """A key of the file. One that the file lacks has the place of the mapping that would hold it."""

    name: str
    place: Place


class PortKind(Enum):
    PUBLISHED = "published port"
    CONTAINER = "container port"
    SERVICE = "Service target port"


@dataclass(frozen=True)
class Port:
    """A TCP port of the container on which the file expects something to listen."""

    port: int | str  # text is a name that no port of the Pod has
    kind: PortKind
    place: Place
    unused: bool = False  # the file has Services for this Pod, and none of them sends traffic here


@dataclass(frozen=True)
class HttpGet:
    port: int | str  # as in Port
    path: str = "/"
    https: bool = False
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class TcpConnect:
    port: int | str


@dataclass(frozen=True)
class GrpcHealth:
    port: int
    service: str = ""


@dataclass(frozen=True)
class Exec:
    command: tuple[str, ...]


Action = HttpGet | TcpConnect | GrpcHealth | Exec


class Role(Enum):
    """What a health probe is for. Each value is its key in the file."""

    READINESS = "readinessProbe"
    LIVENESS = "livenessProbe"
    STARTUP = "startupProbe"
    HEALTHCHECK = "healthcheck"


@dataclass(frozen=True)
class HealthProbe:
    role: Role
    action: Action
    place: Place
    delay: float = 0  # seconds in which no failure counts
    period: float = 10
    failures: int = 3  # in a row, after which it gives up
    held_back: bool = False  # until a startup probe has succeeded


@dataclass(frozen=True)
class StrayService:
    """A Service that is meant for the Pod, and does not select it."""

    name: str
    place: Place
    selector: Mapping[str, str]
    labels: Mapping[str, str]  # the Pod's


@dataclass(frozen=True)
class Scrape:
    """The page that the `prometheus.io` annotations name."""

    port: int | None
    path: str
    place: Place


@dataclass(frozen=True)
class RemovedApi:
    kind: str
    version: str
    place: Place
    release: str  # of Kubernetes, that removed it
    successor: str


@dataclass(frozen=True)
class File:
    content: bytes = field(repr=False)
    mode: int = 0o644


@dataclass(frozen=True)
class Volume:
    """A mount that has no source on this machine, and is made for the run."""

    target: str
    content: File | Mapping[str, File] = field(default_factory=dict)  # one file, or a folder's by path
    read_only: bool = True


@dataclass(frozen=True)
class Declared:
    name: str  # such as `service ranker` or `container server of Deployment ranker`
    place: Place
    flags: Key  # that holds the server's flags
    env: Key
    replaces_cmd: bool = False  # so the image's CMD is not run, whatever it is
    image_cmd: tuple[str, ...] = ()  # if it is run; known once the image is at hand
    flag_values: frozenset[str] = frozenset()
    has_script: bool = False  # its command holds a script that starts the server, and can take a flag
    wants_gpu: bool = False
    non_root: Place | None = None  # of a runAsNonRoot that leaves the user to the image
    ports: tuple[Port, ...] = ()
    health_probes: tuple[HealthProbe, ...] = ()
    stray_services: tuple[StrayService, ...] = ()
    scrapes: tuple[Scrape, ...] = ()
    removed_apis: tuple[RemovedApi, ...] = ()
    memory_request: int = 0  # bytes
    volumes: tuple[Volume, ...] = ()
    unreachable: Mapping[str, str] = field(default_factory=dict)  # mount target -> what production has there
    unknown_env: tuple[str, ...] = ()  # variables that production sets and we cannot; `*` stands for any
    made_read_only: tuple[str, ...] = ()  # mount targets that are writable in production
    sidecars: tuple[str, ...] = ()  # containers that share the server's ports, and are not started
    unapplied: tuple[Key, ...] = ()  # settings that may matter, and that this run does not have
    notes: tuple[str, ...] = ()  # whole sentences, for the report

    def missing_here(self, text: str) -> str | None:
        """A sentence on what a command, or its output, needs that only production has."""

        def names(word: str) -> bool:
            return bool(re.search(rf"(?<![\w/]){re.escape(word)}\b", text))

        if target := next(filter(names, self.unreachable), None):
            return f"It uses {target}, where production has {self.unreachable[target]}."
        if name := next((name for name in self.unknown_env if name != "*" and names(name)), None):
            return f"It uses {name}, which has no value here."
        if "Read-only file system" in text and (target := next(filter(names, self.made_read_only), None)):
            return f"It writes to {target}, which is read-only here because it is not marked rw."
        return None
