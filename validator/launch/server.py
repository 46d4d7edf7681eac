"""A launched server: waiting for it, talking to it, and reading its log."""

import collections
import re
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from validator.calls.reachable import Client, Reachable
from validator.core.deadline import Deadline
from validator.core.findings import Subject
from validator.diagnosis.triage import Triage
from validator.launch.memory import Memory
from validator.launch.process import ProcessWatch
from validator.launch.record import Ports
from validator.runtimes.interface import UNSEEN_EXIT, Exit, Instance
from validator.serving.flag_table import signs_in
from validator.serving.gpu_log import GpuLog
from validator.serving.markers import Marker, find_marker
from validator.serving.metrics import Metrics
from validator.serving.reply import NO_CONNECTION, VersionStatus

_POLL = 0.02
_CONNECT_GAP = 0.2  # seconds between attempts to connect, until the log shows an open port
_VERSION_POLL = 0.05
_CHECK_GAP = 2  # seconds between attempts to read the server's command line
_EXIT_GRACE = 0.5  # seconds that a server gets to exit, once its log shows that it cannot start
_TAIL_LINES = 40
_OWN_LINE = re.compile(r"tensorflow_serving/[\w/]+\.cc:\d+\]")


class Server(Reachable):
    def __init__(
        self, instance: Instance, ports: Ports, deadline: Deadline, *, watched: bool = False
    ) -> None:
        """A `watched` server may die while its container lives on."""
        super().__init__(deadline)
        self.instance, self.ports = instance, ports
        self._watch = ProcessWatch(instance) if watched else None
        self.triage = Triage()
        self.tail: collections.deque[str] = collections.deque(maxlen=_TAIL_LINES)
        self.markers: dict[Marker, str] = {}
        self.signs: collections.Counter[tuple[str, str]] = collections.Counter()
        self.rest_grace: float = 10  # seconds that REST may open after gRPC
        self.gpu_log = GpuLog()
        self.load_seconds: float | None = None
        self.has_logged = False  # the server itself, as opposed to the entrypoint
        self.load_errors: dict[Subject, str] = {}  # of the versions that failed while the server went on
        self._cannot_start = self._no_rest = False

    def exit(self) -> Exit | None:
        return self.instance.exit() or (UNSEEN_EXIT if self._watch and self._watch.has_died() else None)

    def read_log(self) -> None:
        for line in self.instance.new_lines():
            self.tail.append(line[:1000])
            diagnosis = self.triage.feed(line)
            if diagnosis and diagnosis.rule == "rest-bind-failed":  # it goes on with gRPC alone
                self._no_rest = True
            elif diagnosis and diagnosis.fatal_at_start:
                self._cannot_start = True
            self.gpu_log = self.gpu_log.with_line(line)
            if found := find_marker(line):
                self.markers.setdefault(*found)
            self.signs.update(signs_in(line))
            self.has_logged |= (
                bool(found or self.signs) or self._cannot_start or _OWN_LINE.search(line) is not None
            )

    def wait_until_ready(self, model: str, is_worth_waiting: Callable[[], bool | None]) -> bool:
        """False as soon as it exits, logs that it never will be ready, or `is_worth_waiting` says no.

        The ports open only once a version of every model has loaded, so any answer means ready. The log's
        own ready line will not do: TF_CPP_MIN_LOG_LEVEL hides it. `is_worth_waiting` is asked until it knows.
        """
        start = time.monotonic()
        next_check, next_attempt = start + _CHECK_GAP, start
        ready, worth_waiting = False, None
        while not ready:
            exited = self.exit()
            self.read_log()
            if exited:
                return False
            if Marker.LISTENING in self.markers or time.monotonic() >= next_attempt:
                ready = not self._cannot_start and self._connect(model)
                next_attempt = time.monotonic() + _CONNECT_GAP
            if ready:
                self.load_seconds = time.monotonic() - start
            if worth_waiting is None and (ready or self._cannot_start or time.monotonic() > next_check):
                worth_waiting = is_worth_waiting()
                next_check = time.monotonic() + _CHECK_GAP
                if worth_waiting is False:
                    return False
            if self._cannot_start:
                self.wait_for_exit(_EXIT_GRACE)
                return False
            self.deadline.sleep(0 if ready else _POLL)
        if self._watch:
            self._watch.note_ready()
        self._wait_for_rest(model)
        return True

    def wait_for_versions(self, models: Iterable[str]) -> bool:
        """Until each version of these models has loaded or failed. False if the server exits first."""
        start = time.monotonic()
        for model in models:
            while (versions := self._settled_versions(model)) is None:
                if self.wait_for_exit(_VERSION_POLL):
                    return False
            for number, status in sorted(versions.items()):
                if status.error is not None:
                    self.load_errors[Subject(model, number)] = status.error
        self.load_seconds = (self.load_seconds or 0) + time.monotonic() - start
        return True

    def wait_for_exit(self, seconds: float) -> Exit | None:
        end = time.monotonic() + seconds
        while (exited := self.exit()) is None and time.monotonic() < end:
            self.deadline.sleep(_POLL)
        self.read_log()
        return exited

    def memory(self) -> Memory:
        return Memory(self.instance.charged_memory(), self.instance.peak_memory())

    def metrics(self) -> Metrics | None:
        rest, path = self.rest, self.ports.metrics_path
        return self.call(lambda timeout: rest.metrics(path, timeout)) if rest and path else None

    def _settled_versions(self, model: str) -> Mapping[int, VersionStatus] | None:
        """None while one is loading. The server lists them all before it loads the first."""
        reply = self.status(model)
        is_loading = any(status.is_loading for status in reply.versions.values())
        return None if is_loading or reply.status == NO_CONNECTION else reply.versions

    def _connect(self, model: str) -> bool:
        """Connect over gRPC if the server has that port and no gRPC client yet, and otherwise over REST."""
        from validator.serving.rest_client import RestClient
        from validator.serving.rpc_client import GrpcClient

        if self.ports.grpc and self.grpc is None:
            self.grpc = self._answering(GrpcClient, self.ports.grpc, model)
            return self.grpc is not None
        self.rest = self._answering(RestClient, self.ports.rest, model)
        return self.rest is not None

    def _answering(self, kind: Callable[[str, int], Client], port: int | None, model: str) -> Client | None:
        """An open port is no proof of a server: Docker's proxy accepts early."""
        address = self.instance.address(port) if port else None
        if address is None:
            return None
        client = kind(*address)
        if self.call(partial(client.status, model), 5).status not in (NO_CONNECTION, "DEADLINE_EXCEEDED"):
            return client
        client.close()
        return None

    def _wait_for_rest(self, model: str) -> None:
        end = time.monotonic() + self.rest_grace
        while self.ports.rest and not self.rest and not self._no_rest and time.monotonic() < end:
            if not self._connect(model) and self.wait_for_exit(_POLL):
                return
