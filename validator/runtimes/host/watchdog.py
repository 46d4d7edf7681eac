"""Clean-up that happens even if this process is killed outright."""

import subprocess
from collections.abc import Sequence
from contextlib import suppress

# The shell collects further arguments, one a line, until it is told to stand down or the pipe breaks.
_WATCH = 'while read -r word; do [ "$word" = release ] && exit; set -- "$@" "$word"; done; exec "$@"'


class Watchdog:
    """A sleeping shell that runs `command` if this process ends without calling `release`.

    It has a session of its own, so signals sent to our process group miss it. A parent-death signal
    would not do: it fires when the launching thread ends, and reaches one process only.
    """

    def __init__(self, command: Sequence[str]) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _WATCH, "validate-serving-watchdog", *command],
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
