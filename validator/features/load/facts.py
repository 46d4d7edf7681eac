"""What the burst and the load found."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from validator.calls.trial import Trial
from validator.core.findings import Subject
from validator.core.options import Load
from validator.launch.memory import Memory
from validator.runtimes.interface import Exit
from validator.traffic.outcome import Outcome, WrongOutput


@dataclass(frozen=True)
class Growth:
    """The server's memory while it got requests that it had never seen, one at a time."""

    of_shapes: bool  # otherwise it was their values that were new
    samples: tuple[tuple[int, int], ...]  # the number of requests so far, and bytes


@dataclass(frozen=True)
class LoadRun:
    """One signature under one load."""

    trial: Trial
    load: Load  # as it was sent
    is_burst: bool
    different_requests: int
    outcome: Outcome
    changed_alone: frozenset[str] = frozenset()  # outputs that differed afterwards too, with no load
    growth: Growth | None = None
    exit: Exit | None = None  # of a server that did not survive it

    @property
    def subject(self) -> Subject:
        return self.trial.subject

    @property
    def wrong(self) -> dict[str, WrongOutput]:
        return {name: each for name, each in self.outcome.wrong.items() if name not in self.changed_alone}

    @property
    def wrong_answers(self) -> int:
        return max((each.count for each in self.wrong.values()), default=0)

    @property
    def conditions(self) -> str:
        """To follow a statement: "with 4 clients"."""
        return f"at {self.load}" if self.load.rate else f"with {self.load}"


@dataclass(frozen=True)
class LoadRuns:
    runs: tuple[LoadRun, ...]  # for each signature, the burst comes first
    left_out: Mapping[Subject, str]  # with the reason
    # If the server died: what it had used before, and the size of its models on disk.
    memory_alone: Memory = field(default_factory=Memory)
    model_bytes: int = 0

    @property
    def asked(self) -> list[LoadRun]:
        return [run for run in self.runs if not run.is_burst]
