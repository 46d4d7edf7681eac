"""Blocking work that the deadline, or a signal, can walk away from."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from validator.core.deadline import Deadline

T = TypeVar("T")

_GLANCE = 0.1  # seconds between looks at the deadline, which another thread may cancel


def in_background(work: Callable[[], T]) -> Future[T]:
    """Run `work` on a thread that does not hold up the interpreter's exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def result_of(future: Future[T], deadline: Deadline) -> T:
    while not future.done():
        wait([future], min(_GLANCE, deadline.remaining()))
    return future.result()
