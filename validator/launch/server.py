"""A launched server: waiting for it, talking to it, and keeping an eye on its log."""

import collections
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from validator.core.background import in_background, result_of
from validator.core.deadline import Deadline
from validator.diagnosis.triage import Triage
from validator.runtimes.interface import Exit, Instance
from validator.serving.metrics import Metrics

if TYPE_CHECKING:  # their libraries take 0.2 s to import, which can pass while the server starts
    from validator.serving.rest_client import RestClient
    from validator.serving.rpc_client import GrpcClient

T = TypeVar("T")
Client = TypeVar("Client", "GrpcClient", "RestClient")

_POLL = 0.02
_REST_GRACE = 10  # seconds that REST may open after gRPC
_LAST_WORDS = 0.5  # seconds that a server gets to exit, once its log shows that it cannot start
_TAIL_LINES = 40
# Lines that prove a setting or a device. The first of each is kept, however long the log grows.
_MILESTONE = re.compile(
    r"Created (?:TensorFlow )?device \(?\S{0,60}GPU:\d|XLA service \S{1,20} initialized for platform \w+|"
    r"Compiled cluster using XLA|Wrapping session to perform batch processing|"
    r"Number of warmup records read: \d+|No warmup data file found|num_request_iterations|"
    r"Building single TensorFlow model file config|SavedModel load for tags \{[^}]{0,200}\}|"
    r"Running inference with bfloat16 auto mixed precision|Profiler service is enabled|"
    r"Using (?:SSL|ALTS) credentials|Running gRPC ModelServer at UNIX socket|exhausted max_num_retries: \d+"
)
_MAX_MILESTONES = 200


@dataclass(frozen=True)
class Ports:
    """As the server sees them. None where the deployment turns a protocol off, or we cannot speak it."""

    grpc: int | None
    rest: int | None
    metrics_path: str | None = None


class Server:
    def __init__(self, instance: Instance, ports: Ports, deadline: Deadline) -> None:
        self.instance, self.ports, self.deadline = instance, ports, deadline
        self.grpc: GrpcClient | None = None
        self.rest: RestClient | None = None
        self.triage = Triage()
        self.tail: collections.deque[str] = collections.deque(maxlen=_TAIL_LINES)
        self.milestones: dict[str, None] = {}
        self.load_seconds: float | None = None
        self._doomed = self._no_rest = False

    def close(self) -> None:
        for client in (self.grpc, self.rest):
            if client:
                client.close()

    def read_log(self) -> None:
        for line in self.instance.new_lines():
            self.tail.append(line[:1000])
            if diagnosis := self.triage.feed(line):
                self._doomed |= diagnosis.fatal_at_start and diagnosis.rule != "rest-bind-failed"
                self._no_rest |= diagnosis.rule == "rest-bind-failed"
            if len(self.milestones) < _MAX_MILESTONES and (match := _MILESTONE.search(line, 0, 2000)):
                self.milestones[match[0]] = None

    def saw(self, text: str) -> str | None:
        return next((line for line in self.milestones if text in line), None)

    def wait_until_ready(self, model: str, as_planned: Callable[[], bool | None]) -> bool:
        """False as soon as it exits, logs that it never will be ready, or proves not to be `as_planned`.

        The ports open only once every model has loaded, so any answer means ready. The log's own
        ready line will not do: TF_CPP_MIN_LOG_LEVEL hides it. `as_planned` is asked until it knows.
        """
        start = time.monotonic()
        next_look, ready, planned = start + 2, False, None
        while not ready:
            exited = self.instance.exit()
            self.read_log()
            if exited:
                return False
            ready = not self._doomed and self._connect(model)
            if ready:
                self.load_seconds = time.monotonic() - start
            if planned is None and (ready or self._doomed or time.monotonic() > next_look):
                planned, next_look = as_planned(), time.monotonic() + 2
                if planned is False:
                    return False
            if self._doomed:
                self.wait_for_exit(_LAST_WORDS)
                return False
            self.deadline.sleep(0 if ready else _POLL)
        self._wait_for_rest(model)
        return True

    def wait_for_exit(self, seconds: float) -> Exit | None:
        end = time.monotonic() + seconds
        while (exited := self.instance.exit()) is None and time.monotonic() < end:
            self.deadline.sleep(_POLL)
        self.read_log()
        return exited

    def call(self, request: Callable[[float], T]) -> T:
        """Make a blocking request, which is handed its timeout. Raises DeadlineError when time is up."""
        timeout = self.deadline.remaining() + 1
        result = result_of(in_background(lambda: request(timeout)), self.deadline)
        self.read_log()
        return result

    def metrics(self) -> Metrics | None:
        rest, path = self.rest, self.ports.metrics_path
        return self.call(lambda timeout: rest.metrics(path, timeout)) if rest and path else None

    def _connect(self, model: str) -> bool:
        if self.ports.grpc is None:
            return self._connect_rest(model)
        from validator.serving.rpc_client import GrpcClient

        self.grpc = self._try(GrpcClient, self.ports.grpc, model)
        return self.grpc is not None

    def _connect_rest(self, model: str) -> bool:
        from validator.serving.rest_client import RestClient

        self.rest = self._try(RestClient, self.ports.rest, model)
        return self.rest is not None

    def _wait_for_rest(self, model: str) -> None:
        end = time.monotonic() + _REST_GRACE
        while self.ports.rest and not self.rest and not self._no_rest and time.monotonic() < end:
            if not self._connect_rest(model) and self.wait_for_exit(_POLL):
                return

    def _try(self, kind: type[Client], port: int | None, model: str) -> Client | None:
        address = self.instance.address(port) if port else None
        if address is None:
            return None
        client = kind(*address)
        if self.call(lambda timeout: client.answers(model, min(timeout, 5))):
            return client
        client.close()
        return None
