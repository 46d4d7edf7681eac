"""What happened in one launch of the server."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from validator.calls.canary import Canary
from validator.calls.trial import Call, Trial
from validator.core.findings import SERVER, Subject
from validator.diagnosis.diagnosis import Entry
from validator.launch.memory import Memory
from validator.runtimes.interface import Exit
from validator.serving.gpu_log import GpuLog
from validator.serving.markers import Marker


@dataclass(frozen=True)
class Ports:
    """As the server sees them. None where the deployment turns a protocol off, or we cannot speak it."""

    grpc: int | None
    rest: int | None
    metrics_path: str | None = None


@dataclass(frozen=True)
class LaunchRecord:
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
    fatal_call: Call | None = None  # the request that the server did not survive
    canaries: tuple[Canary, ...] = ()
    gpu_log: GpuLog = field(default_factory=GpuLog)
    signs: Mapping[tuple[str, str], int] = field(default_factory=dict)  # a count of `signs_in` the log

    @property
    def fatal_subject(self) -> Subject:
        return self.trials[-1].subject if self.fatal_call else SERVER

    def entries(self, *rules: str) -> list[Entry]:
        return [entry for entry in self.log if entry.diagnosis and entry.diagnosis.rule in rules]
