"""The formats that a report can be written in."""

from collections.abc import Callable
from importlib import import_module

from validator.core.report import Comparison, Report

Render = Callable[[Report | Comparison], str]


def _on_demand(module: str) -> Render:
    def render(result: Report | Comparison) -> str:
        text: str = import_module(f"validator.reports.{module}").render(result)
        return text

    return render


FORMATS: dict[str, Render] = {
    "json": _on_demand("json_report"),
    "junit": _on_demand("junit"),
    "markdown": _on_demand("markdown"),
    "html": _on_demand("html"),
}
