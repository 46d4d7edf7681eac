"""How much memory the server used, and what limit it needs."""

import math
from dataclasses import dataclass

from validator.core.report import MemoryMeasure
from validator.runtimes.interface import Charge

_HEADROOM = 1.25
_STEP = 64 << 20


@dataclass(frozen=True)
class Memory:
    charge: Charge | None = None
    resident: int | None = None  # the sum of the processes' peaks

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
    def suggested_limit(self) -> int | None:
        """The resident size counts too. It includes the server's code, for which a container is charged
        only if it is the first on its machine to read that."""
        charged = self.charge.total - (self.charge.page_cache or 0) if self.charge else 0
        needed = max(charged, self.resident or 0)
        return math.ceil(needed * _HEADROOM / _STEP) * _STEP or None
