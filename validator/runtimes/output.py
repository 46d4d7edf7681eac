"""Where a program's output goes, in bounded memory however much it writes."""

import threading
from collections import deque
from typing import Protocol

STDOUT, STDERR = 1, 2
LONGEST_LINE = 1 << 20
KEPT_BYTES = 8 << 20
_LINE_OVERHEAD = 64  # so that a flood of empty lines is bounded too


class Output(Protocol):
    def feed(self, stream: int, data: bytes) -> None:
        """Take the next bytes of STDOUT or STDERR. No bytes mean that the stream has ended."""


class Log:
    """Both streams as lines. If the reader falls behind, the oldest and the newest are kept."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unfinished = {STDOUT: b"", STDERR: b""}
        self._oldest: list[bytes] = []
        self._newest: deque[bytes] = deque()
        self._oldest_size = self._newest_size = self._dropped = 0

    def feed(self, stream: int, data: bytes) -> None:
        with self._lock:
            *lines, rest = (self._unfinished[stream] + data).split(b"\n")
            if rest and not data:
                lines, rest = [rest], b""
            self._unfinished[stream] = rest[:LONGEST_LINE]
            for line in lines:
                self._keep(line[:LONGEST_LINE])

    def take(self) -> list[str]:
        """The lines that arrived since the last call."""
        with self._lock:
            gap = [b"[%d lines left out]" % self._dropped] if self._dropped else []
            lines = [*self._oldest, *gap, *self._newest]
            self._oldest, self._newest = [], deque()
            self._oldest_size = self._newest_size = self._dropped = 0
        return [line.decode(errors="replace").removesuffix("\r") for line in lines]

    def _keep(self, line: bytes) -> None:
        if self._oldest_size < KEPT_BYTES // 2:
            self._oldest.append(line)
            self._oldest_size += len(line) + _LINE_OVERHEAD
            return
        self._newest.append(line)
        self._newest_size += len(line) + _LINE_OVERHEAD
        while self._newest_size > KEPT_BYTES // 2:
            self._newest_size -= len(self._newest.popleft()) + _LINE_OVERHEAD
            self._dropped += 1


class Capture:
    """The beginning of each stream, kept apart."""

    def __init__(self) -> None:
        self._streams = {STDOUT: bytearray(), STDERR: bytearray()}

    def feed(self, stream: int, data: bytes) -> None:
        kept = self._streams[stream]
        kept += data[: KEPT_BYTES - len(kept)]

    def data(self, stream: int) -> bytes:
        return bytes(self._streams[stream])

    def text(self, stream: int) -> str:
        return self.data(stream).decode(errors="replace")
