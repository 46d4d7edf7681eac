"""Work that several threads need, and that only one of them does."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any, TypeVar

from validator.core.deadline import Deadline

T = TypeVar("T")

_POLL_SECONDS = 0.1


class Once:
    """Keeps a result for each key. An error is not kept, so the next caller tries again."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, threading.Lock] = {}
        self._results: dict[Hashable, Any] = {}

    def get(self, key: Hashable, find: Callable[[], T], deadline: Deadline) -> T:
        with holding(self._locks.setdefault(key, threading.Lock()), deadline):
            if key not in self._results:
                self._results[key] = find()
            result: T = self._results[key]
            return result


def computed_once(find: Callable[[], T]) -> Callable[[], T]:
    """Like `functools.cache`, but threads that ask at the same time wait for one computation."""
    lock, cached = threading.Lock(), cache(find)

    @wraps(find)
    def result() -> T:
        with lock:
            return cached()

    return result


@contextmanager
def holding(lock: threading.Lock, deadline: Deadline) -> Iterator[None]:
    """Hold a lock. Time spent waiting for another thread's work does not count against `deadline`."""
    if not lock.acquire(blocking=False):
        with deadline.paused():
            while not lock.acquire(timeout=_POLL_SECONDS):
                deadline.remaining()  # raises if the run was cancelled
    try:
        yield
    finally:
        lock.release()
