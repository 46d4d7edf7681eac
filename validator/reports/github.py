"""What GitHub Actions shows by itself: annotations, and the step summary."""

from collections import Counter

from validator.core.findings import Status
from validator.core.report import Comparison, Report
from validator.core.text import listing
from validator.reports import markdown, runs, wording
from validator.reports.text import plain
from validator.reports.wording import FindingGroup

MOST_ANNOTATIONS = 10  # of each level: GitHub drops a step's further ones
SUMMARY_BYTES = 900_000  # GitHub refuses a step's summary above 1 MiB, and others may write to it too
_CUT = (
    "The rest is left out, because a step summary may hold only 1 MiB. The other report formats have it all."
)


def annotations(result: Report | Comparison) -> str:
    """Workflow commands for standard output or error, a line each. Empty if there is nothing to say."""
    lines = []
    used: Counter[str] = Counter()
    for run in runs.named(result):
        for group in wording.groups_of(run.report):
            level = _level(group, run.report)
            if level is None or used[level] == MOST_ANNOTATIONS:
                continue
            used[level] += 1
            where = [run.name] if isinstance(result, Comparison) else []
            title = " ".join([*where, group.first.id, listing(group.subjects, 3)]).strip()
            message = "\n".join(map(plain, wording.details_of(group)))
            lines.append(f"::{level} title={_property(plain(title))}::{_message(message)}\n")
    return "".join(lines)


def step_summary(result: Report | Comparison) -> str:
    """The Markdown report, to append to the file that GITHUB_STEP_SUMMARY names."""
    kept, room = [], SUMMARY_BYTES
    for block in markdown.blocks(result):
        room -= len(block.encode()) + 2
        if room < len(_CUT):
            kept.append(_CUT)
            break
        kept.append(block)
    return "\n\n".join(kept) + "\n\n"


def _level(group: FindingGroup, report: Report) -> str | None:
    if wording.blocks(group.first, report):
        return "error"
    if group.first.status in wording.QUIET:
        return None
    return "warning" if group.first.status is Status.WARN and not group.first.waived else "notice"


def _message(text: str) -> str:
    return text.replace("%", "%25").replace("\n", "%0A")


def _property(text: str) -> str:
    return _message(text).replace(":", "%3A").replace(",", "%2C")
