"""Expected answers as JSON text that reads well in a diff, and reads back exactly."""

import json
from collections.abc import Mapping, Sequence

import numpy as np

from validator.core.tensors import Tensor, dtype_of
from validator.inputs.request import Expectation
from validator.serving.packed_json import Json
from validator.serving.rest import to_json

_INDENT = "  "


def expected_document(expectation: Expectation, model: str | None, version: int | None) -> dict[str, Json]:
    """A REST body with its outputs. The model and the version are named only if they are given."""
    request = expectation.request
    address = {"model_name": model, "model_version": version}
    return {
        **{key: value for key, value in address.items() if value is not None},
        "signature_name": request.signature,
        "inputs": {name: _short(request.inputs[name]) for name in sorted(request.inputs)},
        "outputs": {name: _short(expectation.outputs[name]) for name in sorted(expectation.outputs)},
    }


def as_json_lines(documents: Sequence[Json]) -> str:
    return "".join(_one_line(document) + "\n" for document in documents)


def as_json(documents: Sequence[Json]) -> str:
    """A list, with each row of each tensor on a line of its own."""
    return _block("[", [_indented(document, 1) for document in documents], "]", 0) + "\n"


def _indented(value: Json, depth: int) -> str:
    if isinstance(value, Mapping) and value:
        members = [f"{_one_line(key)}: {_indented(member, depth + 1)}" for key, member in value.items()]
        return _block("{", members, "}", depth)
    if isinstance(value, list) and value:
        return _block("[", [_one_line(row) for row in value], "]", depth)
    return _one_line(value)


def _block(opening: str, items: Sequence[str], closing: str, depth: int) -> str:
    body = ",\n".join(_INDENT * (depth + 1) + item for item in items)
    return f"{opening}\n{body}\n{_INDENT * depth}{closing}"


def _one_line(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)


def _short(tensor: Tensor) -> Json:
    """With 0.1 for a float32 0.1, which as a Python float is 0.10000000149011612."""
    if dtype_of(tensor) not in ("float32", "float16", "bfloat16"):
        return to_json(tensor)
    exact = tensor.astype(np.float64)
    printable = tensor.astype(np.float32) if dtype_of(tensor) == "bfloat16" else tensor
    short = printable.astype(str).astype(np.float64)
    return np.where(short.astype(tensor.dtype) == tensor, short, exact).tolist()
