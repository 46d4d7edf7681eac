"""How much memory the server used, and what limit it needs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from validator.core.report import MemoryMeasure
from validator.runtimes.interface import Charge

_HEADROOM = 1.25
_STEP = 64 << 20


@dataclass(frozen=True)
class Memory:
    charge: Charge | None = None
    resident: int | None = None  # the sum of the processes' peaks
    reserves: Mapping[str, int] = field(default_factory=dict)  # further parts of the limit, as in `parts`

    @property
    def measure(self) -> MemoryMeasure | None:
        """A peak is preferred to one sample, which misses what loading the model took."""
        if self.charge and self.charge.is_peak:
            return MemoryMeasure.CGROUP_PEAK
        if self.resident:
            return MemoryMeasure.RESIDENT
        return MemoryMeasure.CGROUP_CURRENT if self.charge else None

    @property
    def peak(self) -> int | None:
        is_charged = self.charge and self.measure is not MemoryMeasure.RESIDENT
        return self.charge.total if self.charge and is_charged else self.resident

    @property
    def page_cache(self) -> int | None:
        """The part of `peak` that the kernel drops before it kills the server."""
        is_charged = self.charge and self.measure is not MemoryMeasure.RESIDENT
        return self.charge.page_cache if self.charge and is_charged else None

    @property
    def used(self) -> int | None:
        """The part of `peak` that a limit must hold."""
        return self.peak and self.peak - (self.page_cache or 0)

    @property
    def parts(self) -> dict[str, int]:
        """The bytes that add up to the suggested limit, by the words that follow each in the report.

        The resident size includes the server's code, for which a container is charged only if it is the
        first on its machine to read that. The kernel drops code before it kills, so a reserve that is
        needed only for a moment can take the code's place.
        """
        if not (used := self.used):
            return {}
        code = (self.resident or 0) - used - sum(self.reserves.values())
        parts = {"at the peak": used, **self.reserves, "for the server's code": code}
        parts = {words: amount for words, amount in parts.items() if amount > 0}
        needed = sum(parts.values())
        return {**parts, "of headroom": _rounded(used * _HEADROOM + needed - used) - needed}

    @property
    def suggested_limit(self) -> int | None:
        return sum(self.parts.values()) or None


def with_headroom(needed: float) -> int:
    return _rounded(needed * _HEADROOM)


def _rounded(amount: float) -> int:
    return math.ceil(amount / _STEP) * _STEP
