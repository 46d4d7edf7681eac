"""Whether two answers are the same, within what arithmetic in another order can change."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from validator.core.tensors import Tensor, Tensors, dtype_of, is_inexact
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
_LEAST_MASK = 1000  # models hide a score behind a value such as -1e4 or -1e9
_MASK_GAP = 100  # times the next smaller value
_COLUMN_GAP = 30  # times the largest value of a column
_COLUMN_VALUES = 4  # fewer may all be small by chance


@dataclass(frozen=True)
class Tolerance:
    """None takes the default for the output's dtype, or for its entry in `precisions` if that is coarser."""

    rtol: float | None = None
    atol: float | None = None
    precisions: Mapping[str, str] = field(default_factory=dict)

    def limits(self, name: str, expected: Tensor) -> tuple[float, float | Tensor]:
        """`rtol`, and `atol` for each column."""
        dtype = dtype_of(expected)
        rtol, floor = _TOLERANCES[coarser(_PARTS.get(dtype, dtype), self.precisions.get(name, "float64"))]
        # An element near zero is often the difference of large ones, and carries their error.
        atol = np.maximum(floor, rtol * _typical_size(expected)) if self.atol is None else self.atol
        return rtol if self.rtol is None else self.rtol, atol


def _typical_size(values: Tensor) -> float | Tensor:
    """The median magnitude. Values in a larger unit must not hide a wrong score beside them."""
    sizes = np.nan_to_num(np.abs(_widened(values)), nan=0, posinf=0)
    unmasked = _without_masks(np.sort(sizes[sizes > 0]))
    typical = float(np.median(unmasked)) if unmasked.size else 0
    if sizes.ndim < 2 or typical <= _COLUMN_GAP:
        return typical
    columns = np.sort(sizes.reshape(-1, sizes.shape[-1]), axis=0)
    varied = np.count_nonzero(np.diff(columns, axis=0, prepend=0), axis=0) >= _COLUMN_VALUES
    in_smaller_unit = varied & (columns[-1] * _COLUMN_GAP < typical)
    return np.where(in_smaller_unit, np.maximum(columns[-1], typical / _MASK_GAP), typical)


def _without_masks(ascending: Tensor) -> Tensor:
    """Up to the first leap to large values."""
    below, above = ascending[:-1], ascending[1:]
    leaps = np.flatnonzero((above >= _LEAST_MASK) & (above / _MASK_GAP > below))
    return ascending[: leaps[0] + 1] if leaps.size else ascending


def _widened(values: Tensor) -> Tensor:
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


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
    with np.errstate(all="ignore"):
        left, right = _widened(got), _widened(expected)
        wrong = ~np.isclose(left, right, *tolerance.limits(name, expected), equal_nan=True).ravel()
        if not wrong.any():
            return None
        left, right = left.ravel(), right.ravel()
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
