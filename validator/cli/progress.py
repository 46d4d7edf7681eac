"""Saying what a long step is doing, on standard error."""

import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from validator.cli import console
from validator.core.progress import Progress

_TICK = 0.2
_PLAIN_GAP = 3.0  # seconds between plain lines; a shorter step gets none
_PLAIN_REPEAT = 30.0
_ERASE = "\r\x1b[K"


class _Ticker:
    """One line that rewrites itself on a terminal; anywhere else, a plain line now and then."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._live = stream.isatty() and os.environ.get("TERM") != "dumb" and not os.environ.get("NO_COLOR")
        self._start = self._printed_at = time.monotonic()
        self._step = self._printed = ""
        self.done = threading.Event()

    def report(self, step: str) -> None:
        self._step = " ".join(console.safe(step))

    def run(self) -> None:
        with suppress(OSError, ValueError):  # nobody is reading
            while not self.done.wait(_TICK):
                self._show(time.monotonic())
            self._write(_ERASE if self._live else "")

    def _show(self, now: float) -> None:
        step = self._step
        line = f"[{now - self._start:.0f} s] {step}"
        if step and self._live:
            self._write(_ERASE + line[: shutil.get_terminal_size().columns - 1])
        elif step and now - self._printed_at >= (_PLAIN_REPEAT if step == self._printed else _PLAIN_GAP):
            self._printed, self._printed_at = step, now
            self._write(line + "\n")

    def _write(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()


@contextmanager
def progress_on(stream: TextIO) -> Iterator[Progress]:
    ticker = _Ticker(stream)
    thread = threading.Thread(target=ticker.run, daemon=True)
    thread.start()
    try:
        yield ticker.report
    finally:
        ticker.done.set()
        thread.join()
