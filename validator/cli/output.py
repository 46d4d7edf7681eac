"""Sending a result to the terminal, to report files, and to GitHub."""

import os
import sys
from pathlib import Path
from typing import TextIO

from validator.cli import console
from validator.core.errors import UnavailableError
from validator.core.files import write_whole
from validator.core.report import Comparison, Report, Verdict
from validator.settings.setting import Values
from validator.settings.table import FORMATS


def deliver(result: Report | Comparison, given: Values) -> int:
    """Returns the exit code. A report that could not be written makes a pass unverified."""
    from validator.reports.formats import FORMATS as formatters
    from validator.reports.terminal import print_report

    targets = {row.name: given[row.name] for row in FORMATS if row.name in given}  # a file, or `-`
    screen = sys.stderr if "-" in targets.values() else sys.stdout
    complaints = [write_out(formatters[name](result), target) for name, target in targets.items()]
    lost = [complaint for complaint in complaints if complaint]
    try:
        with console.writing_to(screen):
            print_report(result, screen, verbose=given.get("verbose", False))
            if os.environ.get("GITHUB_ACTIONS") == "true":
                _tell_github(result, screen)
    except UnavailableError as error:
        lost.append(error.message)
    for complaint in lost:
        console.say(f"error: {complaint}")
    return result.exit_code or (Verdict.UNVERIFIED.exit_code if lost else 0)


def write_out(text: str, target: Path | str) -> str | None:
    """Write to a file, or for `-` to standard output. Returns what went wrong."""
    data = text.encode(errors="backslashreplace")
    try:
        if isinstance(target, Path):
            write_whole(target, data)
        else:
            with console.writing_to(sys.stdout):
                sys.stdout.buffer.write(data)
    except UnavailableError as error:
        return error.message
    except OSError as error:
        return f"Cannot write {target}: {error.strerror}."
    return None


def _tell_github(result: Report | Comparison, screen: TextIO) -> None:
    from validator.reports import github

    screen.write(github.annotations(result))
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(summary).open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.write(github.step_summary(result))
        except OSError as error:
            console.say(f"Cannot write the step summary {summary}: {error.strerror}.")
