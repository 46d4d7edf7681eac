"""A running Apptainer container."""

import os
import signal
import sys
import threading
from contextlib import ExitStack, suppress

from validator.core.deadline import Deadline
from validator.core.errors import DeadlineError, UnavailableError
from validator.runtimes import cgroup
from validator.runtimes.apptainer.messages import engine_failure
from validator.runtimes.host import machine, procfs, relay
from validator.runtimes.host.child import Child, start_child
from validator.runtimes.host.runtime import HostInstance
from validator.runtimes.interface import Charge, Exit, Launch
from validator.runtimes.launches import KILLED

_RELAY = (sys.executable, "-I", "-S", relay.__file__)


class ApptainerInstance(HostInstance):
    def __init__(self, child: Child, launch: Launch, engine: str, isolated: bool, deadline: Deadline) -> None:
        super().__init__(child, deadline)
        self._launch = launch
        self._engine = engine
        self._isolated = isolated
        self._relays = ExitStack()
        self._relayed: dict[int, tuple[str, int]] = {}
        self._lock = threading.Lock()

    def exit(self) -> Exit | None:
        """Raises what `start` would on other runtimes: this engine fails only after it has been started."""
        ended = self._child.exit()
        if ended is None:
            return None
        lines = self._child.first_errors.decode(errors="replace").split("\n")
        if failure := engine_failure(ended.code, lines, self._engine):
            raise failure
        return Exit(ended.code, ended.code == KILLED and self._launch.resources.memory is not None)

    def address(self, port: int) -> tuple[str, int] | None:
        if not self._isolated:
            return super().address(port)
        with self._lock:
            if port not in self._relayed:
                pids = self._program_pids()
                if pids and procfs.listeners(port, pids[0]):
                    self._start_relay(pids[0], port)
            return self._relayed.get(port)

    def charged_memory(self) -> Charge | None:
        """The engine makes a control group only when it is given a limit."""
        pids = self._program_pids()
        return cgroup.charge_of(self._child.pids(), pids[0]) if pids else None

    def can_be_entered(self) -> bool:
        """Whether a relay can get into the container's network."""
        with suppress(UnavailableError):
            if pids := self._program_pids():
                self._start_relay(pids[0], 0)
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
        child = self._relays.enter_context(start_child([*_RELAY, str(pid), str(port)]))
        said = next(child.lines(self._deadline), "")
        if said.isdecimal():
            self._relayed[port] = (machine.LOOPBACK, int(said))
        elif procfs.status(pid):
            raise UnavailableError("Cannot enter the container's network", cause=said)
