"""Sending a result to the terminal, to report files, and to GitHub."""

import os
import sys
import tempfile
from pathlib import Path
from typing import TextIO

from validator.cli import console
from validator.core.errors import UnavailableError, UsageError
from validator.core.files import write_whole
from validator.core.report import Comparison, Report, Verdict
from validator.settings.setting import Values
from validator.settings.table import FORMATS


def _targets(given: Values) -> Values:
    """Format -> the file for that report, or `-`."""
    return {row.name: given[row.name] for row in FORMATS if row.name in given}


def require_writable(given: Values) -> None:
    """Find out now, not after a long run, that a report has nowhere to go."""
    targets = _targets(given)
    places = [target if target == "-" else target.resolve() for target in targets.values()]
    if len(set(places)) < len(places):
        raise UsageError(
            "Two reports would go to the same place.",
            "Give each its own file. Only one can go to standard output (-).",
        )
    for name, target in targets.items():
        if target == "-":
            continue
        if target.is_dir():
            raise UsageError(f"--{name} {target} is a folder.", "Name a file.")
        if not target.exists() or target.is_file():
            try:
                folder = next(parent for parent in target.resolve().parents if parent.exists())
                tempfile.TemporaryFile(dir=folder).close()
            except OSError as error:
                raise UsageError(f"Cannot write --{name} {target}: {error.strerror}.") from error


def deliver(result: Report | Comparison, given: Values) -> int:
    """Returns the exit code. A report that could not be written makes a pass unverified."""
    from validator.reports.formats import FORMATS as formatters
    from validator.reports.terminal import print_report

    targets = _targets(given)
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
