"""The tensors in a REST body or reply."""

import base64
import json

import numpy as np

from validator.core.tensors import Tensor, is_inexact, numpy_dtype
from validator.core.text import shorten
from validator.inputs.given import fit
from validator.inputs.given.fit import MisfitError
from validator.savedmodel.model import TensorSpec
from validator.serving.packed_json import MAX_RANK, Columns, Json, RaggedError, flatten, unpacked

_LEAF_KEYS = ({"b64"}, {"real", "imag"})


def is_list(value: Json) -> bool:
    return isinstance(value, list | np.ndarray | Columns)


def names_tensors(value: Json, names: set[str]) -> bool:
    """Whether it is an object of tensors by name, and not one string or complex number."""
    return isinstance(value, dict) and (value.keys() not in _LEAF_KEYS or bool(value.keys() & names))


def read_tensor(value: Json, spec: TensorSpec, *, exact_types: bool = True) -> Tensor:
    """With `exact_types`, as the server reads it. Without, 1.0 also serves for an integer, and 1 for true."""
    fit.check_dtype(spec)
    if isinstance(value, np.ndarray) and _takes_array(value, spec.dtype, exact_types):
        return fit.cast(value, spec.dtype)
    try:
        shape, leaves, kinds = flatten(unpacked(value))
    except RaggedError as error:
        if error.dimension == MAX_RANK:
            raise MisfitError(f"its lists are nested more than {MAX_RANK} deep") from error
        raise MisfitError(
            f"its lists differ in length along dimension {error.dimension}", "Pad them to one length."
        ) from error
    if not leaves and spec.shape:  # [] says nothing of the dimensions inside it
        shape += tuple(size or 0 for size in spec.shape[len(shape) : MAX_RANK])
    if not exact_types and spec.dtype != "string" and kinds in ({float}, {int, float}):
        return fit.cast(from_leaves(leaves, "float64"), spec.dtype).reshape(shape)
    return from_leaves(leaves, spec.dtype).reshape(shape)


def _takes_array(array: Tensor, dtype: str, exact_types: bool) -> bool:
    if dtype == "string":
        return False
    return not exact_types or is_inexact(dtype) or (array.dtype.kind == "i" and dtype != "bool")


def from_leaves(leaves: list[Json], dtype: str) -> Tensor:
    if dtype == "string":
        return np.array([_bytes(leaf) for leaf in leaves], object)
    if "complex" in dtype:
        pairs = [part for leaf in leaves for part in _parts(leaf)]
        return from_leaves(pairs, np.finfo(dtype).dtype.name).view(dtype)
    allowed = {bool} if dtype == "bool" else {int, float} if is_inexact(dtype) else {int}
    if not allowed.issuperset(map(type, leaves)):
        raise _wrong_type([leaf for leaf in leaves if type(leaf) not in allowed], dtype)
    if allowed == {int}:
        limits = np.iinfo(dtype)
        for extreme in (min(leaves, default=0), max(leaves, default=0)):
            if not limits.min <= extreme <= limits.max:
                raise MisfitError(f"{shown(extreme)} does not fit in {dtype}")
    try:
        return fit.cast(np.array(leaves, np.float64 if is_inexact(dtype) else numpy_dtype(dtype)), dtype)
    except OverflowError as error:
        raise MisfitError(f"a number does not fit in {dtype}") from error


def _wrong_type(wrong: list[Json], dtype: str) -> MisfitError:
    # Integers that were packed beside a float have become floats, so a fraction is the better example.
    example = next((leaf for leaf in wrong if not (isinstance(leaf, float) and leaf.is_integer())), wrong[0])
    is_meant_as_nan = is_inexact(dtype) and example in (None, "NaN", "Infinity", "-Infinity")
    fix = "Write NaN, Infinity and -Infinity as bare words, as the server does." if is_meant_as_nan else None
    return MisfitError(f"the server does not take {shown(example)} as {dtype}", fix)


def _parts(leaf: Json) -> tuple[Json, Json]:
    is_pair = isinstance(leaf, dict) and leaf.keys() == {"real", "imag"}
    return (leaf["real"], leaf["imag"]) if is_pair else (leaf, 0)


def _bytes(leaf: Json) -> bytes:
    if isinstance(leaf, str):
        return fit.encoded(leaf)
    if not isinstance(leaf, dict) or leaf.keys() != {"b64"} or not isinstance(leaf["b64"], str):
        raise MisfitError(f"the server does not take {shown(leaf)} as a string")
    text = "".join(leaf["b64"].split())
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError as error:
        fix = "Use the standard alphabet, with + and /; the server refuses the URL-safe one."
        raise MisfitError(f"{shown(text)} is not base64", fix) from error


def shown(value: Json) -> str:
    if is_list(value):
        return "a list"
    return "an object" if isinstance(value, dict) else shorten(json.dumps(value), 40)
