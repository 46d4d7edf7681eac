"""Reading the weights while the server loads them."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from validator.core.background import in_background, result_of
from validator.core.deadline import Deadline
from validator.facts.models import ServedModel
from validator.savedmodel.weights import Weights, read_weights

WaitForWeights = Callable[[Sequence[ServedModel]], dict[Path, Weights]]


@contextmanager
def reading_weights(expected: Sequence[ServedModel], deadline: Deadline) -> Iterator[WaitForWeights]:
    """Start on the `expected` models. Any others that the server loads are read when asked for."""
    stop = threading.Event()

    def read(models: Sequence[ServedModel]) -> dict[Path, Weights]:
        by_path = {served.model.path: served.model for served in models}
        return {path: read_weights(model, stop) for path, model in by_path.items()}

    started = in_background(lambda: read(expected))

    def wait(models: Sequence[ServedModel]) -> dict[Path, Weights]:
        known = result_of(started, deadline)
        others = [served for served in models if served.model.path not in known]
        return known | result_of(in_background(lambda: read(others)), deadline)

    try:
        yield wait
    finally:
        stop.set()
