"""A running Apptainer container."""

import os
import signal
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from validator.core.deadline import Deadline
from validator.core.errors import DeadlineError, UnavailableError
from validator.runtimes.apptainer.messages import engine_failure
from validator.runtimes.host import machine, procfs
from validator.runtimes.host.child import Child, start_child
from validator.runtimes.interface import Exit, Instance, Launch
from validator.runtimes.output import STDERR, Log, Output

_RELAY = (sys.executable, "-I", "-S", str(Path(__file__).with_name("relay.py")))
_KILLED = 137
_OPENING_BYTES = 1 << 14


class StderrRecorder:
    """Passes output on, and keeps the beginning of stderr, where the engine says why it could not start."""

    def __init__(self, output: Output | None) -> None:
        self.log = Log()
        self.opening = bytearray()
        self._output = output or self.log

    def feed(self, stream: int, data: bytes) -> None:
        if stream == STDERR:
            self.opening += data[: _OPENING_BYTES - len(self.opening)]
        self._output.feed(stream, data)


class ApptainerInstance(Instance):
    def __init__(
        self,
        child: Child,
        recorder: StderrRecorder,
        launch: Launch,
        engine: str,
        isolated: bool,
        deadline: Deadline,
    ) -> None:
        self._child = child
        self._recorder = recorder
        self._launch = launch
        self._engine = engine
        self._isolated = isolated
        self._deadline = deadline
        self._relays = ExitStack()
        self._relayed: dict[int, tuple[str, int]] = {}
        self._lock = threading.Lock()
        self._peak = 0

    def exit(self) -> Exit | None:
        """Raises what `start` would on other runtimes: this engine fails only after it has been started."""
        ended = self._child.exit()
        if ended is None:
            return None
        lines = self._recorder.opening.decode(errors="replace").split("\n")
        if failure := engine_failure(ended.code, lines, self._engine):
            raise failure
        return Exit(ended.code, ended.code == _KILLED and self._launch.resources.memory is not None)

    def new_lines(self) -> list[str]:
        return self._recorder.log.take()

    def address(self, port: int) -> tuple[str, int] | None:
        if not self._isolated:
            return machine.own_address(self._child.pids(), port) if procfs.listeners(port) else None
        with self._lock:
            if (
                port not in self._relayed
                and (pids := self._program_pids())
                and procfs.listeners(port, pids[0])
            ):
                self._start_relay(pids[0], port)
            return self._relayed.get(port)

    def command_lines(self) -> list[tuple[str, ...]]:
        return procfs.command_lines(self._program_pids())

    def peak_memory(self) -> int | None:
        self._peak = max(self._peak, procfs.peak_memory(self._program_pids()) or 0)
        return self._peak or None

    def can_be_entered(self) -> bool:
        """Whether a relay can get into the container's network."""
        with suppress(UnavailableError):
            for pid in self._program_pids()[:1]:
                self._start_relay(pid, 0)
        return 0 in self._relayed

    def close(self) -> None:
        """End the program first, so that the engine can remove its control group and mounts."""
        self._relays.close()
        if pids := procfs.nested(self._child.pids()):
            for pid in pids:
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            with suppress(DeadlineError):
                self._child.wait(Deadline(2))

    def _program_pids(self) -> list[int]:
        """Without the engine's own processes. Until it has started the program, its init has no children."""
        inside = procfs.nested(self._child.pids())
        return [pid for pid in inside if (found := procfs.status(pid)) and found.parent in inside]

    def _start_relay(self, pid: int, port: int) -> None:
        relay = self._relays.enter_context(start_child([*_RELAY, str(pid), str(port)]))
        while True:
            ended, lines = relay.exit(), relay.new_lines()
            if lines and lines[0].isdecimal():
                self._relayed[port] = (machine.LOOPBACK, int(lines[0]))
                return
            if ended or lines:
                break
            self._deadline.sleep(0.005)
        if procfs.status(pid):
            raise UnavailableError("Cannot enter the container's network", cause=" ".join(lines))
