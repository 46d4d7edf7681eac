"""How a validation is carried out and judged, as opposed to what is deployed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Options:
    signatures: tuple[str, ...] = ()
    inputs: tuple[Path, ...] = ()
    expect: tuple[Path, ...] = ()
    write_expected: Path | None = None
    baseline: Path | None = None
    rtol: float | None = None
    atol: float | None = None
    max_latency_ms: float | None = None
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
