"""What can be measured on a server whose only model is the flags canary."""

import re
import shutil
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from validator.canaries.calling import ask_canary
from validator.canaries.models import INPUT, NEVER_ANSWERS, UNKNOWN_METHOD
from validator.core.background import in_background, result_of
from validator.core.files import open_to_all
from validator.features.flags.observing import threads_of
from validator.launch.server import Server
from validator.serving import rest
from validator.serving.reply import Address, Reply

LONGEST_WAIT = 3  # seconds, for a timeout or for all retries
POLL_WAIT = 2.6  # seconds for a new version to be seen: enough for a poll of 2 s, and too little for 3 s
_SLACK = 2  # seconds by which a busy server may be late
_STEP = 0.02
_CALL_GAP = 0.005  # seconds between calls, in which gRPC starts a thread for the next
_HOLD = 0.5  # seconds for which all calls are in the server together
_GOOD, _BROKEN = 2, 3  # the versions that are published
_GAVE_UP = re.compile(rf"version: {_BROKEN}\}} exhausted max_num_retries: (\d+)")


@dataclass(frozen=True)
class Measured:
    """None for what was not asked for, or could not be measured."""

    threads: int | None = None
    gpu_memory: int | None = None  # the bytes that the server may take
    poll_seconds: float | None = None  # infinite if a new version was not seen in POLL_WAIT
    retries: int | None = None
    retry_seconds: float | None = None  # for all of them
    slow_reply: Reply | None = None  # over REST
    unknown_method: Reply | None = None
    held_calls: int | None = None  # of the gRPC calls that were sent at once


@dataclass(frozen=True)
class Bench:
    server: Server
    model: str
    base: Path  # the model's folder, on this machine

    def measure(self, experiments: Collection[str], calls: int) -> Measured:
        """Threads are counted first, as requests may start more."""
        server = self.server
        threads = threads_of(server)
        server.read_log()
        found = Measured(threads.count if threads else None, server.gpu_log.memory_limit)
        if "poll" in experiments:
            found = replace(found, poll_seconds=self._poll_seconds())
        if "retries" in experiments:
            found = self._with_retries(found)
        if "method_name" in experiments:
            found = replace(found, unknown_method=ask_canary(server, self.model, UNKNOWN_METHOD))
        if "timeout" in experiments:
            found = replace(found, slow_reply=self._slow_reply())
        if "grpc_threads" in experiments:
            found = replace(found, held_calls=self._held_calls(calls))
        return found

    def _poll_seconds(self) -> float:
        """The second version is published just after a poll, so it waits for a whole interval."""
        for version in (_GOOD, _BROKEN):
            start = time.monotonic()
            if not self._publish(version):
                return float("inf")
        return time.monotonic() - start

    def _with_retries(self, found: Measured) -> Measured:
        if not self._publish(_BROKEN):
            return found
        start = time.monotonic()
        while time.monotonic() < start + LONGEST_WAIT + _SLACK:
            self.server.wait_for_exit(_STEP)
            if gave_up := _GAVE_UP.search("\n".join(self.server.tail)):
                return replace(found, retries=int(gave_up[1]), retry_seconds=time.monotonic() - start)
        return found

    def _publish(self, version: int) -> bool:
        """Whether the server saw it in time."""
        if not (folder := self.base / str(version)).exists():
            draft = shutil.copytree(self.base / "1", self.base / "draft")
            if version == _BROKEN:
                (draft / "saved_model.pb").write_text("broken")
            open_to_all(draft)
            draft.rename(folder)
        end = time.monotonic() + POLL_WAIT
        while version not in self.server.status(self.model).versions:
            if time.monotonic() > end or self.server.wait_for_exit(_STEP):
                return False
        return True

    def _slow_reply(self) -> Reply | None:
        web, body = self.server.rest, rest.encode_request(NEVER_ANSWERS, {"x": INPUT})
        if web is None:
            return None
        return self.server.call(lambda _: web.predict(Address(self.model), body, {}, LONGEST_WAIT + _SLACK))

    def _held_calls(self, count: int) -> int | None:
        """A call that gets a thread waits until its deadline. Any other is refused at once."""
        grpc, deadline = self.server.grpc, self.server.deadline
        if grpc is None:
            return None
        seconds = _HOLD + 2 * count * _CALL_GAP
        call = partial(grpc.predict, Address(self.model), NEVER_ANSWERS, {"x": INPUT}, seconds)
        start, calls = time.monotonic(), []
        for _ in range(count):
            calls.append(in_background(call))
            deadline.sleep(_CALL_GAP)
        were_together = time.monotonic() - start < seconds - _HOLD / 2
        held = sum(result_of(each, deadline).status == "DEADLINE_EXCEEDED" for each in calls)
        return held if were_together else None
