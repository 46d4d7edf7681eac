"""The JSON of REST's predict call, in its row (`instances`) and columnar (`inputs`) forms."""

import base64
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import dtypes
from .dtypes import Array, DataType, Tensors
from .status import Code, ServingError, invalid

_CARRIED = {
    "float",
    "double",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint32",
    "uint64",
    "bool",
    "string",
}
_JSON_TYPES = {str: "String", int: "Number", float: "Number", dict: "Object", list: "Array"}
_MOST_DIMENSIONS = 32


def parse(body: bytes) -> dict[str, Any]:
    if not body:
        raise invalid("JSON Parse error: The document is empty")
    try:
        document = json.loads(body.decode(errors="surrogateescape"))
    except (ValueError, RecursionError) as error:
        raise invalid(f"JSON Parse error: {error}") from error
    if not isinstance(document, dict):
        raise bad_value(document, "Is not object")
    if not isinstance(document.get("signature_name", ""), str):
        raise bad_value(document, "'signature_name' key must be a string value.")
    return document


def dump(document: Any) -> bytes:
    """Strings that are not UTF-8 go out byte for byte, as TF Serving sends them."""
    return json.dumps(document, ensure_ascii=False).encode(errors="surrogateescape")


def read_inputs(document: Mapping[str, Any], types: Mapping[str, DataType]) -> Tensors:
    if "instances" in document and "inputs" in document:
        fault = "Not formatted correctly expecting only one of 'inputs' or 'instances' keys to exist "
        raise bad_value(document, fault)
    if "inputs" in document:
        return _read_columns(document["inputs"], types)
    if "instances" not in document:
        raise invalid("Missing 'inputs' or 'instances' key")
    if not isinstance(document["instances"], list):
        raise bad_value(document, "Expecting 'instances' to be an list/array")
    if not document["instances"]:
        raise bad_value(document, "No values in 'instances' array")
    try:
        return _read_columns(_to_columns(document["instances"], types), types)
    except ServingError as error:
        raise invalid(f"Failed to process element of 'instances' list. Error: {error}") from error


def write_outputs(outputs: Tensors, as_rows: bool) -> dict[str, Any]:
    if not outputs:
        raise invalid("Cannot convert empty tensor map to JSON")
    columns = {name: _to_json(name, array) for name, array in outputs.items()}
    bare = next(iter(columns.values()))
    if not as_rows:
        return {"outputs": columns if len(columns) > 1 else bare}
    for name, array in outputs.items():
        if array.ndim == 0:
            raise invalid(f"Tensor name: {name} has no shape information ")
        if len(array) != len(bare):
            raise invalid(
                f"Tensor name: {name} has inconsistent batch size: {len(array)} expecting: {len(bare)}"
            )
    if len(columns) == 1:
        return {"predictions": bare}
    rows = zip(*columns.values(), strict=True)
    return {"predictions": [dict(zip(columns, row, strict=True)) for row in rows]}


def shortest(values: Any) -> Any:
    """Numbers as float32 with no more digits than it takes to read them back exactly."""
    return np.asarray(values, np.float32).astype(str).astype(np.float64).tolist()


def is_bytes(value: Any) -> bool:
    return isinstance(value, str) or _is_base64(value)


def to_bytes(value: Any) -> bytes:
    try:
        if isinstance(value, str):
            return value.encode(errors="surrogateescape")
        return base64.b64decode(value["b64"] + "=" * (-len(value["b64"]) % 4), validate=True)
    except UnicodeError as error:
        raise invalid("JSON Parse error: The surrogate pair in string is invalid.") from error
    except ValueError as error:
        raise invalid("Unable to base64 decode") from error


def bad_value(value: Any, fault: str) -> ServingError:
    return invalid(f"JSON Value: {json.dumps(value)[:256]} {fault}")


def _is_base64(value: Any) -> bool:
    return isinstance(value, dict) and len(value) == 1 and isinstance(value.get("b64"), str)


def _is_named(value: Any) -> bool:
    return isinstance(value, dict) and not _is_base64(value)


def _to_columns(instances: list[Any], types: Mapping[str, DataType]) -> Any:
    if not _is_named(instances[0]):
        if len(types) > 1:
            raise invalid("instances is a plain list, but expecting list of objects")
        return instances
    for instance in instances:
        if not _is_named(instance) or instance.keys() != types.keys():
            raise bad_value(instance, f"keys must be equal to: {','.join(sorted(types))}")
    return {name: [instance[name] for instance in instances] for name in types}


def _read_columns(columns: Any, types: Mapping[str, DataType]) -> Tensors:
    if not _is_named(columns):
        if len(types) > 1:
            raise invalid(
                "inputs is a plain value/list, but expecting an object as multiple input tensors "
                "required as per tensorinfo_map"
            )
        columns = dict.fromkeys(types, columns)
    for name in types:
        if name not in columns:
            raise invalid(f"Missing named input: {name} in 'inputs' object.")
    return {name: _to_array(columns[name], kind) for name, kind in types.items()}


def _to_array(value: Any, kind: DataType) -> Array:
    shape: list[int] = []
    level = [value]
    while level and isinstance(level[0], list) and len(shape) < _MOST_DIMENSIONS:
        size = len(level[0])
        for item in level:
            if not isinstance(item, list):
                raise bad_value(item, f"found at incorrect level: {len(shape)}")
            if len(item) != size:
                raise invalid(
                    f"Encountered list at unexpected size: {len(item)} at level: {len(shape)} "
                    f"expected size: {size}"
                )
        shape.append(size)
        level = [child for item in level for child in item]
    with np.errstate(over="ignore"):
        return np.array(_elements(level, kind), kind.numpy).reshape(shape)


def _elements(values: list[Any], kind: DataType) -> list[Any]:
    if values and kind.name not in _CARRIED:
        message = f"Conversion of JSON Value: {json.dumps(values[0])} to type: {kind.name}"
        raise ServingError(Code.UNIMPLEMENTED, message)
    family = kind.numpy.kind
    whole = range(-(2**63), 2**64)
    if family in "iu":
        whole = range(np.iinfo(kind.numpy).min, np.iinfo(kind.numpy).max + 1)
    for value in values:
        if family == "O":
            fits = is_bytes(value)
        elif family == "b":
            fits = type(value) is bool
        else:
            fits = value in whole if type(value) is int else type(value) is float and family == "f"
        if not fits:
            found = _JSON_TYPES.get(type(value)) or json.dumps(value).title()
            raise bad_value(value, f"Type: {found} is not of expected type: {kind.name}")
    return [to_bytes(value) for value in values] if family == "O" else values


def _to_json(name: str, array: Array) -> Any:
    kind = dtypes.of(array).name
    if kind not in _CARRIED:
        raise invalid(f"Failed to write JSON value for tensor type: {kind}")
    if kind == "string":
        return _strings(array.tolist(), name.endswith("_bytes"))
    return shortest(array) if kind == "float" else array.tolist()


def _strings(value: Any, binary: bool) -> Any:
    if isinstance(value, list):
        return [_strings(item, binary) for item in value]
    return {"b64": base64.b64encode(value).decode()} if binary else value.decode(errors="surrogateescape")
