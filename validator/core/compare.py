"""Whether two answers are the same, within what arithmetic in another order can change."""

import itertools
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np

from validator.core import protos
from validator.core.tensors import Tensor, Tensors, dtype_name, dtype_of, is_inexact
from validator.core.text import shorten

# dtype -> (relative tolerance, least absolute tolerance), from finest to coarsest.
_TOLERANCES = {
    "float64": (1e-7, 1e-10),
    "float32": (1e-3, 1e-5),
    "tf32": (2e-2, 1e-5),  # float32 products with a 10-bit mantissa, as GPUs compute them from Ampere on
    "float16": (2e-2, 1e-3),
    "bfloat16": (8e-2, 1e-2),
}
_PARTS = {"complex64": "float32", "complex128": "float64"}


@dataclass(frozen=True)
class Tolerance:
    """None takes the default for the output's dtype, or for `precision` if that is coarser."""

    rtol: float | None = None
    atol: float | None = None
    precision: str = "float64"

    def limits(self, dtype: str, expected: Tensor) -> tuple[float, float]:
        rtol, floor = _TOLERANCES[coarser(_PARTS.get(dtype, dtype), self.precision)]
        # An element near zero is often the difference of large ones, and carries their error.
        sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
        atol = max(floor, rtol * float(np.median(sizes)) if sizes.size else 0)
        return rtol if self.rtol is None else self.rtol, atol if self.atol is None else self.atol


@dataclass(frozen=True)
class Mismatch:
    output: str
    text: str
    inexact: bool = False  # whether the output holds floating-point numbers
    would_pass: str | None = None  # options under which it would be no mismatch
    padded: bool = False  # the answer is the expected one with more elements after it
    # The indices along the first axis that differ. None for a scalar, or if the shapes or dtypes differ.
    rows: Tensor | None = field(default=None, compare=False)
    distance: float = math.inf  # between the worst pair of elements, if they are floats


Differ = Callable[[Tensors, Tensors], list[Mismatch]]
"""`compare`, with the tolerance chosen."""


def compare(
    got: Tensors, expected: Tensors, tolerance: Tolerance, skip: Collection[str] = ()
) -> list[Mismatch]:
    found = (
        _compare(name, got.get(name), expected[name], tolerance) for name in expected if name not in skip
    )
    return [mismatch for mismatch in found if mismatch]


def are_identical(left: Tensors, right: Tensors) -> bool:
    return left.keys() == right.keys() and all(
        left[name] is right[name] or np.array_equal(left[name], right[name]) for name in left
    )


def coarsest_float(meta_graph: protos.Message) -> str:
    """The least precise float that the model computes in: its outputs are no finer, whatever their dtype."""
    graph = meta_graph.graph_def
    nodes = itertools.chain(graph.node, *(function.node_def for function in graph.library.function))
    casts = [node.attr for node in nodes if node.op == "Cast"]
    used = {dtype_name(attr["DstT"].type) for attr in casts if "DstT" in attr}
    used |= {dtype_name(attr["SrcT"].type) for attr in casts if "SrcT" in attr} & {"float32"}
    return coarser("float64", *(used & _TOLERANCES.keys()))


def coarser(*precisions: str) -> str:
    return max(precisions, key=_TOLERANCES.__getitem__)


def has_nan(tensor: Tensor) -> bool:
    return is_inexact(dtype_of(tensor)) and bool(np.isnan(tensor).any())


def has_inf(tensor: Tensor) -> bool:
    return is_inexact(dtype_of(tensor)) and bool(np.isinf(tensor).any())


def _compare(name: str, got: Tensor | None, expected: Tensor, tolerance: Tolerance) -> Mismatch | None:
    dtype = dtype_of(expected)
    inexact = is_inexact(dtype)
    if got is None:
        return Mismatch(name, f"{name} is missing", inexact)
    if dtype_of(got) != dtype:
        return Mismatch(name, f"{name} is {dtype_of(got)}, not {dtype}", inexact)
    if got.size == expected.size == 0:  # JSON cannot tell one empty shape from another
        return None
    if got.shape != expected.shape:
        start = got[tuple(map(slice, expected.shape))] if got.ndim == expected.ndim else None
        padded = (
            start is not None
            and start.shape == expected.shape
            and not _compare(name, start, expected, tolerance)
        )
        text = f"{name} has shape {list(got.shape)}, not {list(expected.shape)}"
        return Mismatch(name, text, inexact, padded=padded)
    if inexact:
        return _compare_numbers(name, got, expected, tolerance)
    wrong = np.asarray(got != expected)
    if not wrong.any():
        return None
    text = _describe(name, got, expected, wrong, int(wrong.argmax()))
    return Mismatch(name, text, rows=_wrong_rows(got, wrong))


def _compare_numbers(name: str, got: Tensor, expected: Tensor, tolerance: Tolerance) -> Mismatch | None:
    if np.array_equal(got, expected):
        return None
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        left, right = got.astype(wide).ravel(), expected.astype(wide).ravel()
        rtol, atol = tolerance.limits(dtype_of(expected), right)
        wrong = ~np.isclose(left, right, rtol, atol, equal_nan=True)
        if not wrong.any():
            return None
        distance = np.where(wrong, np.nan_to_num(np.abs(left - right), nan=np.inf, posinf=np.inf), 0)
        relative = np.nan_to_num(distance[wrong] / np.abs(right[wrong]), nan=np.inf, posinf=np.inf).max()
    worst = int(distance.argmax())
    needed = {"--atol": distance[worst], "--rtol": relative}
    ways = [f"{option} {value * 1.05:.2g}" for option, value in needed.items() if np.isfinite(value)]
    return Mismatch(
        name,
        _describe(name, got, expected, wrong, worst),
        inexact=True,
        would_pass=" or ".join(ways) or None,
        rows=_wrong_rows(got, wrong),
        distance=float(distance[worst]),
    )


def _wrong_rows(got: Tensor, wrong: Tensor) -> Tensor | None:
    return np.flatnonzero(wrong.reshape(len(got), -1).any(axis=1)) if got.ndim else None


def _describe(name: str, got: Tensor, expected: Tensor, wrong: Tensor, worst: int) -> str:
    index = [int(position) for position in np.unravel_index(worst, got.shape)] or ""
    left, right = (shorten(str(tensor.flat[worst]), 60) for tensor in (got, expected))
    return f"{name}{index} is {left}, not {right} ({int(wrong.sum())} of {got.size} elements differ)"
