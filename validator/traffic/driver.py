"""Clients that send requests in the background until they are told to stop."""

import itertools
import math
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace

from validator.core.background import in_background
from validator.core.compare import Differ
from validator.core.options import Load
from validator.runtimes.interface import Meter
from validator.serving.reply import NO_CONNECTION, Reply
from validator.serving.senders import Sender
from validator.traffic.answers import AnswerChecker, Case
from validator.traffic.outcome import Outcome, Refusal
from validator.traffic.route import Route
from validator.traffic.timeline import Timeline
from validator.traffic.times import Times

MOST_IN_FLIGHT = 512  # at a rate, unless the user gives another number
_FIRST_CLIENTS = 16  # at a rate
_POLL = 0.1
_RECONNECT = 0.05  # seconds that a client waits after a broken connection
_LAST_REPLIES = 30.0  # seconds without any reply, after which the last requests are given up


class Traffic:
    """Flows from the start of a `with` block until `finish`. Leaving the block cancels what is in flight.

    Each client is a thread. At a rate at least one more than are busy waits for the next
    arrival.
    """

    def __init__(
        self,
        route: Route,
        cases: Sequence[Case],
        load: Load,
        differ: Differ,
        meter: Meter | None = None,
        at_least: int = 0,
    ) -> None:
        """Of `load`, only the concurrency and the rate count. `differ` leaves out what may change.

        Each client sends `at_least` so many requests, however soon it is stopped.
        """
        self.answered = 0
        self.refusals: dict[str, Refusal] = {}
        self.checker = AnswerChecker(route, cases, differ)
        self.timeline = Timeline(meter)
        self._route, self._rate, self._at_least = route, load.rate, at_least
        self._most_clients = load.concurrency or MOST_IN_FLIGHT
        self._bodies = itertools.cycle(enumerate([route.encode(case.request) for case in cases]))
        self._lock = threading.Lock()
        self._go, self._stop = threading.Event(), threading.Event()
        self._clients: list[Future[None]] = []
        self._senders: list[Sender] = []
        self._in_flight = self._most_in_flight = 0
        self._lateness = Times()
        self._slowest = self._slowest_at = 0.0
        self._start = self._all_busy_at = 0.0
        self._end = math.inf

    def __enter__(self) -> "Traffic":
        try:
            for _ in range(min(_FIRST_CLIENTS, self._most_clients) if self._rate else self._most_clients):
                self._add_client()
            self._start = self.timeline.start()
        except BaseException:
            self.__exit__()
            raise
        self._arrivals = _arrivals(self._start, self._rate or 1)
        self._go.set()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._at_least = 0
            self._stop.set()
        self._go.set()
        self.timeline.stop()
        for sender in self._senders:
            sender.close()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start

    def flow(self, seconds: float, until: Callable[[], object] = lambda: False) -> bool:
        """Wait so long, or until the condition holds. False if the server is gone. Raises DeadlineError."""
        end, server = time.perf_counter() + seconds, self._route.server
        while (left := end - time.perf_counter()) > 0 and not until():
            server.deadline.sleep(min(left, _POLL))
            server.read_log()
            if NO_CONNECTION in self.refusals and server.wait_for_exit(0):
                return False
        return True

    def finish(self, patience: float = _LAST_REPLIES) -> Outcome:
        """Send no more, and wait for the replies that are still to come. Raises DeadlineError."""
        with self._lock:
            self._end = time.perf_counter()
            self._stop.set()
        last_reply, waiting = self._end, self._in_flight
        while wait(self._clients, min(_POLL, self._route.server.deadline.remaining())).not_done:
            if self._in_flight < waiting:
                last_reply, waiting = time.perf_counter(), self._in_flight
            elif time.perf_counter() - last_reply > patience:
                self.__exit__()
        for client in self._clients:
            client.result()
        seconds = self.seconds
        self.timeline.finish()
        unsent = itertools.takewhile(lambda due: due < self._end, self._arrivals) if self._rate else ()
        return Outcome(
            protocol=self._route.protocol,
            seconds=seconds,
            last_wait=self._start + seconds - self._end,
            answered=self.answered,
            refusals=dict(self.refusals),
            wrong=dict(self.checker.wrong),
            latency=self.timeline.latency,
            lateness=self._lateness,
            unsent=sum(1 for _ in unsent),
            most_in_flight=self._most_in_flight,
            slowest=self._slowest,
            slowest_at=self._slowest_at,
            timeline=tuple(self.timeline.samples),
            client_cores=self.timeline.client_cores,
            idle_cores=self.timeline.idle_cores,
            server_cores=self.timeline.server_cores,
            throttled_seconds=self.timeline.throttled_seconds,
        )

    def _add_client(self) -> None:
        sender = self._route.connect()
        self._senders.append(sender)
        self._clients.append(in_background(lambda: self._send_until_stopped(sender)))

    def _send_until_stopped(self, sender: Sender) -> None:
        self._go.wait()
        for sent in itertools.count():
            if self._stop.is_set() and sent >= self._at_least:
                return
            due = self._wait_for_arrival() if self._rate else time.perf_counter()
            if due == math.inf:
                return
            index, body = self._depart(due)
            got = sender.send(body)
            seconds = time.perf_counter() - due
            refusal = self.checker.check(index, got) if isinstance(got, bytes) else got
            self._count(due, seconds, refusal)
            if refusal and refusal.status == NO_CONNECTION and not self._rate:
                self._stop.wait(_RECONNECT)

    def _wait_for_arrival(self) -> float:
        with self._lock:
            due = next(self._arrivals)
        is_stopped = self._stop.wait(due - time.perf_counter())
        return math.inf if is_stopped and due > time.perf_counter() else due

    def _depart(self, due: float) -> tuple[int, bytes]:
        with self._lock:
            self._in_flight += 1
            self._most_in_flight = max(self._most_in_flight, self._in_flight)
            if self._rate:
                now = time.perf_counter()
                if due > self._all_busy_at:
                    self._lateness.add(max(now - due, 0))
                if self._in_flight == len(self._clients) < self._most_clients and not self._stop.is_set():
                    self._add_client()
            return next(self._bodies)

    def _count(self, due: float, seconds: float, refusal: Reply | None) -> None:
        with self._lock:
            if self._in_flight == self._most_clients:
                self._all_busy_at = due + seconds
            self._in_flight -= 1
            if refusal is None:
                self.answered += 1
                self.timeline.add(seconds)
                if seconds > self._slowest:
                    self._slowest, self._slowest_at = seconds, due - self._start
            elif earlier := self.refusals.get(refusal.status):
                self.refusals[refusal.status] = replace(earlier, count=earlier.count + 1)
            else:
                self.refusals[refusal.status] = Refusal(refusal, due - self._start)


def _arrivals(start: float, rate: float) -> Iterator[float]:
    """At random times, as from independent clients, but with the right number in about every second."""
    chance, count = random.Random(0), min(math.ceil(rate), 10_000)
    yield start
    for period in itertools.count():
        for share in sorted(chance.random() for _ in range(count)):
            yield start + (period + share) * count / rate
