"""Latency, and the server's use of memory and processor, over the time of a load."""

import threading
import time
from concurrent.futures import Future
from dataclasses import replace

from validator.core.background import in_background
from validator.core.report import LoadSample
from validator.runtimes.host import procfs
from validator.runtimes.interface import Meter
from validator.traffic.times import Times

_FIRST_INTERVAL = 0.2
_MOST_SAMPLES = 120  # then neighbours are merged, and the interval doubles


class Timeline:
    def __init__(self, meter: Meter | None) -> None:
        self.samples: list[LoadSample] = []
        self.latency = Times()  # up to the last sample
        self.memory_gained = 0  # this and the next two are the server's, up to the last sample too
        self.server_cores: float | None = None
        self.throttled_seconds: float | None = None
        self._meter = meter or (lambda: None)
        self._recent = Times()
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._sampler: Future[None] | None = None

    def start(self) -> float:
        """Returns the time from which the samples count."""
        self._first = self._meter()
        self._client_seconds, self._idle_seconds = time.process_time(), procfs.idle_seconds()
        self._start = time.perf_counter()
        self._sampler = in_background(self._sample_until_stopped)
        return self._start

    def add(self, seconds: float) -> None:
        with self._lock:
            self._recent.add(seconds)

    def stop(self) -> None:
        self._stop.set()

    def finish(self) -> None:
        seconds, idle = time.perf_counter() - self._start, procfs.idle_seconds()
        self.client_cores = (time.process_time() - self._client_seconds) / seconds
        self.idle_cores = (idle - self._idle_seconds) / seconds if idle and self._idle_seconds else None
        self.stop()
        assert self._sampler
        self._sampler.result()
        self._sample()

    def _sample_until_stopped(self) -> None:
        interval = _FIRST_INTERVAL
        while not self._stop.wait(interval):
            self._sample()
            if len(self.samples) == _MOST_SAMPLES:
                self.samples = list(map(_merged, self.samples[::2], self.samples[1::2]))
                interval *= 2

    def _sample(self) -> None:
        with self._lock:
            recent, self._recent = self._recent, Times()
        seconds = time.perf_counter() - self._start
        if (usage := self._meter()) and (first := self._first):
            self.memory_gained = usage.memory - first.memory
            self.server_cores = (usage.cpu_seconds - first.cpu_seconds) / seconds
            if usage.throttled_seconds is not None:
                self.throttled_seconds = usage.throttled_seconds - (first.throttled_seconds or 0)
        self.latency.counts.update(recent.counts)
        median, slowest = (time and time * 1000 for time in (recent.estimate(50), recent.estimate(100)))
        answered = self.latency.counts.total()
        self.samples.append(LoadSample(seconds, answered, median, slowest, usage.memory if usage else None))


def _merged(earlier: LoadSample, later: LoadSample) -> LoadSample:
    """The later sample, with the larger of each measure."""
    return replace(
        later,
        p50_ms=max(earlier.p50_ms or 0, later.p50_ms or 0) or None,
        slowest_ms=max(earlier.slowest_ms or 0, later.slowest_ms or 0) or None,
        memory_bytes=max(earlier.memory_bytes or 0, later.memory_bytes or 0) or None,
    )
