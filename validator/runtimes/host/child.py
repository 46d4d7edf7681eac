"""A program on this machine that ends, with all that it started, when we do."""

import os
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from validator.core.background import Task
from validator.core.deadline import Deadline
from validator.runtimes.host import procfs
from validator.runtimes.host.watchdog import Watchdog
from validator.runtimes.interface import Completed, Exit
from validator.runtimes.output import STDERR, STDOUT, Capture, Log, Output

_KILL_GROUP = ("/bin/sh", "-c", '[ -z "$1" ] || kill -s KILL -- "-$1"', "sh")
_FIRST_ERROR_BYTES = 1 << 14
_WAIT_SECONDS = 5.0  # seconds for killed processes to go


class Child:
    """A running program, leader of its own session. Made by `start_child`."""

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str] | None, cwd: Path | None, output: Output | None
    ) -> None:
        self.first_errors = bytearray()  # the beginning of stderr, wherever the output goes
        self._log = Log()
        self._lock = threading.Lock()
        self._ended = False
        self._watchdog = Watchdog(_KILL_GROUP)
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
            self._watchdog.release()
            raise
        self.pid = self._process.pid
        self._watchdog.add_argument(str(self.pid))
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

    def lines(self, deadline: Deadline) -> Iterator[str]:
        """Its output as it comes, until it ends."""
        while self.exit() is None:
            yield from self.new_lines()
            deadline.sleep(0.01)
        yield from self.new_lines()

    def pids(self) -> list[int]:
        return [] if self._ended else procfs.process_tree(self.pid)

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
            self._watchdog.release()
            self._ended = True

    def _await_end(self, pids: list[int]) -> None:
        end = time.monotonic() + _WAIT_SECONDS
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_WAIT_SECONDS)
        while any(map(procfs.status, pids)) and time.monotonic() < end:
            time.sleep(0.005)
        self._reader.join(_WAIT_SECONDS)

    def _read(self, output: Output) -> None:
        assert self._process.stdout and self._process.stderr
        with self._process.stdout as out, self._process.stderr as err, selectors.DefaultSelector() as pipes:
            pipes.register(out, selectors.EVENT_READ, STDOUT)
            pipes.register(err, selectors.EVENT_READ, STDERR)
            while pipes.get_map():
                for pipe, _ in pipes.select():
                    data = os.read(pipe.fd, 1 << 16)
                    if pipe.data == STDERR:
                        self.first_errors += data[: _FIRST_ERROR_BYTES - len(self.first_errors)]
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
        if child := starting.finish(_WAIT_SECONDS):
            child.kill()


def run_child(argv: Sequence[str], deadline: Deadline, env: Mapping[str, str] | None = None) -> Completed:
    """Run a program to its end. Raises OSError if it cannot be started."""
    capture = Capture()
    with start_child(argv, env, output=capture) as child:
        ended = child.wait(deadline)
    return Completed(ended, capture.text(STDOUT), capture.text(STDERR))


def python_module(name: str) -> tuple[str, ...]:
    """The command for `python -m name` on one of our modules, whatever the working directory.

    A plain `-m` puts that directory first on sys.path, where a user's numpy.py would shadow the real one,
    and Python 3.10 has no option against it.
    """
    home = str(Path(__file__).resolve().parents[3])
    program = (
        "import sys; "
        f"sys.path[:] = [*filter(None, sys.path), {home!r}]; "
        f"import runpy; runpy.run_module({name!r}, run_name='__main__', alter_sys=True)"
    )
    return (sys.executable, "-c", program)
