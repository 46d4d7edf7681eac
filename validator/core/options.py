"""How a validation is carried out and judged, as opposed to what is deployed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Load:
    """The traffic that the server is to take."""

    concurrency: int | None = None  # clients that each wait for an answer; at a rate, the most in flight
    rate: float | None = None  # requests a second
    duration: float | None = None
    protocol: str | None = None  # "grpc" or "rest"

    @property
    def is_stated(self) -> bool:
        return bool(self.concurrency or self.rate)

    @property
    def seconds(self) -> float:
        return self.duration or 10

    def __bool__(self) -> bool:
        """Whether more is asked for than the short burst of every run."""
        return self.is_stated or self.duration is not None

    def __str__(self) -> str:
        if not self.rate:
            return "1 client" if self.concurrency == 1 else f"{self.concurrency} clients"
        most = f" (at most {self.concurrency} in flight)" if self.concurrency else ""
        return f"{self.rate:g} requests a second{most}"


@dataclass(frozen=True)
class Options:
    signatures: tuple[str, ...] = ()
    inputs: tuple[Path, ...] = ()
    in_memory: Mapping[Path, object] = field(default_factory=dict)  # the inputs that are no files, by name
    expect: tuple[Path, ...] = ()
    write_expected: Path | None = None
    baseline: Path | None = None
    max_drift: float | None = None
    live_update: bool | None = None  # None: with a baseline, if new versions arrive in a running server
    rtol: float | None = None
    atol: float | None = None
    max_latency_ms: float | None = None
    load: Load = Load()
    compare_flags: bool = False
    write_warmup: Path | None = None
    reference: bool = True
    verify_fix: bool = True
    simulate_gpu: bool = True
    trust_model: bool = False  # let a model that touches other files run on this machine
    fail_fast: bool = False
    strict: bool = False
    timeout: float = 900
    allow_unverified: tuple[str, ...] = ()
    select: tuple[str, ...] = ()
    ignore: Mapping[str, str] = field(default_factory=dict)  # id or family -> the reason, or ""
    given_name: str = ""  # that of the model's folder or archive
    baseline_name: str = ""  # likewise
    other_models: frozenset[str] = frozenset()  # recorded requests that name one of these are not ours

    def counts(self, check: str) -> bool:
        """Whether this check has a say in the exit code."""
        if covering(self.ignore, check):
            return False
        return not self.select or bool(covering(self.select, check))


def covering(names: Iterable[str], check: str) -> str | None:
    """The first of these ids and families that includes the check."""
    return next((name for name in names if name in (check, check.partition(".")[0])), None)
