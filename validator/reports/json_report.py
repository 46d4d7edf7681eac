"""The report for programs. report.schema.json, beside this file, describes it."""

import json
import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

from validator.core.report import Comparison, Report
from validator.core.version import __version__

SCHEMA = 1


def to_dict(result: Report | Comparison) -> dict[str, Any]:
    """The report as dicts, lists, strings, finite numbers, booleans and None."""
    head = {
        "schema": SCHEMA,
        "tool_version": __version__,
        "verdict": result.verdict.value,
        "exit_code": result.exit_code,
    }
    if isinstance(result, Comparison):
        return {**head, "runs": [to_dict(run) for run in result.runs]}
    return {**head, **_data(result)}


def render(result: Report | Comparison) -> str:
    text = json.dumps(to_dict(result), indent=2, allow_nan=False)
    # The same string to a JSON parser, but no `##[command]` to a CI runner that reads standard output.
    return text.replace("##", "#\\u0023") + "\n"


def _data(value: object) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):  # a lone surrogate, from a file name that is not UTF-8, is not valid JSON
        return value.encode("utf-8", "backslashreplace").decode()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if is_dataclass(value):
        names = [field.name for field in fields(value) if field.metadata.get("json", True)]
        return {name: _data(getattr(value, name)) for name in names}
    if isinstance(value, Mapping):
        return {_data(key): _data(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return [_data(each) for each in value]
    return value
