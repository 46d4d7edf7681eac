"""A program on this machine that ends, with all that it started, when we do."""

import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from validator.core.deadline import Deadline
from validator.runtimes import procfs
from validator.runtimes.interface import Completed, Exit
from validator.runtimes.lifeline import Lifeline
from validator.runtimes.output import STDERR, STDOUT, Capture, Log, Output
from validator.runtimes.task import Task

_KILL_GROUP = ("/bin/sh", "-c", '[ -z "$1" ] || kill -s KILL -- "-$1"', "sh")
_PATIENCE = 5.0  # seconds for killed processes to go


class Child:
    """A running program, leader of its own session. Made by `start_child`."""

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str] | None, cwd: Path | None, output: Output | None
    ) -> None:
        self._log = Log()
        self._lock = threading.Lock()
        self._ended = False
        self._lifeline = Lifeline(_KILL_GROUP)
        try:
            self._process = subprocess.Popen(
                argv,
                env=env,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except BaseException:
            self._lifeline.release()
            raise
        self.pid = self._process.pid
        self._lifeline.add_argument(str(self.pid))
        self._reader = threading.Thread(target=self._read, args=(output or self._log,), daemon=True)
        self._reader.start()

    def exit(self) -> Exit | None:
        """None while it runs. Once it is not None, the output is complete and its helpers are gone."""
        code = self._process.poll()
        if code is None:
            return None
        self.kill()
        return Exit(code if code >= 0 else 128 - code)

    def wait(self, deadline: Deadline) -> Exit:
        while (ended := self.exit()) is None:
            deadline.sleep(0.01)
        return ended

    def new_lines(self) -> list[str]:
        """Lines of stdout and stderr since the last call; none if the output was sent elsewhere."""
        return self._log.take()

    def pids(self) -> list[int]:
        return [] if self._ended else procfs.family(self.pid)

    def kill(self) -> None:
        """End the program and whatever it started, and wait until they have gone."""
        with self._lock:
            if self._ended:
                return
            pids = self.pids()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            for pid in pids:  # some may have left the group
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
            self._await_end(pids)
            self._lifeline.release()
            self._ended = True

    def _await_end(self, pids: list[int]) -> None:
        end = time.monotonic() + _PATIENCE
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_PATIENCE)
        while any(map(procfs.status, pids)) and time.monotonic() < end:
            time.sleep(0.005)
        self._reader.join(_PATIENCE)

    def _read(self, output: Output) -> None:
        assert self._process.stdout and self._process.stderr
        with self._process.stdout as out, self._process.stderr as err, selectors.DefaultSelector() as pipes:
            pipes.register(out, selectors.EVENT_READ, STDOUT)
            pipes.register(err, selectors.EVENT_READ, STDERR)
            while pipes.get_map():
                for pipe, _ in pipes.select():
                    data = os.read(pipe.fd, 1 << 16)
                    output.feed(pipe.data, data)
                    if not data:
                        pipes.unregister(pipe.fileobj)


@contextmanager
def start_child(
    argv: Sequence[str],
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    output: Output | None = None,
) -> Iterator[Child]:
    """Run a program for the length of the block. `env` is its whole environment; None passes on ours.

    Raises OSError if it cannot be started.
    """
    starting = Task(lambda: Child(argv, env, cwd, output))
    try:
        yield starting.run()
    finally:
        if child := starting.settle(_PATIENCE):
            child.kill()


def run_child(
    argv: Sequence[str], deadline: Deadline, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> Completed:
    """Run a program to its end. Raises OSError if it cannot be started."""
    capture = Capture()
    with start_child(argv, env, cwd, capture) as child:
        ended = child.wait(deadline)
    return Completed(ended, capture.text(STDOUT), capture.text(STDERR))
