"""The result of a run: everything that any report format shows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from validator.core.findings import Basis, Finding, Status, Word
from validator.core.text import size


class Verdict(Word):
    PASS = "pass"
    FAIL = "fail"
    UNVERIFIED = "unverified"

    @classmethod
    def of(cls, findings: Iterable[Finding]) -> "Verdict":
        statuses = {finding.status for finding in findings}
        if Status.FAIL in statuses:
            return cls.FAIL
        return cls.UNVERIFIED if Status.UNVERIFIED in statuses else cls.PASS

    @property
    def exit_code(self) -> int:
        return {Verdict.PASS: 0, Verdict.FAIL: 1, Verdict.UNVERIFIED: 3}[self]


class CommandName(Word):
    VALIDATE = "validate"
    INSPECT = "inspect"
    EXPLAIN = "explain"
    BACKENDS = "backends"
    BUILD = "build"


class Compiler(Word):
    REGISTERED = "registered"
    LINKED = "linked"  # in the binary, not run
    MISSING = "missing"
    UNKNOWN = "unknown"


class Effect(Word):
    EFFECTIVE = "effective"
    ACCEPTED = "accepted"  # parsed; nothing to observe
    INERT = "inert"  # cancelled by another setting
    OVERRIDDEN = "overridden"
    IGNORED = "ignored"
    MISPARSED = "misparsed"
    REJECTED = "rejected"


class Source(Word):
    IMAGE = "image"
    USER = "user"
    VALIDATOR = "validator"


@dataclass(frozen=True)
class Target:
    """What was validated."""

    runtime: str | None = None
    image: str | None = None
    digest: str | None = None
    server_version: str | None = None
    platform: str | None = None
    platform_reason: str | None = None
    model: str | None = None
    added: tuple[str, ...] = ()  # the flags that we added to the launch
    notes: tuple[str, ...] = ()  # what the reader must know, such as that no image was checked
    simulated_gpu: str | None = None  # the one on which the server created a device
    url: str | None = None  # of a server that was already running
    # Those of `notes` that only say which engine was used.
    engine_notes: tuple[str, ...] = field(default=(), metadata={"json": False})


@dataclass(frozen=True)
class PlatformRow:
    compiler: Compiler = Compiler.UNKNOWN
    basis: Basis | None = None
    enabled: bool | None = None
    evidence: tuple[str, ...] = ()


@dataclass(frozen=True)
class FlagRow:
    flag: str
    source: Source
    effect: Effect
    evidence: tuple[str, ...] = ()


@dataclass(frozen=True)
class Latency:
    """One signature's times over gRPC. The percentiles are None when there was no time to repeat it."""

    subject: str
    first_ms: float
    p50_ms: float | None = None
    p95_ms: float | None = None
    samples: int = 0


@dataclass(frozen=True)
class LoadSample:
    """One moment of a load. The times are of the requests that were answered since the last sample."""

    seconds: float
    answered: int  # so far
    p50_ms: float | None
    slowest_ms: float | None
    memory_bytes: int | None  # the server's, without its code and other files


@dataclass(frozen=True)
class LoadRow:
    """One signature under the load. A percentile is None without enough answers to mean it."""

    subject: str
    protocol: str
    concurrency: int | None
    rate: float | None
    seconds: float
    requests: int
    requests_per_second: float  # that were answered
    p50_ms: float | None
    p95_ms: float | None
    p99_ms: float | None
    refused: Mapping[str, int]  # by cause
    wrong: int
    server_cores: float | None
    client_cores: float
    throttled_seconds: float | None
    peak_memory_bytes: int | None  # of the samples
    timeline: tuple[LoadSample, ...]
    memory_by_new_requests: tuple[tuple[int, int], ...] = ()  # sent afterwards: how many so far, and bytes
    caveat: str | None = None  # why the server could do better than these figures


class Benefit(Word):
    BETTER = "better"
    WORSE = "worse"
    NOISE = "within noise"


@dataclass(frozen=True)
class Figures:
    """The medians of several launches under one load."""

    requests_per_second: float
    requests_per_second_range: tuple[float, float]  # of the launches
    refused_share: float
    p95_ms: float | None
    first_ms: float
    peak_memory_bytes: int | None

    def __str__(self) -> str:
        p95 = f", p95 {self.p95_ms:,.1f} ms" if self.p95_ms else ""
        refused = f" ({self.refused_share:.0%} refused)" if self.refused_share else ""
        rate = f"{self.requests_per_second:,.1f} requests a second{refused}"
        return f"{rate}{p95}, first request {self.first_ms:,.1f} ms"


@dataclass(frozen=True)
class FlagComparison:
    """One performance setting on one signature, against launches without it."""

    subject: str
    setting: str
    load: str
    result: Benefit
    with_setting: Figures
    without_setting: Figures
    changed_answer: str | None = None  # how an answer differs without it


class MemoryMeasure(Word):
    CGROUP_PEAK = "cgroup_peak"  # the most that the container was charged
    CGROUP_CURRENT = "cgroup_current"  # its charge after the requests, where no peak can be read
    RESIDENT = "resident"  # the sum of its processes' peaks, with the libraries that they share


@dataclass(frozen=True)
class Performance:
    load_seconds: float | None = None
    peak_memory_bytes: int | None = None
    latencies: tuple[Latency, ...] = ()
    memory_measure: MemoryMeasure | None = None  # what `peak_memory_bytes` is
    page_cache_bytes: int | None = None  # of the container's charge, after the requests
    suggested_memory_limit_bytes: int | None = None
    simulated_gpu_memory_bytes: int | None = None  # the peak; a real GPU needs at least this
    suggested_memory_parts: Mapping[str, int] = field(default_factory=dict)  # they add up to the limit
    load: tuple[LoadRow, ...] = ()


def describe_memory(performance: Performance) -> str | None:
    """The figure, with what it measures."""
    if performance.peak_memory_bytes is None:
        return None
    amount = size(performance.peak_memory_bytes)
    if performance.memory_measure is None:
        return f"peak memory {amount}"
    if performance.memory_measure is MemoryMeasure.RESIDENT:
        return f"peak memory {amount} (resident size, with shared libraries)"
    cache = performance.page_cache_bytes or 0
    detail = f", with {size(cache)} of page cache" if cache >= 1 << 20 else ""
    if performance.memory_measure is MemoryMeasure.CGROUP_PEAK:
        return f"peak memory {amount} (charged to the container{detail})"
    return f"memory {amount} (charged to the container after the requests{detail}; the peak is not known)"


@dataclass(frozen=True)
class LogNote:
    """One kind of line in the server's log: `fail` for a fault, `pass` if harmless, else `unverified`."""

    status: Status
    line: str
    count: int
    explanation: str


@dataclass(frozen=True)
class SignatureRow:
    """A signature, as `inspect --model` shows it. Tensors map a name to text such as `float32 [?, 3]`."""

    subject: str
    method: str
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    needs: tuple[str, ...] = ()
    curl: str | None = None


@dataclass(frozen=True)
class BackendRow:
    """One framework in an export or client environment."""

    framework: str
    version: str | None = None
    registered: tuple[str, ...] = ()
    requested: str | None = None
    ran_on: str | None = None


@dataclass(frozen=True)
class ModelRow:
    """One model of a server, under the name that it is served by."""

    name: str
    verdict: Verdict
    inputs: int = 0  # how many requests it got from --inputs
    expected: int = 0  # and from --expect


@dataclass(frozen=True)
class Report:
    """`verdict` is what was found; `exit_code` is what `--strict` and waivers made of it."""

    verdict: Verdict
    exit_code: int
    checks: tuple[Finding, ...]
    command: CommandName = CommandName.VALIDATE
    target: Target = Target()
    platforms: Mapping[str, PlatformRow] = field(default_factory=dict)  # "cpu" and "cuda"
    flags: tuple[FlagRow, ...] = ()
    performance: Performance = Performance()
    log: tuple[LogNote, ...] = ()
    log_tail: tuple[str, ...] = ()
    signatures: tuple[SignatureRow, ...] = ()
    backends: tuple[BackendRow, ...] = ()
    outputs: tuple[str, ...] = ()  # files and images that the run left behind on purpose
    models: tuple[ModelRow, ...] = ()
    flag_comparisons: tuple[FlagComparison, ...] = ()

    @property
    def failures(self) -> tuple[Finding, ...]:
        """The failed checks that were not waived."""
        return tuple(check for check in self.checks if check.status is Status.FAIL and not check.waived)


@dataclass(frozen=True)
class Comparison:
    """Several models, several images, or both: a run of each model on the first image, then on the next."""

    runs: tuple[Report, ...]

    @property
    def models(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(run.target.model for run in self.runs if run.target.model))

    @property
    def by_image(self) -> list[list[Report]]:
        """An image that was given twice has two lists."""
        groups: list[list[Report]] = []
        for run in self.runs:
            others = [other.target for other in groups[-1]] if groups else []
            is_repeat = any(other.model == run.target.model for other in others)
            # A model that was never served may not know which image its runtime would have used.
            images = {target.image for target in (*others, run.target) if target.image and target.runtime}
            if not groups or is_repeat or len(images) > 1:
                groups.append([])
            groups[-1].append(run)
        return groups

    @property
    def failures(self) -> tuple[Finding, ...]:
        return tuple(failure for run in self.runs for failure in run.failures)

    @property
    def verdict(self) -> Verdict:
        found = {run.verdict for run in self.runs}
        return next((worst for worst in (Verdict.FAIL, Verdict.UNVERIFIED) if worst in found), Verdict.PASS)

    @property
    def exit_code(self) -> int:
        codes = {run.exit_code for run in self.runs}
        return 1 if 1 in codes else max(codes, default=0)
