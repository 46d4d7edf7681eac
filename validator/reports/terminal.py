"""The report that people read in a terminal or a CI log."""

from collections.abc import Iterable
from typing import TextIO

from validator.core.findings import Status
from validator.core.report import CommandName, Comparison, Report, SignatureRow
from validator.core.text import listing
from validator.reports import runs, summary, tables, wording
from validator.reports.screen import STYLES, Screen
from validator.reports.text import command
from validator.reports.wording import FindingGroup

_LABEL = 10
_INDENT = "  "
_MOST_LINES = 4  # of one finding's summaries or evidence, unless verbose


def print_report(result: Report | Comparison, file: TextIO, *, verbose: bool = False) -> None:
    screen = Screen(file)
    if isinstance(result, Comparison):
        _comparison(screen, result, verbose)
    else:
        _report(screen, result, verbose)
    screen.gap()
    verdict = (wording.outcome(result).upper(), f"bold {STYLES[wording.tone(result)]}")
    screen.line([verdict, ("  ", "")], f"{wording.headline(result)} {wording.tally(result)}".strip())
    file.flush()


def _report(screen: Screen, report: Report, verbose: bool) -> None:
    _facts(screen, summary.target(report) + (summary.launch(report) if verbose else []))
    for table in runs.overview(report):
        screen.table(table)
    for signature in report.signatures:
        _signature(screen, signature)
    screen.table(tables.backends(report))
    screen.gap()
    for group in wording.groups_of(report):
        if verbose or wording.is_shown(group.first, report):
            _group(screen, group, report, verbose)
    if verbose:
        for table in (tables.platforms(report), tables.flags(report.flags), tables.latencies(report)):
            screen.table(table)
        screen.table(tables.flag_comparison(report))
        screen.gap()
        _log(screen, report)
        _facts(screen, [*summary.requests(report), *summary.loads(report), *summary.costs(report)])
    else:
        for table in tables.shown(report):
            screen.table(table)
        screen.gap()
        _facts(screen, summary.results(report))
    _facts(screen, (("Wrote", output) for output in report.outputs))


def _comparison(screen: Screen, result: Comparison, verbose: bool) -> None:
    _facts(screen, runs.shared_facts(result))
    for table in runs.overview(result, everything=verbose):
        screen.table(table)
    if verbose:
        for run in runs.named(result):
            _heading(screen, run.name)
            _report(screen, run.report, verbose)
        return
    for section in runs.sections(result):
        _heading(screen, section.title)
        _facts(screen, section.lines)
        for group in section.groups:
            _group(screen, group, section.report, verbose)
    screen.gap()
    _facts(screen, dict.fromkeys(("Wrote", output) for run in result.runs for output in run.outputs))


def _heading(screen: Screen, text: str) -> None:
    screen.gap()
    screen.line([], text, "bold underline")


def _facts(screen: Screen, facts: Iterable[tuple[str, str]], indent: str = "", style: str = "") -> None:
    """Values after their labels. A label is not repeated."""
    previous = None
    for label, value in facts:
        screen.line([(indent + (label if label != previous else "").ljust(_LABEL), "dim")], value, style)
        previous = label


def _command(screen: Screen, label: str, line: str) -> None:
    screen.line([(_INDENT + label.ljust(_LABEL), "dim")], command(line), "cyan", wrap=False)


def _group(screen: Screen, group: FindingGroup, report: Report, verbose: bool) -> None:
    first = group.first
    if not wording.needs_attention(first):
        _quiet_group(screen, group, report, verbose)
        return
    screen.gap()
    label = (group.label.upper(), f"bold {STYLES[tables.TONES[group.label]]}")
    subjects = listing(group.subjects, len(group.subjects) if verbose else _MOST_LINES)
    screen.line([label, (f"  {first.id}  ", "bold")], subjects, "dim")
    for line in _cut(group.summaries, verbose):
        screen.line([(_INDENT, "")], line)
    if group.waiver:
        _facts(screen, [("Waived", group.waiver)], _INDENT)
    if verbose or not first.waived:
        _advice(screen, group, verbose)
    screen.gap()


def _advice(screen: Screen, group: FindingGroup, verbose: bool) -> None:
    first = group.first
    if first.cause and first.cause.rstrip(".") != first.summary:
        _facts(screen, [("Cause", first.cause)], _INDENT)
    if first.fix or group.fix_outcome:
        outcome = f" ({group.fix_outcome})" if group.fix_outcome else ""
        fix = f"{first.fix or ''}{outcome}".strip()
        _facts(screen, [("Fix", fix)], _INDENT, "green" if first.fix_verified else "")
    if first.fix_command:
        _command(screen, "Run", first.fix_command)
    _facts(screen, (("Evidence", line) for line in _cut(group.evidence, verbose)), _INDENT, "dim")


def _quiet_group(screen: Screen, group: FindingGroup, report: Report, verbose: bool) -> None:
    """A pass or a skip: a line or two, with no space around it."""
    first = group.first
    if report.command == CommandName.EXPLAIN and first.status is Status.PASS:
        line, *repeats = group.evidence or [first.summary]
        shown = line if verbose or len(line) <= 100 else line[:97] + "..."
        shown += "".join(f" ({repeat})" for repeat in repeats)
        screen.line([("harmless".ljust(_LABEL), STYLES[Status.PASS])], shown)
        screen.line([(" " * _LABEL, "")], f"{first.summary} {first.cause or ''}", "dim")
        return
    lead = [(group.label.ljust(6), STYLES[first.status]), (first.id.ljust(22) + "  ", "")]
    for finding in group.findings:
        subject = f"{finding.subject}: " if finding.subject and (verbose or len(group.findings) > 1) else ""
        blocked = f" (because of {first.blocked_by})" if first.blocked_by else ""
        screen.line(lead, subject + finding.summary + blocked)
    if verbose:
        for line in group.evidence:
            screen.line([(" " * 30, "")], line, "dim")


def _cut(lines: list[str], verbose: bool) -> list[str]:
    if verbose or len(lines) <= _MOST_LINES + 1:
        return lines
    return [*lines[:_MOST_LINES], f"and {len(lines) - _MOST_LINES} more (see --verbose)"]


def _signature(screen: Screen, row: SignatureRow) -> None:
    screen.gap()
    screen.line([(f"{row.subject}  ", "bold")], row.method, "dim")
    facts = [
        *(("Inputs", line) for line in tables.tensors(row.inputs.items()) or ["none"]),
        *(("Outputs", line) for line in tables.tensors(row.outputs.items())),
        *(("Needs", need) for need in row.needs),
    ]
    _facts(screen, facts, _INDENT)
    if row.curl:
        _command(screen, "Try", row.curl)


def _log(screen: Screen, report: Report) -> None:
    for kind, count, line, *meaning in tables.log(report).rows:
        times = "" if count == "1" else f" (x{count})"
        screen.line([(kind.ljust(_LABEL), STYLES[tables.TONES[kind]])], line + times)
        screen.line([(" " * _LABEL, "")], " ".join(meaning), "dim")
    screen.gap()
    _facts(screen, (("Log ends", line) for line in report.log_tail), style="dim")
    screen.gap()
