"""A running container."""

import re
import socket
import struct
import time
from concurrent.futures import wait
from contextlib import AbstractContextManager, closing, suppress
from functools import partial
from typing import Any

from docker.errors import APIError, NotFound

from validator.core.background import in_background
from validator.core.deadline import Deadline
from validator.core.errors import ServerLostError, UnavailableError
from validator.runtimes import cgroup
from validator.runtimes.docker.access import OVERRIDE, DaemonAccess, container_around
from validator.runtimes.docker.engine import DockerEngine
from validator.runtimes.docker.files import RunningFiles
from validator.runtimes.host import machine, procfs
from validator.runtimes.interface import (
    NOT_FOUND,
    Charge,
    Completed,
    Exit,
    ImageFiles,
    Instance,
    Launch,
    Meter,
    Surroundings,
    Threads,
    Usage,
)
from validator.runtimes.launches import KILLED
from validator.runtimes.output import STDERR, STDOUT, Capture, Log, Output
from validator.runtimes.shell_files import ShellFiles

_NO_PROGRAM = re.compile(r"OCI runtime.*(not found|no such file)|executable file.* not found", re.IGNORECASE)
_ASK_EVERY = 1.0  # seconds; an exit ends the stream, so asking is only a second line of defence
_FORWARDER_SECONDS = 10  # a rootless or desktop engine opens its ports a little after the start


class Attachment:
    """A container's output. Attached before the start, it misses nothing and needs no log driver."""

    def __init__(self, stream: Any, output: Output) -> None:
        self._stream = stream
        self._socket = getattr(stream, "_sock", stream)  # the SDK wraps plain sockets, but not TLS or SSH
        self._socket.settimeout(None)
        self.reader = in_background(lambda: self._read(output))

    def close(self) -> None:
        with suppress(OSError, AttributeError):
            self._socket.shutdown(socket.SHUT_RDWR)
        wait([self.reader], 1)
        getattr(self._stream, "_response", self._stream).close()

    def _read(self, output: Output) -> None:
        """Frames are a stream's number, a length, and that many bytes."""
        pending = bytearray()
        with suppress(OSError, ValueError):
            while data := self._socket.recv(1 << 16):
                pending += data
                while len(pending) >= 8:
                    stream, length = struct.unpack_from(">BxxxL", pending)
                    if len(pending) < 8 + length:
                        break
                    if length:
                        output.feed(STDOUT if stream == STDOUT else STDERR, bytes(pending[8 : 8 + length]))
                    del pending[: 8 + length]
        output.feed(STDOUT, b"")
        output.feed(STDERR, b"")


class ContainerInstance(Instance):
    def __init__(
        self, engine: DockerEngine, container: str, launch: Launch, access: DaemonAccess, deadline: Deadline
    ) -> None:
        self._engine = engine
        self._id = container
        self._launch = launch
        self._access = access
        self._deadline = deadline
        self._log = Log()
        self._attachment: Attachment | None = None
        self._details: dict[str, Any] = {}
        self._exit: Exit | None = None
        self._asked = self._started = 0.0
        self._peak = 0

    def attach(self, output: Output | None) -> None:
        """This and `start` raise the SDK's errors."""
        stream = self._engine.api.attach_socket(self._id, {"stdout": 1, "stderr": 1, "stream": 1})
        self._attachment = Attachment(stream, output or self._log)

    def start(self) -> None:
        self._engine.api.start(self._id)
        self._asked = self._started = time.monotonic()

    def close(self) -> None:
        if self._attachment:
            self._attachment.close()

    def exit(self) -> Exit | None:
        assert self._attachment
        reader = self._attachment.reader
        if self._exit or (not reader.done() and time.monotonic() - self._asked < _ASK_EVERY):
            return self._exit
        state = self._inspect()["State"]
        if state["Status"] in ("exited", "stopped", "dead"):
            wait([reader], 5)
            # Podman does not report the OOM killer, and under a limit little else sends SIGKILL.
            limited = self._engine.is_podman and self._launch.resources.memory is not None
            code = state["ExitCode"]
            self._exit = Exit(code, bool(state.get("OOMKilled")) or (limited and code == KILLED))
        return self._exit

    def new_lines(self) -> list[str]:
        return self._log.take()

    def address(self, port: int) -> tuple[str, int] | None:
        if port not in self._launch.ports or self._exit:
            return None
        found = self._published(self._details, port) or self._published(self._inspect(), port)
        if (
            found is None
            or not self._access.loopback_may_differ
            or procfs.listeners(found[1])
            or machine.accepts(found[1])
        ):
            return found
        if time.monotonic() - self._started < _FORWARDER_SECONDS or self.exit():
            return None
        raise UnavailableError(
            f"The server's port {found[1]} is published on the daemon's localhost, "
            "which cannot be reached from here.",
            f"Set {OVERRIDE} to an address of the daemon's machine that can be reached from here.",
        )

    def processes(self) -> dict[int, tuple[str, ...]]:
        if pids := self._visible_pids():
            return procfs.command_lines(pids)
        columns = "pid,args" if self._engine.is_podman else "-ww -o pid,args"
        listing = self._ask("list the container's processes", partial(self._engine.api.top, ps_args=columns))
        known = (*(self._launch.entrypoint or ()), *(self._launch.args or ()))
        return {int(row[0]): split_command(row[-1], known) for row in listing.get("Processes") or ()}

    def surroundings(self, pid: int) -> Surroundings:
        return procfs.surroundings(pid) if pid in self._visible_pids() else Surroundings()

    def threads(self, pid: int) -> Threads | None:
        return procfs.threads(pid) if pid in self._visible_pids() else None

    def files(self) -> AbstractContextManager[ImageFiles]:
        in_memory = ["/dev/shm", *((self._details or self._inspect())["HostConfig"].get("Tmpfs") or ())]
        shell = ShellFiles(self._printed_by, self._deadline)
        return closing(RunningFiles(self._engine, self._id, shell, in_memory, self._deadline))

    def charged_memory(self) -> Charge | None:
        pids = self._visible_pids()
        charge = cgroup.charge_of(pids, pids[0]) if pids else None
        if charge or self._exit:
            return charge
        memory = self._stats().get("memory_stats") or {}
        # Podman gives the limit as max_usage, and cgroup v2 gives none.
        highest = None if self._engine.is_podman else memory.get("max_usage")
        total = highest or memory.get("usage")
        return Charge(total, bool(highest), cgroup.page_cache(memory.get("stats") or {})) if total else None

    def meter(self) -> Meter:
        pids = self._visible_pids()
        return partial(cgroup.usage_of, pids) if pids else self._usage_by_engine

    def _usage_by_engine(self) -> Usage | None:
        stats = self._stats()
        memory, cpu = stats.get("memory_stats") or {}, stats.get("cpu_stats") or {}
        if not (used := cgroup.private_memory(memory.get("stats") or {}) or memory.get("usage")):
            return None
        throttled = cpu.get("throttling_data", {}).get("throttled_time")
        return Usage(cpu["cpu_usage"]["total_usage"] / 1e9, throttled and throttled / 1e9, used)

    def _stats(self) -> dict[str, Any]:
        # Without one_shot, Docker waits for a second sample in order to work out the CPU load.
        quick = True if tuple(map(int, self._engine.api.api_version.split("."))) >= (1, 41) else None
        return self._ask(
            "measure the container", partial(self._engine.api.stats, stream=False, one_shot=quick)
        )

    def peak_memory(self) -> int | None:
        self._peak = max(self._peak, procfs.peak_memory(self._visible_pids()) or 0)
        return self._peak or None

    def execute(self, command: tuple[str, ...], deadline: Deadline) -> Completed | None:
        capture = Capture()
        code = self._execute(command, capture, deadline)
        stdout, stderr = capture.text(STDOUT), capture.text(STDERR)
        if code and _NO_PROGRAM.search(stdout + stderr):  # each engine has a code of its own for it
            code = NOT_FOUND
        return Completed(Exit(code), stdout, stderr)

    def _printed_by(self, script: str, deadline: Deadline) -> bytes:
        """Nothing if the container has no shell, or has ended."""
        capture = Capture()
        with suppress(UnavailableError):
            if self._execute(("/bin/sh", "-c", f"({script}); exit 0"), capture, deadline) == 0:
                return capture.data(STDOUT)
        return b""

    def _execute(self, command: tuple[str, ...], capture: Capture, deadline: Deadline) -> int:
        api = self._engine.api

        def run() -> int:
            try:
                created = api.exec_create(self._id, list(command))
                with closing(Attachment(api.exec_start(created, socket=True), capture)) as attachment:
                    while not attachment.reader.done() or api.exec_inspect(created)["Running"]:
                        deadline.sleep(0.02)
                return int(api.exec_inspect(created)["ExitCode"])
            except APIError as error:
                if _NO_PROGRAM.search(str(error)):
                    return NOT_FOUND
                raise

        return self._engine.call("run a command in the container", run, deadline)

    def _inspect(self) -> dict[str, Any]:
        def request() -> dict[str, Any]:
            try:
                return dict(self._engine.api.inspect_container(self._id))
            except NotFound as error:
                raise ServerLostError(
                    "The server's container was removed during the run.",
                    "Run again, and make clean-up jobs skip containers named validate-serving-*.",
                    cause="Another program, such as `docker rm` or a clean-up job, removed it.",
                ) from error

        self._details = self._engine.call("inspect the container", request, self._deadline)
        self._asked = time.monotonic()
        return self._details

    def _ask(self, doing: str, request: Any) -> dict[str, Any]:
        """For questions that a container which has just stopped cannot answer."""

        def attempt() -> dict[str, Any]:
            with suppress(APIError, ValueError):
                return dict(request(self._id))
            return {}

        return self._engine.call(doing, attempt, self._deadline)

    def _published(self, details: dict[str, Any], port: int) -> tuple[str, int] | None:
        settings = details.get("NetworkSettings") or {}
        if self._access.network:
            address = (settings.get("Networks") or {}).get(self._access.network, {}).get("IPAddress")
            return (address, port) if address else None
        bindings = (settings.get("Ports") or {}).get(f"{port}/tcp") or ()
        # IPv4 and IPv6 may be given different numbers.
        ours = [found for found in bindings if (":" in found["HostIp"]) == (":" in self._access.host)]
        return (self._access.host, int(ours[0]["HostPort"])) if ours else None

    def _visible_pids(self) -> list[int]:
        """The container's processes, if they are in our /proc, where arguments keep their bounds."""
        pid = (self._details or self._inspect())["State"].get("Pid")
        if not pid or container_around(pid) != self._id:
            return []
        return procfs.process_tree(pid, among=cgroup.group_of(pid))


def split_command(line: str, known: tuple[str, ...]) -> tuple[str, ...]:
    """Undo the joining of arguments with spaces, keeping whole the `known` ones that hold a space."""
    spaced = sorted((word for word in known if " " in word), key=len, reverse=True)
    words, rest = [], f"{line.strip()} "
    while rest:
        word = next((word for word in spaced if rest.startswith(f"{word} ")), rest.partition(" ")[0])
        words.append(word)
        rest = rest[len(word) + 1 :]
    return tuple(words)
