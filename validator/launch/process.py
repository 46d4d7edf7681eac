"""The server's own process, among those of a container."""

import posixpath
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from validator.image.command import WRAPPERS, is_server, until_first_flag
from validator.runtimes.interface import Instance

_QUESTIONS = {"--version", "--help"}
_NAMES_A_MODEL = ("--model_base_path=", "--model_config_file=")
_LOOK_GAP = 0.5  # seconds between looks at the processes
_EXIT_GRACE = 1.5  # seconds for a container to end after its server, which gives us the exit code
_RESTART_GRACE = 10  # seconds for an entrypoint to start the server again, before it was ever ready
_MOST_STARTS = 3


@dataclass(frozen=True)
class ServerProcess:
    pid: int
    program: str
    arguments: tuple[str, ...]


def find_server(processes: Mapping[int, Sequence[str]], *, by_flags: bool) -> ServerProcess | None:
    """The process of the server's name or, `by_flags`, one of any name that is given a model.

    A parent may have those flags too, so ask for that only once the server is known to have started.
    """
    running = {
        pid: words
        for pid, words in processes.items()
        if posixpath.basename(words[0]) not in WRAPPERS and not _QUESTIONS.intersection(words)
    }
    for position in (0, 1):  # it may follow an interpreter or a loader
        for pid, words in running.items():
            if len(words) > position and is_server(words[position]):
                return ServerProcess(pid, words[position], tuple(words[position + 1 :]))
    for pid, words in reversed(running.items()) if by_flags else ():
        if any(word.startswith(_NAMES_A_MODEL) for word in words):
            return ServerProcess(pid, words[0], tuple(words[len(until_first_flag(words)) :]))
    return None


class ProcessWatch:
    """Notices that the server has died in a container that lives on, as when its parent starts it again."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._pids: list[int] = []  # each that the server has had
        self._is_ready = False
        self._next_look = 0.0
        self._gone_since: float | None = None

    def note_ready(self) -> None:
        """From now on the server has to stay the same process. Before, an entrypoint may try it out."""
        server = find_server(self._instance.processes(), by_flags=True)
        self._pids, self._gone_since, self._is_ready = [server.pid] if server else [], None, True

    def has_died(self) -> bool:
        now = time.monotonic()
        if now >= self._next_look:
            self._look(now)
            self._next_look = time.monotonic() + _LOOK_GAP
        grace = _EXIT_GRACE if self._is_ready else _RESTART_GRACE
        stays_gone = self._gone_since is not None and now > self._gone_since + grace
        return stays_gone or len(self._pids) > _MOST_STARTS

    def _look(self, now: float) -> None:
        processes = self._instance.processes()
        if not processes or (self._pids and self._pids[-1] in processes):
            return
        if not self._is_ready and (server := find_server(processes, by_flags=False)):
            self._pids.append(server.pid)
            self._gone_since = None
        elif self._pids and self._gone_since is None:
            self._gone_since = now
