"""Clean-up that happens even if this process is killed outright."""

import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

# The shell collects further arguments, one a line, until it is told to stand down or the pipe breaks.
_WATCH = 'while read -r word; do [ "$word" = release ] && exit; set -- "$@" "$word"; done; exec "$@"'


class Lifeline:
    """A sleeping shell that runs `command` if this process ends without calling `release`.

    It has a session of its own, so signals sent to our process group miss it. A parent-death signal
    would not do: it fires when the launching thread ends, and reaches one process only.
    """

    def __init__(self, command: Sequence[str]) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _WATCH, "validate-serving-lifeline", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def add_argument(self, word: str) -> None:
        assert self._shell.stdin
        with suppress(BrokenPipeError):
            self._shell.stdin.write(f"{word}\n".encode())

    def release(self) -> None:
        if self._shell.returncode is None:
            self._shell.communicate(b"release\n")


def python_module(name: str) -> tuple[str, ...]:
    """The command for `python -m name` on one of our modules, whatever the working directory.

    A plain `-m` puts that directory first on sys.path, where a user's numpy.py would shadow the real one,
    and Python 3.10 has no option against it.
    """
    home = str(Path(__file__).resolve().parents[2])
    program = (
        "import sys; "
        f"sys.path[:] = [*filter(None, sys.path), {home!r}]; "
        f"import runpy; runpy.run_module({name!r}, run_name='__main__', alter_sys=True)"
    )
    return (sys.executable, "-c", program)
