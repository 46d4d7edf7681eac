"""A report's labelled lines: what was validated, how it was started, and what the run measured."""

from collections import Counter

from validator.core.findings import Finding, Platform, Status
from validator.core.report import (
    CommandName,
    Compiler,
    Effect,
    FlagRow,
    Latency,
    Performance,
    PlatformRow,
    Report,
    Source,
    describe_memory,
)
from validator.core.text import listing, size
from validator.reports import load, tables, wording

Lines = list[tuple[str, str]]  # labels and values

_MOST_LATENCIES = 5
_FAMILIES = {  # those whose name does not say what they check
    "model": "model files",
    "xla": "XLA",
    "env": "variables",
    "wiring": "deployment file",
    "probe": "answers",
    "parity": "comparisons",
    "log": "server log",
}
_UPDATE = {"update.clients": "Clients", "update.drift": "Drift", "update.live": "Update"}
_ON_THE_CPU = "answers and latency are from the CPU"
_COMPILERS = {
    Compiler.REGISTERED: "the server has the {} compiler",
    Compiler.LINKED: "the image has the {} compiler, which was not tried",
    Compiler.MISSING: "the server has no {} compiler",
    Compiler.UNKNOWN: "it is not known whether the server has the {} compiler",
}


def target(report: Report) -> Lines:
    """What was validated."""
    target = report.target
    product = "TensorFlow" if target.runtime == "embedded" else "TF Serving"
    version = target.server_version and f"{product} {target.server_version}"
    runtime = target.runtime and f"{target.runtime} runtime"
    reason = f" ({target.platform_reason.rstrip('.')})" if target.platform_reason else ""
    return _filled(
        ("Model", target.model),
        ("Image", target.image),
        ("URL", target.url),
        ("Server", ", ".join(part for part in (version, runtime) if part)),
        ("Platform", target.platform and target.platform + reason),
        ("GPU", target.simulated_gpu and f"simulated {target.simulated_gpu}; {_ON_THE_CPU}"),
        *(("Note", note) for note in notes(report)),
    )


def notes(report: Report) -> list[str]:
    """Those that every reader needs."""
    return [note for note in report.target.notes if note not in report.target.engine_notes]


def launch(report: Report) -> Lines:
    """How the server was started, which a short report leaves out."""
    return _filled(
        ("Digest", report.target.digest),
        *(("Engine", note) for note in report.target.engine_notes),
        ("Added", " ".join(report.target.added)),
    )


def results(report: Report) -> Lines:
    """What a short report says in place of the tables and the checks that it leaves out."""
    if report.command == CommandName.EXPLAIN:
        return []
    lines = []
    if report.command == CommandName.VALIDATE:
        lines = [
            *requests(report),
            *_own_xla(report),
            *_flags(report),
            *_update(report),
            *_latencies(report),
            *loads(report),
        ]
    return [*lines, *costs(report), *_passed(report), *_skipped(report)]


def requests(*reports: Report) -> Lines:
    """Whose requests were sent. Where several models got different ones, their table says so."""
    models = [row for report in reports for row in report.models]
    if not models or not any(report.performance.latencies for report in reports):
        return []
    if given := tables.given_requests(models):
        return [("Requests", given)] if len(models) == 1 else []
    return [("Requests", "invented, or from a warmup file; give your own with --inputs")]


def xla(report: Report) -> Lines:
    """The compiler for the platform that the model will be deployed on."""
    platform = report.target.platform or ""
    row = report.platforms.get(platform)
    if row is None or row == PlatformRow():
        return []
    text = _COMPILERS[row.compiler].format(platform.upper())
    if row.enabled is not None:
        text = f"turned {'on' if row.enabled else 'off'}; {text}"
    if row.basis and platform == Platform.CUDA:
        text += f" (known from {wording.BASES[row.basis]})"
    return [("XLA", text)]


def _own_xla(report: Report) -> Lines:
    """As `xla`, unless a server that cannot compile has answered, and no XLA check has anything to say."""
    row = report.platforms.get(Platform.CPU, PlatformRow())
    answered = any(each.id == "probe.answer" and each.status is Status.PASS for each in report.checks)
    concerned = any(each.family == "xla" for each in report.checks)
    if report.target.platform == Platform.CPU and row.enabled is False and answered and not concerned:
        return [("XLA", "TensorFlow's compiler is off, and the model answered without it")]
    return xla(report)


def _flags(report: Report) -> Lines:
    """The user's flags that nothing is wrong with. The others have a table."""
    rows = (row for row in report.flags if row.source is Source.USER and not tables.is_faulty(row))
    return [("Flags", f"{row.flag} ({row.effect}{_why_unproved(row)})") for row in rows]


def _why_unproved(row: FlagRow) -> str:
    return f": {row.evidence[-1]}" if row.effect is Effect.ACCEPTED and row.evidence else ""


def _update(report: Report) -> Lines:
    """The figures of a rehearsed update, which are its result even when it passes."""
    found = list(filter(_is_of_update, wording.not_shown(report)))
    names_signature = len({each.subject for each in report.checks if each.id == "update.clients"}) > 1
    return [
        (_UPDATE[each.id], f"{each.subject}: {each.summary}" if names_signature else each.summary)
        for each in found
    ]


def _is_of_update(finding: Finding) -> bool:
    return finding.id in _UPDATE and finding.scope.model is not None and not finding.blocked_by


def _latencies(report: Report) -> Lines:
    twins = {each.subject for each in report.checks if each.same_as and each.id == "probe.answer"}
    rows = [row for row in report.performance.latencies if row.subject not in twins]
    rows.sort(key=lambda row: -(row.p50_ms or row.first_ms))
    lines = [f"{row.subject}: {_times(row)}" for row in rows[:_MOST_LATENCIES]]
    if len(rows) > _MOST_LATENCIES:
        lines.append(f"and {len(rows) - _MOST_LATENCIES} faster signatures")
    return [("Latency", line) for line in lines]


def _times(row: Latency) -> str:
    first = f"first {tables.duration(row.first_ms)}"
    if row.p50_ms is None:
        return f"{first} (not repeated)"
    return f"{first}, then median {tables.duration(row.p50_ms)}, p95 {tables.p95(row)}"


def loads(report: Report) -> Lines:
    return [line for row in report.performance.load for line in load.lines(row)]


def costs(report: Report) -> Lines:
    performance = report.performance
    seconds = performance.load_seconds
    on_gpu = performance.simulated_gpu_memory_bytes
    return _filled(
        ("Start-up", None if seconds is None else f"ready in {seconds:.1f} s"),
        ("Memory", describe_memory(performance)),
        ("Memory", _suggested_limit(performance)),
        ("Memory", f"at least {size(on_gpu)} on the GPU (simulated)" if on_gpu else None),
    )


def _suggested_limit(performance: Performance) -> str | None:
    if not (limit := performance.suggested_memory_limit_bytes):
        return None
    parts = {words: amount >> 20 for words, amount in performance.suggested_memory_parts.items()}
    if parts:  # the last takes what was rounded off, so that they add up
        parts[list(parts)[-1]] += (limit >> 20) - sum(parts.values())
    explained = " + ".join(f"{amount} {words}" for words, amount in parts.items() if amount)
    return f"suggested limit {limit >> 20} MiB" + (f" = {explained}" if explained else "")


def _passed(report: Report) -> Lines:
    names = _FAMILIES if report.target.image else {**_FAMILIES, "image": "server"}  # its program, on the host
    passed = (each.family for each in wording.not_shown(report) if each.status is Status.PASS)
    counts = (
        f"{name} ({count})" for name, count in Counter(names.get(each, each) for each in passed).items()
    )
    return _filled(("Passed", ", ".join(counts)))


def _skipped(report: Report) -> Lines:
    by_blocker: dict[str | None, dict[str, None]] = {}
    for finding in wording.not_shown(report):
        if finding.status is Status.SKIP and not _is_comparison(finding) and not _is_of_update(finding):
            by_blocker.setdefault(finding.blocked_by, {})[finding.id] = None
    lines = [listing(ids, 4) + (f" (because of {by})" if by else "") for by, ids in by_blocker.items()]
    return [("Skipped", line) for line in (*lines, *not_compared(report))]


def not_compared(report: Report) -> list[str]:
    """The checks of answers that were left out, wholly or in part, each with its reason."""
    subjects: dict[tuple[str, str], list[str]] = {}
    for finding in wording.not_shown(report):
        if _is_comparison(finding) and (finding.status is Status.SKIP or finding.partial):
            subjects.setdefault((finding.id, finding.summary), []).append(finding.subject)
    return [f"{check} ({listing(names, 2)}): {why}" for (check, why), names in subjects.items()]


def _is_comparison(finding: Finding) -> bool:
    return finding.family in ("parity", "probe") and not finding.blocked_by


def _filled(*lines: tuple[str, str | None]) -> Lines:
    return [(label, value) for label, value in lines if value]
