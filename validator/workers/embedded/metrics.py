"""The server's own series, and the Prometheus page."""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator

from .status import Code, ServingError

Series = tuple[str, tuple[tuple[str, str], ...]]
"""A name and its labels."""

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class MetricsRegistry:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._values: dict[Series, int] = defaultdict(int)

    def count(self, name: str, amount: int = 1, **labels: str) -> None:
        with self._lock:
            self._values[f":tensorflow:serving:{name}", tuple(labels.items())] += amount

    def observe(self, name: str, value: float, **labels: str) -> None:
        """A histogram with a single bucket: its sum and count are what matter."""
        self.count(f"{name}_bucket", 1, **labels, le="+Inf")
        self.count(f"{name}_sum", round(value), **labels)
        self.count(f"{name}_count", 1, **labels)

    @contextlib.contextmanager
    def timed(self, name: str, **labels: str) -> Iterator[None]:
        """Observe the microseconds that a block takes, if it succeeds."""
        started = time.monotonic()
        yield
        self.observe(name, (time.monotonic() - started) * 1e6, **labels)

    @contextlib.contextmanager
    def request(self, model: str, api: str, entrypoint: str) -> Iterator[None]:
        try:
            with self.timed("request_latency", model_name=model, API=api, entrypoint=entrypoint):
                yield
        except ServingError as error:
            self.count("request_count", model_name=model, status=error.code.name)
            raise
        self.count("request_count", model_name=model, status=Code.OK.name)

    def page(self, others: Iterable[tuple[Series, int]] = ()) -> str:
        with self._lock:
            own = list(self._values.items())
        return "".join(_line(series, value) for series, value in [*others, *sorted(own)])


def _line(series: Series, value: int) -> str:
    name, labels = series
    pairs = ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in labels)
    return f"{name}{{{pairs}}} {value}\n"
