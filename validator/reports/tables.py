"""A report's tables as plain cells, for the terminal, Markdown and HTML to draw in their own ways."""

from collections.abc import Iterable
from dataclasses import dataclass

from validator.core.findings import Status
from validator.core.report import Compiler, Effect, FlagRow, Report, Source, describe_memory
from validator.core.text import size
from validator.reports import wording

_LOG_KINDS = {Status.FAIL: "fault", Status.PASS: "harmless", Status.UNVERIFIED: "unknown"}
PASS_WITH_WARNINGS = "pass, with warnings"
# How to colour the words that judge something: as one of the statuses.
TONES: dict[str, Status] = {
    **{status: status for status in Status},
    **{kind: status for status, kind in _LOG_KINDS.items()},
    **dict.fromkeys((Compiler.REGISTERED, Effect.EFFECTIVE), Status.PASS),
    **dict.fromkeys((Compiler.MISSING, Effect.IGNORED, Effect.MISPARSED, Effect.REJECTED), Status.FAIL),
    **dict.fromkeys((Compiler.LINKED, Compiler.UNKNOWN), Status.UNVERIFIED),
    Effect.INERT: Status.WARN,
    PASS_WITH_WARNINGS: Status.WARN,
    wording.WAIVED: Status.SKIP,
}
_UNREMARKABLE = (Effect.EFFECTIVE, Effect.ACCEPTED, Effect.OVERRIDDEN)
NONE = "-"


@dataclass(frozen=True)
class Table:
    title: str
    headings: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    judging: tuple[int, ...] = ()  # the columns whose words are in TONES
    evidence: int | None = None  # the column that only supports the others


def table(
    title: str,
    headings: Iterable[str],
    rows: Iterable[Iterable[object]],
    *judging: int,
    evidence: int | None = None,
) -> Table:
    """Columns in which every cell is empty are left out."""
    names = tuple(headings)
    cells = [["" if cell is None else str(cell) for cell in row] for row in rows]
    kept = [column for column in range(len(names)) if any(row[column] for row in cells)]
    return Table(
        title,
        tuple(names[column] for column in kept),
        tuple(tuple(row[column] or NONE for column in kept) for row in cells),
        tuple(kept.index(column) for column in judging if column in kept),
        kept.index(evidence) if evidence in kept else None,
    )


def target_facts(report: Report) -> list[tuple[str, str]]:
    """What was validated, as labels and values."""
    target = report.target
    product = "TensorFlow" if target.runtime == "embedded" else "TF Serving"
    version = target.server_version and f"{product} {target.server_version}"
    runtime = target.runtime and f"{target.runtime} runtime"
    reason = f" ({target.platform_reason.rstrip('.')})" if target.platform_reason else ""
    facts = [
        ("Model", target.model),
        ("Image", target.image),
        ("URL", target.url),
        ("Server", ", ".join(part for part in (version, runtime) if part)),
        ("Platform", target.platform and target.platform + reason),
        ("GPU", target.simulated_gpu and f"simulated {target.simulated_gpu}"),
        *(("Note", note) for note in target.notes),
    ]
    return [(label, value) for label, value in facts if value]


def launch_facts(report: Report) -> list[tuple[str, str]]:
    """What a short report can do without."""
    facts = [("Digest", report.target.digest), ("Added", " ".join(report.target.added))]
    return [(label, value) for label, value in facts if value]


def cost_facts(report: Report) -> list[tuple[str, str]]:
    performance = report.performance
    seconds, limit = performance.load_seconds, performance.suggested_memory_limit_bytes
    memory = [describe_memory(performance), f"request a limit of {limit >> 20} MiB" if limit else None]
    on_gpu = performance.simulated_gpu_memory_bytes
    facts = [
        ("Load", None if seconds is None else f"ready in {seconds:.1f} s"),
        ("Memory", "; ".join(filter(None, memory))),
        ("Memory", f"at least {size(on_gpu)} on the GPU (simulated)" if on_gpu else None),
    ]
    return [(label, value) for label, value in facts if value]


def platforms(report: Report) -> Table:
    enabled = {True: "yes", False: "no", None: "unknown"}
    rows = (
        (name, row.compiler, enabled[row.enabled], row.basis, "; ".join(row.evidence))
        for name, row in report.platforms.items()
    )
    return table("XLA", ("Platform", "XLA compiler", "Enabled", "Basis", "Evidence"), rows, 1, evidence=4)


def is_remarkable(row: FlagRow) -> bool:
    """The user's flags always are; the image's and ours, only when something is wrong with them."""
    return row.source is Source.USER or row.effect not in _UNREMARKABLE


def flags(rows: Iterable[FlagRow]) -> Table:
    cells = ((row.flag, row.source, row.effect, "; ".join(row.evidence)) for row in rows)
    return table("Flags", ("Flag", "From", "Effect", "Evidence"), cells, 2, evidence=3)


def latencies(report: Report) -> Table:
    rows = (
        (row.subject, duration(row.first_ms), duration(row.p50_ms), duration(row.p95_ms), row.samples or None)
        for row in report.performance.latencies
    )
    return table("Latency", ("Signature", "First", "Median", "p95", "Samples"), rows)


def backends(report: Report) -> Table:
    rows = (
        (row.framework, row.version, ", ".join(row.registered), row.requested, row.ran_on)
        for row in report.backends
    )
    return table("Backends", ("Framework", "Version", "Registered", "Asked for", "Ran on"), rows)


def log(report: Report) -> Table:
    rows = ((_LOG_KINDS.get(n.status, n.status), n.count, n.line, n.explanation) for n in report.log)
    return table("Server log", ("Kind", "Times", "Line", "Meaning"), rows, 0)


def quiet(report: Report) -> Table:
    """The findings that a report does not spell out."""
    rows = [(each.status, each.id, each.subject, each.summary) for each in wording.not_shown(report)]
    return table(f"Other checks ({len(rows)})", ("Status", "Check", "Subject", "Summary"), rows, 0)


def tensors(named: Iterable[tuple[str, str]]) -> list[str]:
    return [f"{name}: {form}" for name, form in named]


def duration(milliseconds: float | None) -> str | None:
    if milliseconds is None:
        return None
    if milliseconds >= 999.5:
        return f"{milliseconds / 1000:.1f} s"
    return f"{milliseconds:.1f} ms" if milliseconds < 9.95 else f"{milliseconds:.0f} ms"
