"""Markdown, for merge-request comments and GitHub's step summary."""

import html
import re
from collections.abc import Iterable, Iterator

from validator.core.report import Comparison, Report, SignatureRow
from validator.core.text import listing
from validator.reports import runs, summary, tables, wording
from validator.reports.tables import Table
from validator.reports.text import command, plain
from validator.reports.wording import FindingGroup

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&#$!]|^[-+=]|(?<=^\d)[.)]|(?<=^\d\d)[.)]|:(?=//)|(?<=www)\.")
_MARKS = {"fail": "❌", "unverified": "❔", "warn": "⚠️", "pass": "✅", "skip": "⏭️", wording.WAIVED: "🔕"}


def render(result: Report | Comparison) -> str:
    return "\n\n".join(blocks(result)) + "\n"


def blocks(result: Report | Comparison) -> Iterator[str]:
    """Whole paragraphs, tables and folds, the most important first, so that the page can be cut anywhere."""
    yield f"## {_MARKS[wording.tone(result)]} validate-serving: {wording.outcome(result)}"
    yield _text(f"{wording.headline(result)} {wording.tally(result)}")
    if isinstance(result, Report):
        yield from _report(result, "###")
        return
    yield _facts(runs.shared_facts(result))
    yield from map(_table, runs.overview(result))
    for section in runs.sections(result):
        yield f"### {_text(section.title)}"
        if section.lines:
            yield _facts(section.lines)
        for group in section.groups:
            yield from _group(group, "####")
    yield "### Each run in full"
    for run in runs.named(result):
        title = f"{_MARKS[wording.tone(run.report)]} <code>{html.escape(plain(run.name))}</code>"
        yield _fold(title, "\n\n".join(_report(run.report, "####")))


def _report(report: Report, heading: str) -> Iterator[str]:
    if listed := _facts(summary.target(report)):
        yield listed
    yield from map(_table, runs.overview(report))
    for group in wording.groups_of(report):
        if wording.is_shown(group.first, report):
            yield from _group(group, heading)
    for signature in report.signatures:
        yield from _signature(signature, heading)
    for table in (tables.backends(report), *tables.shown(report)):
        if table.rows:
            yield f"{heading} {table.title}\n\n{_table(table)}"
    if listed := _facts([*summary.results(report), *(("Wrote", output) for output in report.outputs)]):
        yield f"{heading} Summary\n\n{listed}"
    if launch := list(filter(None, [_facts(summary.launch(report)), *map(_table, tables.folded(report))])):
        yield _fold(wording.LAUNCH, "\n\n".join(launch))
    for table in (tables.quiet(report), tables.latencies(report), tables.log(report)):
        if table.rows:
            yield _fold(table.title, _table(table))
    if report.log_tail:
        yield _fold("End of the server log", _code(map(plain, report.log_tail)))


def _group(group: FindingGroup, heading: str) -> Iterator[str]:
    first = group.first
    subjects = f" ({_text(listing(group.subjects, 10))})" if group.subjects else ""
    yield f"{heading} {_MARKS[group.label]} {group.label.upper()} {_text(first.id)}{subjects}"
    yield from map(_text, group.summaries)
    if advice := _facts([("Waived", group.waiver), ("Cause", first.cause), (group.fix_label, first.fix)]):
        yield advice
    if first.fix_command:
        yield "**Run:**\n\n" + _code([command(first.fix_command)], "sh")
    if group.evidence:
        yield "**Evidence:**\n\n" + _code(map(plain, group.evidence))


def _signature(row: SignatureRow, heading: str) -> Iterator[str]:
    yield f"{heading} {_text(row.subject)} ({_text(row.method)})"
    inputs, outputs = ("; ".join(tables.tensors(side.items())) for side in (row.inputs, row.outputs))
    yield _facts([("Inputs", inputs or "none"), ("Outputs", outputs), ("Needs", "; ".join(row.needs))])
    if row.curl:
        yield _code([command(row.curl)], "sh")


def _text(text: str) -> str:
    escaped = _MARKUP.sub(lambda found: "\\" + found[0], plain(text).strip())
    return escaped.replace("@", "@<!-- -->")  # a comment would notify whoever has that name


def _facts(facts: Iterable[tuple[str, str | None]]) -> str:
    return "\n".join(f"- **{label}:** {_text(value)}" for label, value in facts if value)


def _code(lines: Iterable[str], language: str = "text") -> str:
    body = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}{language}\n{body}\n{fence}"


def _table(table: Table) -> str:
    def cell(column: int, text: str) -> str:
        tone = tables.TONES.get(text) if column in table.judging else None
        return f"{_MARKS[tone]} {text}" if tone and tone not in wording.QUIET else _text(text)

    rows = [
        [_text(heading) for heading in table.headings],
        ["---"] * len(table.headings),
        *([cell(column, text) for column, text in enumerate(row)] for row in table.rows),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _fold(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"
