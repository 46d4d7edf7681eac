"""A result that has several runs: their names, the tables that compare them, and what they share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from validator.core.findings import Finding, Status
from validator.core.report import Comparison, MemoryMeasure, ModelRow, Report, Verdict
from validator.core.text import listing, size
from validator.reports import summary, tables, wording
from validator.reports.tables import NONE, Table, duration, table
from validator.reports.wording import FindingGroup

_Item = tuple[str, str] | FindingGroup  # a labelled line, or something that needs attention
_MOST_NAMES = 5  # in a heading; the table has them all


@dataclass(frozen=True)
class NamedRun:
    report: Report
    model: str  # each is empty if the job has only one
    image: str

    @property
    def name(self) -> str:
        target = self.report.target
        named = " on ".join(filter(None, (self.model, self.image)))
        return named or target.image or target.runtime or self.report.command


@dataclass(frozen=True)
class Section:
    """The notes and the trouble that some runs have in common."""

    title: str
    report: Report  # the first of those runs
    lines: summary.Lines
    groups: list[FindingGroup]


def named(result: Report | Comparison) -> list[NamedRun]:
    """Each run with a name of its own, even if one image was given twice."""
    if isinstance(result, Report):
        return [NamedRun(result, "", "")]
    columns = result.by_image
    images = [column[0].target.image or column[0].target.runtime or "" for column in columns]
    images = [
        name if images.count(name) == 1 else f"{name} ({place})" for place, name in enumerate(images, 1)
    ]
    models = _short_paths(result.models) if len(result.models) > 1 else {}
    return [
        NamedRun(run, models.get(run.target.model or "", ""), image if len(columns) > 1 else "")
        for image, column in zip(images, columns, strict=True)
        for run in column
    ]


def shared_facts(result: Comparison) -> list[tuple[str, str]]:
    """What was validated, as labels and values."""
    if len(result.models) > 1:
        folder = "/".join(_shared_parts(result.models))
        facts = [("Models", f"{len(result.models)}" + (f", in {folder}" if folder else ""))]
    else:
        facts = [("Model", model) for model in result.models]
    if len(result.by_image) > 1:
        facts += dict.fromkeys(("Image", run.image) for run in named(result))
    else:
        about_the_server = (summary.target(run) for run in result.runs)
        each = [[fact for fact in found if fact[0] not in ("Model", "Note")] for found in about_the_server]
        facts += _longest(each)
        facts += summary.xla(max(result.runs, key=_known_compilers))
    if len(result.models) > 1:
        facts += summary.requests(*result.runs)
    else:  # it got the same requests on every image
        facts += _longest(map(summary.requests, result.runs))
    return [*facts, *(("Note", note) for note in _shared_notes(result))]


def _longest(choices: Iterable[summary.Lines]) -> summary.Lines:
    return max(choices, key=len)


def _known_compilers(report: Report) -> int:
    """The more that a run found out about XLA, the higher."""
    return sum((row.basis is not None) + (row.enabled is not None) for row in report.platforms.values())


def _shared_notes(result: Comparison) -> list[str]:
    """Those of every run that got as far as a runtime."""
    notes = [summary.notes(run) for run in result.runs if run.target.runtime]
    return [note for note in notes[0] if all(note in each for each in notes)] if len(notes) > 1 else []


def overview(result: Report | Comparison, *, everything: bool = True) -> list[Table]:
    """The tables that give each run's or each model's verdict. There is none for one model on one image."""
    runs = named(result)
    if isinstance(result, Report):
        return [_models_of_one_server(result)] if len(result.models) > 1 else []
    if len(result.models) <= 1:
        return [_checks_by_image(runs, everything)]
    if len(result.by_image) == 1:
        return [_models(runs)]
    models = list(dict.fromkeys(run.model for run in runs))
    in_order = sorted(runs, key=lambda run: models.index(run.model))
    by_model = ((run.model, run.image, *(cost(run.report) for cost in _COSTS.values())) for run in in_order)
    return [
        _models_by_image(runs),
        table("Costs", ("Model", "Image", *_COSTS), (row for row in by_model if any(row[2:]))),
    ]


def sections(result: Comparison) -> list[Section]:
    """What needs attention. What several runs say alike is said once, under all their names."""
    runs = named(result)
    shared = _shared_notes(result)
    found: dict[object, tuple[_Item, list[int]]] = {}
    for place, run in enumerate(runs):
        notes = (("Note", note) for note in summary.notes(run.report) if note not in shared)
        for line in (*notes, *(("Skipped", line) for line in summary.not_compared(run.report))):
            found.setdefault(line, (line, []))[1].append(place)
        for group in wording.groups_of(run.report):
            if wording.needs_attention(group.first):  # the evidence and the command are the first run's
                key = repr([replace(each, evidence=(), fix_command=None) for each in group.findings])
                found.setdefault(key, (group, []))[1].append(place)
    by_runs: dict[tuple[int, ...], list[_Item]] = {}
    for item, places in found.values():
        by_runs.setdefault(tuple(places), []).append(item)
    in_order = sorted(by_runs.items(), key=lambda pair: (len(pair[0]) < len(runs), pair[0]))
    return [_section([runs[place] for place in places], runs, items) for places, items in in_order]


def _section(some: Sequence[NamedRun], runs: Sequence[NamedRun], items: Sequence[_Item]) -> Section:
    lines = [item for item in items if isinstance(item, tuple)]
    groups = [item for item in items if isinstance(item, FindingGroup)]
    if len(some) > 1 and any(group.first.fix_command for group in groups):
        lines.append(("Note", f"The command and the evidence below are for {some[0].name}."))
    return Section(_title(some, runs), some[0].report, lines, groups)


def _title(some: Sequence[NamedRun], runs: Sequence[NamedRun]) -> str:
    def part(kind: str, name_of: Callable[[NamedRun], str]) -> tuple[str, int]:
        names = list(dict.fromkeys(map(name_of, some)))
        is_every = len(names) > 1 and len(names) == len(set(map(name_of, runs)))
        return f"every {kind}" if is_every else listing(names, _MOST_NAMES), len(names)

    models, model_count = part("model", lambda run: run.model)
    images, image_count = part("image", lambda run: run.image)
    if model_count * image_count != len(some):
        return listing((run.name for run in some), _MOST_NAMES)
    title = " on ".join(filter(None, (models, images)))
    return f"E{title[1:]}" if title.startswith(("every model", "every image")) else title


def _checks_by_image(runs: Sequence[NamedRun], everything: bool) -> Table:
    """Each check's worst outcome on each image. The short form has only the checks worth a look."""
    reports = [run.report for run in runs]
    rows: list[Sequence[object]] = [["TF Serving", *(report.target.server_version for report in reports)]]
    for check in dict.fromkeys(finding.id for report in reports for finding in report.checks):
        worst = [_worst(finding for finding in report.checks if finding.id == check) for report in reports]
        cells = [wording.label_of(finding) if finding else NONE for finding in worst]
        is_trouble = any(finding and wording.needs_attention(finding) for finding in worst)
        if everything or is_trouble or len(set(cells)) > 1:
            rows.append([check, *cells])
    rows += ([label, *map(measure, reports)] for label, measure in _COSTS.items())
    verdicts = [{row.name: row.verdict for row in report.models} for report in reports]
    if any(len(by_name) > 1 for by_name in verdicts):
        names = dict.fromkeys(name for by_name in verdicts for name in by_name)
        rows += ([f"Model {name}", *(by_name.get(name) for by_name in verdicts)] for name in names)
    rows.append(["Verdict", *map(wording.outcome, reports)])
    headings = ("Check", *_short_names([run.image for run in runs]))
    return table("Checks by image", headings, (row for row in rows if any(row[1:])), *range(1, len(headings)))


def _models(runs: Sequence[NamedRun]) -> Table:
    requests = _requests([run.report.models for run in runs])
    rows = (
        (
            run.model,
            wording.outcome(run.report),
            given,
            _p95(run.report),
            _memory(run.report),
            _trouble(run.report.checks),
        )
        for run, given in zip(runs, requests, strict=True)
    )
    return table(
        "Models", ("Model", "Verdict", "Requests", "Latency p95", "Peak memory", "Checks to look at"), rows, 1
    )


def _models_by_image(runs: Sequence[NamedRun]) -> Table:
    images = list(dict.fromkeys(run.image for run in runs))
    by_model: dict[str, dict[str, Report]] = {}
    for run in runs:
        by_model.setdefault(run.model, {})[run.image] = run.report
    requests = _requests([max((each.models for each in row.values()), key=len) for row in by_model.values()])
    rows = (
        (
            model,
            *(_outcome(row[image]) if image in row else None for image in images),
            given,
            _trouble(finding for report in row.values() for finding in report.checks),
        )
        for (model, row), given in zip(by_model.items(), requests, strict=True)
    )
    headings = ("Model", *_short_names(images), "Requests", "Checks to look at")
    return table("Models by image", headings, rows, *range(1, len(images) + 1))


def _outcome(report: Report) -> str:
    warned = any(finding.status is Status.WARN and not finding.waived for finding in report.checks)
    outcome = wording.outcome(report)
    return tables.PASS_WITH_WARNINGS if warned and outcome == Verdict.PASS else outcome


def _models_of_one_server(report: Report) -> Table:
    requests = _requests([(row,) for row in report.models])
    rows = (
        (
            row.name,
            row.verdict,
            given,
            _trouble(finding for finding in report.checks if finding.scope.model == row.name),
        )
        for row, given in zip(report.models, requests, strict=True)
    )
    return table("Models", ("Model", "Verdict", "Requests", "Checks to look at"), rows, 1)


def _requests(models: Sequence[Sequence[ModelRow]]) -> list[str]:
    """Whose requests each model got. All are empty if the user gave none."""
    cells = [tables.given_requests(rows) for rows in models]
    return [cell or "none of yours" for cell in cells] if any(cells) else cells


def _trouble(findings: Iterable[Finding]) -> str:
    shown = sorted(filter(wording.needs_attention, findings), key=_severity)
    return (
        listing(dict.fromkeys(f"{each.id} ({wording.label_of(each)})" for each in shown), 3) if shown else ""
    )


def _severity(finding: Finding) -> tuple[bool, bool, int]:
    is_quiet = not wording.needs_attention(finding)
    return is_quiet, bool(finding.waived), wording.WORST_FIRST.index(finding.status)


def _worst(findings: Iterable[Finding]) -> Finding | None:
    return min(findings, key=_severity, default=None)


def _load_time(report: Report) -> str | None:
    seconds = report.performance.load_seconds
    return None if seconds is None else f"{seconds:.1f} s"


def _first_request(report: Report) -> str | None:
    return duration(max((row.first_ms for row in report.performance.latencies), default=None))


def _p95(report: Report) -> str | None:
    repeated = [row for row in report.performance.latencies if row.p95_ms]
    return tables.p95(max(repeated, key=lambda row: row.p95_ms or 0)) if repeated else None


def _memory(report: Report) -> str | None:
    memory = report.performance.peak_memory_bytes
    labels = {MemoryMeasure.RESIDENT: " resident", MemoryMeasure.CGROUP_CURRENT: " at the end"}
    measure = report.performance.memory_measure
    return None if memory is None else size(memory) + (labels.get(measure, "") if measure else "")


# The times of requests are those of the slowest signature.
_COSTS = {
    "Start-up": _load_time,
    "First request": _first_request,
    "Latency p95": _p95,
    "Peak memory": _memory,
}


def _shared_parts(paths: Sequence[str]) -> list[str]:
    """The folders that all these paths begin with."""
    shared = []
    for parts in zip(*(path.split("/")[:-1] for path in paths), strict=False):
        if len(set(parts)) > 1:
            break
        shared.append(parts[0])
    return shared if any(shared) else []


def _short_paths(paths: Sequence[str]) -> dict[str, str]:
    shared = len(_shared_parts(paths))
    return {path: "/".join(path.split("/")[shared:]) for path in paths}


def _short_names(images: Sequence[str]) -> Sequence[str]:
    """Column headings: only the tags of one repository, or else the last parts, if those differ."""
    is_one_repository = len({name.rpartition(":")[0] for name in images}) == 1
    tags = [name.rpartition(":")[2] for name in images] if is_one_repository else images
    last_parts = [PurePath(name).name for name in tags]
    return last_parts if len(set(last_parts)) == len(images) else images
