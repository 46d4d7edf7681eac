"""One deadline, handed down through every wait."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from validator.core.errors import DeadlineError

_LONGEST = 2_000_000  # seconds: 23 days. Sockets, locks and gRPC refuse much longer waits


class Deadline:
    """A time limit that another thread may cut short by setting `cancelled`."""

    def __init__(self, seconds: float, cancelled: threading.Event | None = None) -> None:
        self.seconds = min(seconds, _LONGEST)
        self.cancelled = cancelled or threading.Event()
        self._end = time.monotonic() + self.seconds

    def remaining(self) -> float:
        """Seconds left, always above zero. Raises DeadlineError when there are none."""
        if self.cancelled.is_set():
            raise DeadlineError("The run was cancelled.")
        left = self._end - time.monotonic()
        if left <= 0:
            raise DeadlineError(f"The run did not finish within {self.seconds:g} s.", "Raise --timeout.")
        return left

    def sleep(self, seconds: float) -> None:
        self.cancelled.wait(min(seconds, self.remaining()))
        self.remaining()

    def extend(self, seconds: float) -> None:
        self._end += seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the block's time out of the count, as for a pull or a build."""
        left, self._end = self.remaining(), float("inf")
        try:
            yield
        finally:
            self._end = time.monotonic() + left
