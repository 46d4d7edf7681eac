"""What happened in one launch of the server."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from validator.core.findings import Platform, Subject, Word
from validator.diagnosis.diagnosis import Diagnosis, Entry
from validator.facts.memory import Memory
from validator.facts.trial import Call, Trial
from validator.runtimes.interface import Exit
from validator.serving.gpu_log import GpuLog
from validator.serving.markers import Marker
from validator.serving.reply import Reply


@dataclass(frozen=True)
class Ports:
    """As the server sees them. None where the deployment turns a protocol off, or we cannot speak it."""

    grpc: int | None
    rest: int | None
    metrics_path: str | None = None


class Route(Word):
    """A way into XLA."""

    MUST_COMPILE = "must-compile function"
    ON_DEMAND = "on-demand op"
    CLUSTER = "auto-clustering"

    @property
    def test_model(self) -> str:
        """What reports call this route's canary."""
        uses = {
            Route.MUST_COMPILE: "jit_compile=True",
            Route.ON_DEMAND: "an XLA op",
            Route.CLUSTER: "auto-clustering",
        }
        return f"test model with {uses[self]}"


@dataclass(frozen=True)
class Canary:
    """One call of a tiny model of ours."""

    route: Route
    platform: Platform | None  # None without evidence of where it ran
    reply: Reply
    diagnosis: Diagnosis | None
    compiled: bool | None  # None if neither a counter nor the log could tell
    evidence: tuple[str, ...]

    @property
    def works(self) -> bool:
        """Whether XLA compiled it, and it answered."""
        return self.reply.ok and bool(self.compiled)


@dataclass(frozen=True)
class FatalCall:
    """The request that the server did not survive."""

    subject: Subject
    call: Call


@dataclass(frozen=True)
class Run:
    """One launch, up to the end of the requests that it was started for."""

    ready: bool
    ports: Ports
    exit: Exit | None = None
    log: tuple[Entry, ...] = ()
    tail: tuple[str, ...] = ()
    markers: Mapping[Marker, str] = field(default_factory=dict)  # the first line of each kind
    has_rest: bool = False
    server_logged: bool = True  # false if the log holds only the entrypoint's lines
    load_seconds: float | None = None
    load_errors: Mapping[Subject, str] = field(default_factory=dict)  # of versions, on a ready server
    memory: Memory = field(default_factory=Memory)
    trials: tuple[Trial, ...] = ()
    fatal_call: FatalCall | None = None
    flag_effects: Mapping[str, str] = field(default_factory=dict)  # flag -> what we saw of its effect
    canaries: tuple[Canary, ...] = ()
    gpu_log: GpuLog = field(default_factory=GpuLog)

    def entries(self, *rules: str) -> list[Entry]:
        return [entry for entry in self.log if entry.diagnosis and entry.diagnosis.rule in rules]


@dataclass(frozen=True)
class CanaryResults:
    """None stands for what was not tried."""

    run: Run | None = None  # with the deployment's own settings
    without_xla_flags: Run | None = None
    missing_ops: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Warmup:
    """The warmup files that we wrote, and the launch that was to load them."""

    paths: tuple[Path, ...]
    records: int
    run: Run


@dataclass(frozen=True)
class WrittenAnswers:
    """What came of --write-expected."""

    path: Path | None  # None if nothing was written
    notes: tuple[str, ...] = ()
