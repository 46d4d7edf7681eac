"""The formats that a report can be written in."""

from functools import partial
from importlib import import_module

from validator.core.report import Comparison, Report


def _render(module: str, result: Report | Comparison) -> str:
    """Imports only the format that is asked for."""
    return str(import_module(f"validator.reports.{module}").render(result))


_MODULES = {"json": "json_report", "junit": "junit", "markdown": "markdown", "html": "html"}
FORMATS = {name: partial(_render, module) for name, module in _MODULES.items()}
