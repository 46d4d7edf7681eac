"""Merges concurrent requests into one run of the session.

There are no scheduler threads: the request that opens a batch waits for it to fill, and runs it.
"""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from .dtypes import Array, Tensors
from .metrics import MetricsRegistry
from .status import Code, ServingError, invalid

Run = Callable[[Tensors, Sequence[str], float], list[Array]]
"""Feeds, fetches and a deadline -> the fetched tensors."""


@dataclass(frozen=True)
class Limits:
    """TF Serving's `BatchingParameters`, with their defaults."""

    max_batch_size: int = 1000
    batch_timeout_micros: int = 0
    max_enqueued_batches: int = 10
    num_batch_threads: int = os.cpu_count() or 1
    thread_pool_name: str = ""
    allowed_batch_sizes: Sequence[int] = ()
    pad_variable_length_inputs: bool = False
    enable_large_batch_splitting: bool = False
    max_execution_batch_size: int = 0

    @property
    def run_size(self) -> int:
        """The most rows that the model sees at once."""
        return (self.enable_large_batch_splitting and self.max_execution_batch_size) or self.max_batch_size

    def check(self) -> None:
        if min(self.run_size, self.max_enqueued_batches, self.num_batch_threads) < 1:
            raise invalid("max_batch_size, max_enqueued_batches and num_batch_threads must be positive")
        sizes = list(self.allowed_batch_sizes)
        if sizes and sizes[-1] != self.run_size:
            raise invalid(
                "Last entry in allowed_batch_sizes must match max_batch_size; "
                f"last entry was {sizes[-1]}; expected {self.run_size}"
            )
        if sizes != sorted(set(sizes)):
            raise invalid("allowed_batch_sizes entries must be monotonically increasing")


@dataclass(frozen=True, eq=False)
class _BatchTask:
    feeds: Tensors
    rows: int
    deadline: float
    queued: float = field(default_factory=time.monotonic)
    result: Future[list[Array]] = field(default_factory=Future)


class Batcher:
    def __init__(self, run: Run, limits: Limits, metrics: MetricsRegistry) -> None:
        limits.check()
        self._run, self._limits, self._metrics = run, limits, metrics
        self._threads = threading.Semaphore(limits.num_batch_threads)
        self._changed = threading.Condition()
        self._queues: dict[object, list[list[_BatchTask]]] = defaultdict(list)

    def run(self, feeds: Tensors, fetches: Sequence[str], deadline: float) -> list[Array]:
        task = _BatchTask(feeds, _rows(feeds), deadline)
        self._metrics.observe("batching_session:input_batch_size", task.rows)
        with self._changed:
            queue = self._queues[frozenset(feeds), tuple(fetches)]
            batch = self._enqueue(queue, task)
        if batch[0] is task:
            self._lead(queue, batch, fetches)
        return task.result.result()

    def _enqueue(self, queue: list[list[_BatchTask]], task: _BatchTask) -> list[_BatchTask]:
        limits = self._limits
        if task.rows > limits.max_batch_size:
            raise invalid(
                f"Task size {task.rows} is larger than maximum input batch size {limits.max_batch_size}"
            )
        if not queue or _size(queue[-1]) + task.rows > limits.run_size:
            if len(queue) >= limits.max_enqueued_batches:
                message = "The batch scheduling queue to which this task was submitted is full"
                raise ServingError(Code.UNAVAILABLE, message)
            queue.append([])
        queue[-1].append(task)
        self._changed.notify_all()
        return queue[-1]

    def _lead(self, queue: list[list[_BatchTask]], batch: list[_BatchTask], fetches: Sequence[str]) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: queue[-1] is not batch or _size(batch) >= self._limits.run_size,
                min(self._limits.batch_timeout_micros / 1e6, threading.TIMEOUT_MAX),
            )
        with self._threads:  # The batch stays open to newcomers while it waits for its turn.
            with self._changed:
                queue.remove(batch)
            try:
                outputs = self._process(batch, fetches)
            except Exception as error:
                for task in batch:
                    task.result.set_exception(error)
                return
        start = 0
        for task in batch:
            task.result.set_result([output[start : start + task.rows] for output in outputs])
            start += task.rows

    def _process(self, batch: list[_BatchTask], fetches: Sequence[str]) -> list[Array]:
        now, deadline = time.monotonic(), max(task.deadline for task in batch)
        for task in batch:
            waited, pool = (now - task.queued) * 1e6, self._limits.thread_pool_name
            self._metrics.observe("batching_session:queuing_latency", waited, thread_pool_name=pool)
        if deadline <= now:
            message = "Run() timeout exceeded while waiting in batching queue"
            raise ServingError(Code.RESOURCE_EXHAUSTED, message)
        merged = {name: self._merge(name, [task.feeds[name] for task in batch]) for name in batch[0].feeds}
        step = self._limits.run_size
        parts = [
            self._run_padded({name: x[start : start + step] for name, x in merged.items()}, fetches, deadline)
            for start in range(0, _size(batch) or 1, step)
        ]
        return [_join(name, list(pieces)) for name, *pieces in zip(fetches, *parts, strict=True)]

    def _merge(self, name: str, arrays: list[Array]) -> Array:
        if self._limits.pad_variable_length_inputs and len({array.ndim for array in arrays}) == 1:
            widest = np.max([array.shape for array in arrays], axis=0)[1:]
            arrays = [_widen(array, (len(array), *widest)) for array in arrays]
        return _join(name, arrays)

    def _run_padded(self, feeds: Tensors, fetches: Sequence[str], deadline: float) -> list[Array]:
        rows = _rows(feeds)
        size = next((size for size in self._limits.allowed_batch_sizes if size >= rows > 0), rows)
        self._metrics.observe("batching_session:padding_size", size - rows, execution_batch_size=str(size))
        self._metrics.observe("batching_session:processed_batch_size", size)
        self._metrics.count("batching_session:wrapped_run_count")
        padded = {name: np.concatenate([x, *[x[-1:]] * (size - rows)]) for name, x in feeds.items()}
        outputs = self._run(padded, fetches, deadline)
        if any(output.ndim == 0 for output in outputs):
            raise ServingError(Code.FAILED_PRECONDITION, "Batched output tensor has 0 dimensions")
        if any(len(output) != size for output in outputs):
            raise ServingError(
                Code.FAILED_PRECONDITION,
                "Batched output tensor's 0th dimension does not equal the sum of the 0th dimension sizes "
                "of the input tensors",
            )
        return [output[:rows] for output in outputs]


def _rows(feeds: Tensors) -> int:
    if not feeds:
        raise invalid("Batching Run() must have at least one input tensor")
    if any(array.ndim == 0 for array in feeds.values()):
        raise invalid("Batching Run() input tensors must have at least one dimension")
    rows, *others = {len(array) for array in feeds.values()}
    if others:
        raise invalid("Batching Run() input tensors must have equal 0th-dimension size")
    return rows


def _size(batch: list[_BatchTask]) -> int:
    return sum(task.rows for task in batch)


def _join(name: str, arrays: list[Array]) -> Array:
    if len({array.dtype for array in arrays}) > 1:
        raise invalid(f"Tensors with name '{name}' from different tasks have different data types")
    if len({array.shape[1:] for array in arrays}) > 1:
        raise ServingError(
            Code.FAILED_PRECONDITION,
            f"Tensors with name '{name}' from different tasks have different shapes and padding is turned "
            "off. Set pad_variable_length_inputs to true, or ensure that all tensors with the same name "
            "have equal dimensions starting with the first dim.",
        )
    return np.concatenate(arrays)


def _widen(array: Array, shape: tuple[int, ...]) -> Array:
    """TF Serving pads with the tensor's own first element, not with zero."""
    if array.shape == shape:
        return array
    if not array.size:
        raise invalid("Got empty tensor in batch of non-empty tensors.")
    wide = np.empty(shape, array.dtype)
    wide.fill(array.flat[0])
    wide[tuple(slice(size) for size in array.shape)] = array
    return wide
