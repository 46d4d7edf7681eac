"""A program that runs in a Pod."""

import re
import threading
import time
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from functools import partial

from validator.core.deadline import Deadline
from validator.core.errors import BrokenError, DeadlineError, UnavailableError
from validator.runtimes import cgroup
from validator.runtimes.host.procfs import threads_in
from validator.runtimes.interface import (
    NOT_FOUND,
    Charge,
    Completed,
    Exit,
    ImageFiles,
    Instance,
    Meter,
    Surroundings,
    Threads,
    Usage,
)
from validator.runtimes.kubernetes import status
from validator.runtimes.kubernetes.files import PodFiles
from validator.runtimes.kubernetes.pod import Pod
from validator.runtimes.kubernetes.shell import Process, Shell, run_program
from validator.runtimes.kubernetes.stream import KubectlStream
from validator.runtimes.kubernetes.tunnel import Tunnel
from validator.runtimes.output import STDOUT, Log

_QUESTION_SECONDS = 15  # seconds
_STATUS_LAG = 5.0  # seconds by which the Pod's status may trail the program's end


class PodLog:
    """A container's log, with each byte once however often the stream has to be opened."""

    def __init__(self, pod: Pod, container: str) -> None:
        self.lines = Log()
        self._seen = self._position = 0
        self.stream = KubectlStream(
            pod.kubectl, ("logs", pod.name, f"--container={container}", "--follow"), self._take
        )

    def ensure_running(self) -> None:
        self.stream.ensure_running(before=self._rewind)

    def complete(self, deadline: Deadline) -> None:
        """Read to the end the log of a container that has ended."""
        self.ensure_running()  # a stream that has already ended may have been cut
        while (code := self.stream.exit_code()) != 0:
            if code is not None:
                self.ensure_running()
            deadline.sleep(0.02)
        self.lines.feed(STDOUT, b"")

    def _rewind(self) -> None:
        self._position = 0

    def _take(self, data: bytes) -> None:
        fresh = data[max(0, self._seen - self._position) :]
        self._position += len(data)
        if fresh:
            self._seen = self._position
            self.lines.feed(STDOUT, fresh)


class PodInstance(Instance):
    def __init__(
        self, stack: ExitStack, pod: Pod, container: str, ports: tuple[int, ...], deadline: Deadline
    ) -> None:
        """Whatever it starts is put on `stack`."""
        self._pod, self._container, self._deadline = pod, container, deadline
        self._lock = threading.Lock()
        self._exit: Exit | None = None
        self._peak = 0
        self._listening: set[int] = set()
        self._shell = stack.enter_context(closing(Shell(pod, container)))
        self._log = PodLog(pod, container)
        stack.callback(self._log.stream.close)
        self._log.ensure_running()
        self._tunnels = {
            port: stack.enter_context(closing(Tunnel(pod, port, partial(self._listens, port))))
            for port in ports
        }

    def exit(self) -> Exit | None:
        with self._lock:
            if self._exit is None and (ended := self._ending()):
                self._log.complete(self._deadline)
                self._exit = ended
            return self._exit

    def new_lines(self) -> list[str]:
        return self._log.lines.take()

    def address(self, port: int) -> tuple[str, int] | None:
        return self._tunnels[port].address if port in self._tunnels else None

    def processes(self) -> dict[int, tuple[str, ...]]:
        return {process.pid: process.argv for process in self._processes()}

    def surroundings(self, pid: int) -> Surroundings:
        with suppress(UnavailableError):  # it has just ended
            workdir = self._shell.ask(f"readlink /proc/{pid}/cwd", self._deadline).removesuffix(b"\n")
            env = self._shell.environment(pid, self._deadline)
            return Surroundings(workdir.decode(errors="surrogateescape") or None, env or None)
        return Surroundings()

    def threads(self, pid: int) -> Threads | None:
        with suppress(UnavailableError):  # it has just ended
            printed = self._shell.ask(f"cat /proc/{pid}/status /proc/{pid}/task/*/comm", self._deadline)
            return threads_in(printed.decode(errors="replace"))
        return None

    def files(self) -> AbstractContextManager[ImageFiles]:
        return closing(PodFiles(self._pod, self._container, self._deadline))

    def peak_memory(self) -> int | None:
        self._peak = max(self._peak, sum(process.peak_memory for process in self._processes()))
        return self._peak or None

    def execute(self, command: tuple[str, ...], deadline: Deadline) -> Completed | None:
        try:
            return run_program(self._pod, self._container, command, {}, deadline)
        except BrokenError as error:
            return Completed(Exit(NOT_FOUND), "", error.cause or "")

    def charged_memory(self) -> Charge | None:
        if self._exit is None:
            with suppress(UnavailableError, DeadlineError):  # it has just ended
                return self._shell.charge(Deadline(_QUESTION_SECONDS, self._deadline.cancelled))
        return None

    def meter(self) -> Meter:
        def usage() -> Usage | None:
            with suppress(UnavailableError, DeadlineError):  # it has just ended
                deadline = Deadline(_QUESTION_SECONDS, self._deadline.cancelled)
                return cgroup.usage_in(
                    self._shell.ask(cgroup.USAGE_SCRIPT, deadline).decode(errors="replace")
                )
            return None

        return usage if self.charged_memory() else lambda: None  # without that, the group is not its own

    def _ending(self) -> Exit | None:
        ended = status.exit_of(self._pod.current(), self._container)
        failure = next((tunnel.failure for tunnel in self._tunnels.values() if tunnel.failure), None)
        if ended or not (failure or self._seems_over()):
            return ended
        # Either the program has ended and the status will say so, or a connection was cut.
        limit = time.monotonic() + _STATUS_LAG
        while time.monotonic() < limit:
            if ended := status.exit_of(self._pod.current(), self._container):
                return ended
            self._deadline.sleep(0.02)
        if failure:
            raise failure
        self._log.ensure_running()
        return None

    def _seems_over(self) -> bool:
        """Signs that come sooner than the Pod's status, lest a crash be taken for a lost connection."""
        if self._log.stream.exit_code() is not None:
            return True
        if any(time.monotonic() - tunnel.last_hang_up < _STATUS_LAG for tunnel in self._tunnels.values()):
            try:
                self._shell.ask(":", self._deadline)
            except UnavailableError:
                return True
        return False

    def _processes(self) -> list[Process]:
        if self._exit is None:
            with suppress(UnavailableError, DeadlineError):  # it has just ended
                return self._shell.processes(Deadline(_QUESTION_SECONDS, self._deadline.cancelled))
        return []

    def _listens(self, port: int) -> bool:
        """False only if it is known not to. This spares a new `kubectl` for each early connection."""
        if self._exit is not None:
            return False
        if port not in self._listening:
            with suppress(UnavailableError, DeadlineError):
                sockets = self._shell.ask("cat /proc/net/tcp /proc/net/tcp6", Deadline(_QUESTION_SECONDS))
                if sockets and not re.search(rb":%04X \w+:0000 0A " % port, sockets):
                    return False
            self._listening.add(port)
        return True
