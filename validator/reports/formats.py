"""The formats that a report can be written in."""

from collections.abc import Callable
from functools import partial
from importlib import import_module

from validator.core.report import Comparison, Report


def _render(module: str, result: Report | Comparison) -> str:
    """Imports only the format that is asked for."""
    return str(import_module(f"validator.reports.{module}").render(result))


FORMATS: dict[str, Callable[[Report | Comparison], str]] = {
    "json": partial(_render, "json_report"),
    "junit": partial(_render, "junit"),
    "markdown": partial(_render, "markdown"),
    "html": partial(_render, "html"),
}
