"""What happened under a load."""

from collections.abc import Mapping
from dataclasses import dataclass

from validator.core.report import LoadSample
from validator.inputs.request import Request
from validator.serving.reply import Reply
from validator.traffic.times import Times


@dataclass(frozen=True)
class Refusal:
    """Requests of one status that got no answer."""

    first: Reply
    at: float  # seconds from the start to the first
    count: int = 1


@dataclass(frozen=True)
class WrongOutput:
    """Answers in which one output was wrong. The other fields describe the first."""

    request: Request
    difference: str
    belongs_to: Request | None  # the other request whose answer it was
    count: int = 1


@dataclass(frozen=True)
class Outcome:
    protocol: str
    seconds: float  # until the last reply
    last_wait: float  # seconds from the end of sending to the last reply
    answered: int  # rightly or wrongly
    refusals: Mapping[str, Refusal]  # by status
    wrong: Mapping[str, WrongOutput]  # by output
    latency: Times  # of answered requests. At a rate, from when each was due
    lateness: Times  # at a rate: how long after it was due each request left, unless all clients were busy
    unsent: int  # at a rate: requests that were due, and still waited for a client at the end
    most_in_flight: int
    slowest: float  # seconds
    slowest_at: float  # seconds from the start to when that request was due
    timeline: tuple[LoadSample, ...]
    client_cores: float  # used by this process
    idle_cores: float | None  # of this machine
    server_cores: float | None
    throttled_seconds: float | None

    @property
    def refused(self) -> int:
        return sum(refusal.count for refusal in self.refusals.values())

    @property
    def sent(self) -> int:
        return self.answered + self.refused

    @property
    def requests_per_second(self) -> float:
        return self.answered / self.seconds

    @property
    def peak_memory(self) -> int | None:
        """The largest sample. `Instance.peak_memory` also knows what happened between samples."""
        return max((sample.memory_bytes or 0 for sample in self.timeline), default=0) or None
