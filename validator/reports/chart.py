"""Where the marks of the latency chart go. The scale is logarithmic: first calls are far slower."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from validator.core.report import Latency

_MARGIN = 6.0  # percent of the width, for the labels of the outer ticks
_LEAST_MS = 0.01


@dataclass(frozen=True)
class Chart:
    """Positions are percentages of the width, so that the chart narrows and its text does not shrink."""

    ticks: tuple[tuple[float, str], ...]
    rows: tuple[tuple[Latency, dict[str, float]], ...]  # marks by name: first, p50, p95


def chart_of(latencies: Sequence[Latency]) -> Chart | None:
    decades = [_decades(row) for row in latencies]
    known = [decade for marks in decades for decade in marks.values()]
    if not known:
        return None
    low = math.floor(min(known))
    high = max(math.ceil(max(known)), low + 1)

    def place(decade: float) -> float:
        return round(_MARGIN + (100 - 2 * _MARGIN) * (decade - low) / (high - low), 2)

    ticks = tuple((place(decade), _label(decade)) for decade in range(low, high + 1))
    marks = ({name: place(decade) for name, decade in row.items()} for row in decades)
    return Chart(ticks, tuple(zip(latencies, marks, strict=True)))


def _decades(row: Latency) -> dict[str, float]:
    times = {"first": row.first_ms, "p50": row.p50_ms, "p95": row.p95_ms}
    return {
        name: math.log10(max(time, _LEAST_MS))
        for name, time in times.items()
        if time is not None and math.isfinite(time)
    }


def _label(decade: int) -> str:
    return f"{10.0**decade:g} ms" if decade < 3 else f"{10.0 ** (decade - 3):g} s"
