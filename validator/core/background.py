"""Blocking calls that neither outlast the deadline nor are cut in half by Ctrl-C."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

from validator.core.deadline import Deadline

T = TypeVar("T")

_POLL_SECONDS = 0.1  # between looks at the deadline, which another thread may cancel


class Task(Generic[T]):
    """A call on a thread that does not hold up the interpreter's exit.

    Python raises signals in the main thread only. A task that creates something therefore runs to its end,
    and whoever was interrupted while waiting can `finish` it and remove what it made.
    """

    def __init__(self, call: Callable[[], T]) -> None:
        self._call = call
        self._future: Future[T] = Future()

    def start(self) -> Future[T]:
        threading.Thread(target=self._work, daemon=True).start()
        return self._future

    def run(self, deadline: Deadline | None = None) -> T:
        future = self.start()
        return result_of(future, deadline) if deadline else future.result()

    def finish(self, seconds: float) -> T | None:
        """Wait for a call that has begun, and prevent one that has not. Gives its result, if it has one."""
        if self._future.cancel() or not wait([self._future], seconds).done or self._future.exception():
            return None
        return self._future.result()

    def _work(self) -> None:
        if not self._future.set_running_or_notify_cancel():
            return
        try:
            self._future.set_result(self._call())
        except BaseException as error:
            self._future.set_exception(error)


def in_background(work: Callable[[], T]) -> Future[T]:
    return Task(work).start()


def result_of(future: Future[T], deadline: Deadline) -> T:
    while not future.done():
        wait([future], min(_POLL_SECONDS, deadline.remaining()))
    return future.result()
