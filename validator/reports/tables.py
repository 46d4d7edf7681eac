"""A report's tables as plain cells, for the terminal, Markdown and HTML to draw in their own ways."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from validator.core.findings import Status
from validator.core.report import Benefit, CommandName, Effect, Figures, FlagRow, Latency, ModelRow, Report
from validator.core.text import counted
from validator.reports import wording

_LOG_KINDS = {
    Status.FAIL: "fault",
    Status.SKIP: "secondary",
    Status.PASS: "harmless",
    Status.UNVERIFIED: "unknown",
}
_CHANGED = "changed"
PASS_WITH_WARNINGS = "pass, with warnings"
# How to colour the words that judge something: as one of the statuses.
TONES: dict[str, Status] = {
    **{status: status for status in Status},
    **{kind: status for status, kind in _LOG_KINDS.items()},
    Effect.EFFECTIVE: Status.PASS,
    **dict.fromkeys((Effect.IGNORED, Effect.MISPARSED, Effect.REJECTED), Status.FAIL),
    Effect.INERT: Status.WARN,
    Benefit.BETTER: Status.PASS,
    Benefit.WORSE: Status.WARN,
    _CHANGED: Status.WARN,
    PASS_WITH_WARNINGS: Status.WARN,
    wording.BLOCKED: Status.FAIL,
    wording.WAIVED: Status.SKIP,
}
_SOUND = (Effect.EFFECTIVE, Effect.ACCEPTED, Effect.OVERRIDDEN)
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


def platforms(report: Report) -> Table:
    """It has no colours: a missing compiler is a fault only where a check says that the model needs it."""
    enabled = {True: "yes", False: "no", None: "unknown"}
    rows = (
        (
            name,
            row.compiler,
            enabled[row.enabled],
            row.basis and wording.BASES[row.basis],
            "; ".join(row.evidence),
        )
        for name, row in report.platforms.items()
    )
    return table("XLA", ("Platform", "XLA compiler", "Enabled", "Known from", "Evidence"), rows, evidence=4)


def is_faulty(row: FlagRow) -> bool:
    return row.effect not in _SOUND


def shown(report: Report) -> list[Table]:
    """Those of a short report. Outside validation, the compilers and the flags are the answer."""
    if report.command == CommandName.VALIDATE:
        return [flags(filter(is_faulty, report.flags)), flag_comparison(report)]
    return [platforms(report), flags(report.flags)]


def folded(report: Report) -> list[Table]:
    """What `shown` leaves out."""
    every = (platforms(report), flags(report.flags))
    return [each for each in every if each.rows and each not in shown(report)]


def flags(rows: Iterable[FlagRow]) -> Table:
    cells = ((row.flag, row.source, row.effect, "; ".join(row.evidence)) for row in rows)
    return table("Flags", ("Flag", "From", "Effect", "Evidence"), cells, 2, evidence=3)


def flag_comparison(report: Report) -> Table:
    """Two rows for each setting. The signature is named only if there are several."""
    compared, rows = report.flag_comparisons, []
    has_refusals = any(
        each.with_setting.refused_share or each.without_setting.refused_share for each in compared
    )
    is_one_signature = len({each.subject for each in compared}) == 1
    for each in compared:
        verdict = (_CHANGED if each.changed_answer else "same", each.result)
        sides = (("with", each.with_setting, verdict), ("without", each.without_setting, ("", "")))
        for side, figures, judged in sides:
            signature = None if is_one_signature else each.subject
            rows.append((signature, f"{side} {each.setting}", *_figures(figures, has_refusals), *judged))
    load = f"Under {compared[0].load}" if compared else ""
    measures = ("Requests/s (range)", "Refused", "p95", "First request", "Memory")
    return table("Flag comparison", ("Signature", load, *measures, "Answers", "Result"), rows, 7, 8)


def _figures(figures: Figures, has_refusals: bool) -> tuple[str | None, ...]:
    rates = (figures.requests_per_second, *figures.requests_per_second_range)
    median, lowest, highest = (f"{rate:,.0f}" if rate >= 10 else f"{rate:.1f}" for rate in rates)
    return (
        f"{median} ({lowest}-{highest})",
        f"{figures.refused_share:.0%}" if has_refusals else None,
        duration(figures.p95_ms),
        duration(figures.first_ms),
        f"{figures.peak_memory_bytes / (1 << 20):,.0f} MiB" if figures.peak_memory_bytes else None,
    )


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
    return table(
        f"Passed and skipped checks ({len(rows)})", ("Status", "Check", "Subject", "Summary"), rows, 0
    )


def given_requests(models: Sequence[ModelRow]) -> str:
    """How many of the user's requests these models got. Empty if none."""
    counts = {"--inputs": sum(row.inputs for row in models), "--expect": sum(row.expected for row in models)}
    return ", ".join(f"{count:,} from {option}" for option, count in counts.items() if count)


def p95(row: Latency) -> str:
    return f"{duration(row.p95_ms)} ({counted(row.samples, 'sample')})"


def tensors(named: Iterable[tuple[str, str]]) -> list[str]:
    return [f"{name}: {form}" for name, form in named]


def duration(milliseconds: float | None) -> str | None:
    if milliseconds is None:
        return None
    if milliseconds >= 999.5:
        return f"{milliseconds / 1000:.1f} s"
    return f"{milliseconds:.1f} ms" if milliseconds < 9.95 else f"{milliseconds:.0f} ms"
