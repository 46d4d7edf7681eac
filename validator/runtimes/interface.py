"""What every runtime offers: one image, and ways to run it and to read it."""

import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from validator.core.deadline import Deadline
from validator.core.deployment import Mount, Resources, Restriction, Restricts
from validator.core.progress import Progress

NOT_FOUND = 127


@dataclass(frozen=True)
class ImageInfo:
    """How an image starts, as its configuration (or the Pod template laid over it) says."""

    digest: str | None  # changes whenever the content does; None if nothing may be cached
    entrypoint: tuple[str, ...] = ()
    cmd: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    workdir: str = "/"
    user: str | None = None
    architecture: str | None = None  # OCI spelling: amd64, arm64
    host_architecture: str | None = None  # of the machine that will run it
    leaked_env: tuple[str, ...] = ()  # host variables that we keep out and a plain run would let in
    engine_notes: tuple[str, ...] = ()  # which engine and daemon were picked, and why
    notes: tuple[str, ...] = ()  # what else the report must say, such as that others can reach the ports
    resources: Resources = field(default_factory=Resources)  # what a Pod template sets by itself
    volumes: tuple[str, ...] = ()  # where a Pod template lays files over the image's
    secrets: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # that a cluster gives the Pod
    overridden: bool = False  # the deployment has put its own `entrypoint` or `cmd` here
    unapplied: Mapping[Restriction, str] = field(default_factory=dict)  # of the deployment's, and why

    @property
    def launch_entrypoint(self) -> tuple[str, ...] | None:
        """The `entrypoint` of a Launch that is to start as this says."""
        return self.entrypoint if self.overridden else None


@dataclass(frozen=True)
class Claim:
    """A volume that the cluster holds, seen at `target`."""

    name: str
    target: str
    subpath: str | None = None


@dataclass(frozen=True)
class Launch:
    """One run of the image. Mounts may nest; outer ones come first."""

    args: tuple[str, ...] | None = None  # None keeps the image's CMD, unless `entrypoint` is given
    entrypoint: tuple[str, ...] | None = None  # None keeps the image's
    env: Mapping[str, str] = field(default_factory=dict)
    mounts: tuple[Mount, ...] = ()
    claims: tuple[Claim, ...] = ()
    ports: tuple[int, ...] = ()  # TCP ports, as the program sees them, that we must be able to reach
    resources: Resources = field(default_factory=Resources)
    restrictions: tuple[Restriction, ...] = ()  # each runtime applies only those that it safely can
    env_by_name: tuple[str, ...] = ()  # for `command_line`: variables whose values are in the user's shell


@dataclass(frozen=True)
class Exit:
    code: int  # 128 + N for signal N
    out_of_memory: bool = False

    def __str__(self) -> str:
        if self == UNSEEN_EXIT:
            return "an unknown exit code (the container is still running)"
        number = self.code - 128
        named = f" ({signal.Signals(number).name})" if number in set(signal.Signals) else ""
        return f"exit code {self.code}{named}"


UNSEEN_EXIT = Exit(-1)
"""Of a process whose parent lives on, and keeps the exit code to itself."""


@dataclass(frozen=True)
class Charge:
    """What a control group is charged, in bytes. A memory limit applies to this."""

    total: int
    is_peak: bool  # otherwise it is the charge at this moment
    page_cache: int | None  # at this moment


@dataclass(frozen=True)
class Usage:
    """What a program has used so far."""

    cpu_seconds: float
    throttled_seconds: float | None  # for which a CPU limit has held it back
    memory: int  # bytes at this moment, without files that the kernel can drop


Meter = Callable[[], Usage | None]
"""Cheap enough to call several times a second, from any thread. Gives None once the program has ended."""


@dataclass(frozen=True)
class Completed:
    exit: Exit
    stdout: str
    stderr: str


@dataclass(frozen=True)
class FileInfo:
    path: str  # with every symbolic link resolved
    is_dir: bool
    size: int


@dataclass(frozen=True)
class Surroundings:
    """A process's working folder and variables. None where they cannot be read, as on a remote daemon."""

    workdir: str | None = None
    env: Mapping[str, str] | None = None


@dataclass(frozen=True)
class Threads:
    """Of one process."""

    count: int  # of those with the process's own name. gRPC names its threads, which come and go
    cores: int  # that it may run on


class Instance(ABC):
    """A started program. Methods raise UnavailableError if the engine goes away."""

    @abstractmethod
    def exit(self) -> Exit | None:
        """None while it runs. Cheap enough to poll. Once it is not None, the log is complete."""

    @abstractmethod
    def new_lines(self) -> list[str]:
        """Lines of stdout and stderr that arrived since the last call. Never blocks; memory is bounded."""

    @abstractmethod
    def address(self, port: int) -> tuple[str, int] | None:
        """Where this process can reach one of the launch's ports; None if it cannot yet.

        On a shared network it is None until this very program listens there, so that nobody else's
        server is taken for ours. Elsewhere an address does not mean that anything listens.
        """

    @abstractmethod
    def processes(self) -> dict[int, tuple[str, ...]]:
        """The id and the arguments of each process, parents first; empty where they cannot be read."""

    @abstractmethod
    def surroundings(self, pid: int) -> Surroundings: ...

    @abstractmethod
    def files(self) -> "AbstractContextManager[ImageFiles]":
        """The files as the running program has them, with what it has written. Needs no shell on Docker."""

    @abstractmethod
    def peak_memory(self) -> int | None:
        """The sum of the processes' largest resident sizes so far, in bytes."""

    @abstractmethod
    def meter(self) -> Meter:
        """For the processes that run now."""

    def threads(self, pid: int) -> Threads | None:
        """None where they cannot be read, as on a remote daemon."""
        return None

    def charged_memory(self) -> Charge | None:
        """None unless the program has a control group of its own that we can read."""
        return None

    def execute(self, command: tuple[str, ...], deadline: Deadline) -> Completed | None:
        """Run a command beside the program, in its container and its own network. None if it has none.

        A program that is not there gives exit code 127, as in a shell.
        """
        return None


class ImageFiles(ABC):
    """The image's own files, read with no help from programs inside it. Links are followed."""

    @abstractmethod
    def stat(self, path: str) -> FileInfo | None:
        """None if there is no such file."""

    @abstractmethod
    def read(self, path: str) -> Iterator[bytes]:
        """A file's content in large chunks. The caller may stop early."""

    @abstractmethod
    def names(self, path: str) -> list[str]:
        """The entries of a folder. May be incomplete where listing means streaming a large tree."""

    @abstractmethod
    def copy(self, path: str, destination: Path) -> None:
        """Copy a folder out as `destination`, writing nothing outside it."""


class Runtime(ABC):
    """An engine bound to one image. Several launches may run at once, from several threads.

    Methods raise UsageError for a setting that this runtime cannot honour, UnavailableError when the
    engine cannot do its part, and BrokenError when the image or the settings can never start.
    """

    name: str
    image: str | None
    shares_network: bool  # the program's ports are this machine's, so the caller must pick free ones
    shares_files: bool  # the program sees this machine's files, and cannot have mounts
    can_restrict: frozenset[Restricts] = frozenset()

    @abstractmethod
    def prepare(self, pull: str, progress: Progress, deadline: Deadline) -> ImageInfo:
        """Reach the engine, remove what dead runs left, and get the image. Called once, first."""

    @abstractmethod
    def start(self, launch: Launch, deadline: Deadline) -> AbstractContextManager[Instance]:
        """Start the program. It is gone when the block ends, however that happens."""

    @abstractmethod
    def run_once(self, launch: Launch, deadline: Deadline) -> Completed:
        """Run the program to its end."""

    @abstractmethod
    def files(self, deadline: Deadline) -> AbstractContextManager[ImageFiles]: ...

    @abstractmethod
    def command_line(self, launch: Launch) -> str:
        """What a person would type for this launch, quoted for the shell."""

    def close(self) -> None:  # noqa: B027
        """Release whatever `prepare` took."""
