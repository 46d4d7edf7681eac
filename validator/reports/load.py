"""A load's figures as lines of a summary, and as plots over time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from validator.core.options import Load
from validator.core.report import LoadRow
from validator.core.text import size
from validator.reports.tables import duration

_PROTOCOLS = {"grpc": "gRPC", "rest": "REST"}
_MIB = 1 << 20

Points = Sequence[tuple[float, float | None]]


@dataclass(frozen=True)
class Plot:
    """Both axes start at zero. Points are percentages of the width and the height, from the top left."""

    title: str
    top: str
    right: str
    lines: Mapping[str, str]  # by name


def lines(row: LoadRow) -> Iterator[tuple[str, str]]:
    """Each with its label."""
    rate = f"{row.requests_per_second:,.{0 if row.requests_per_second >= 100 else 1}f}"
    yield "Load", f"{heading(row)}, for {row.seconds:.1f} s"
    times = {"median": row.p50_ms, "p95": row.p95_ms, "p99": row.p99_ms}
    known = ", ".join(f"{name} {duration(time)}" for name, time in times.items() if time is not None)
    yield "Reached", f"{rate} answers a second; {known or 'too few for percentiles'}"
    refused = ", ".join(f"{count:,} refused ({cause})" for cause, count in row.refused.items())
    wrong = f"{row.wrong:,} wrong" if row.wrong else "none wrong"
    yield "Sent", f"{row.requests:,} requests: {refused or 'none refused'}, {wrong}"
    if row.server_cores is not None:
        memory = f" and up to {size(row.peak_memory_bytes)}" if row.peak_memory_bytes else ""
        throttled = f", throttled for {row.throttled_seconds:.1f} s" if row.throttled_seconds else ""
        server = f"server {row.server_cores:.2f} cores{memory}{throttled}"
        yield "Used", f"{server}; our client {row.client_cores:.2f} cores"
    if row.caveat:
        yield "Caveat", f"{row.caveat} The server may do better elsewhere."


def heading(row: LoadRow) -> str:
    return f"{row.subject}: {Load(row.concurrency, row.rate)} over {_PROTOCOLS[row.protocol]}"


def plots(row: LoadRow) -> list[Plot]:
    latency = {
        "slowest": [(sample.seconds, sample.slowest_ms) for sample in row.timeline],
        "median": [(sample.seconds, sample.p50_ms) for sample in row.timeline],
    }
    memory = [(sample.seconds, sample.memory_bytes and sample.memory_bytes / _MIB) for sample in row.timeline]
    growth = [(requests, amount / _MIB) for requests, amount in row.memory_by_new_requests]
    found = (
        _plot("Latency", "ms", "s", latency),
        _plot("Memory", "MiB", "s", {"memory": memory}),
        _plot("Memory afterwards, with new requests", "MiB", "requests", {"memory": growth}),
    )
    return list(filter(None, found))


def _plot(title: str, y_unit: str, x_unit: str, series: Mapping[str, Points]) -> Plot | None:
    known = {name: [(x, y) for x, y in points if y] for name, points in series.items()}
    every = [point for points in known.values() for point in points]
    if len(every) <= len(series):
        return None
    right, top = (max(values) for values in zip(*every, strict=True))
    top = float(f"{top * 1.1:.2g}")
    drawn = {
        name: " ".join(f"{100 * x / right:.1f},{100 - 100 * y / top:.1f}" for x, y in points)
        for name, points in known.items()
    }
    return Plot(title, f"{top:,g} {y_unit}", f"{round(right, 1):,g} {x_unit}", drawn)
