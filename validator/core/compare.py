"""Whether two answers are the same, within what arithmetic in another order can change."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from validator.core.rounding import PRECISIONS, carried_error, least_error, possible_error
from validator.core.tensors import Tensor, Tensors, dtype_of, is_inexact
from validator.core.text import shorten

_PARTS = {"complex64": "float32", "complex128": "float64"}
_MOST_RTOL = 0.1  # that is offered


@dataclass(frozen=True)
class Tolerance:
    """None takes the default for the output's dtype, or for its entry in `precisions` if that is coarser."""

    rtol: float | None = None
    atol: float | None = None
    precisions: Mapping[str, str] = field(default_factory=dict)
    strict: bool = False  # whether a difference that may or may not be rounding is a mismatch

    def precision(self, name: str, expected: Tensor) -> str:
        dtype = dtype_of(expected)
        return coarser(_PARTS.get(dtype, dtype), self.precisions.get(name, "float64"))

    def exceeded(self, got: Tensor, expected: Tensor, precision: str) -> Tensor:
        """Which elements differ by too much."""
        default = PRECISIONS[precision]
        rtol = default.rtol if self.rtol is None else self.rtol
        atol = least_error(expected, default) if self.atol is None else self.atol
        close = np.isclose(got, expected, rtol, atol, equal_nan=True)
        if self.atol is not None or close.all():
            return np.asarray(~close)
        limits = replace(default, rtol=min(rtol, default.rtol))
        errors = np.abs(got - expected)
        allowed = carried_error(expected, np.where(close, np.nan_to_num(errors), 0), limits)
        if not self.strict:
            allowed = np.maximum(allowed, possible_error(expected, limits))
        return np.asarray(~(close | (errors <= allowed)))


def _widened(values: Tensor) -> Tensor:
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


@dataclass(frozen=True)
class Mismatch:
    output: str
    text: str
    inexact: bool = False  # whether the output holds floating-point numbers
    would_pass: str | None = None  # an option that accepts it, if rounding could explain it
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


def differing_rows(mismatches: Iterable[Mismatch], total: int) -> int:
    """How many of `total` rows differ in some output."""
    rows: set[int] = set()
    for mismatch in mismatches:
        if mismatch.rows is None:
            return total
        rows.update(mismatch.rows.tolist())
    return len(rows)


def coarser(*precisions: str) -> str:
    return max(precisions, key=list(PRECISIONS).index)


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
    left, right = _widened(got), _widened(expected)
    precision = tolerance.precision(name, expected)
    with np.errstate(all="ignore"):
        wrong = tolerance.exceeded(left, right, precision).ravel()
        if not wrong.any():
            return None
        may_be_rounding = not Tolerance(strict=True).exceeded(left, right, coarser(precision, "tf32")).any()
        would_pass = _option_that_passes(left, right, wrong) if may_be_rounding else None
        distance = np.where(wrong, np.nan_to_num(np.abs(left - right).ravel(), nan=np.inf, posinf=np.inf), 0)
    worst = int(distance.argmax())
    return Mismatch(
        name,
        _describe(name, got, expected, wrong, worst),
        inexact=True,
        would_pass=would_pass,
        rows=_wrong_rows(got, wrong),
        distance=float(distance[worst]),
    )


def _option_that_passes(got: Tensor, expected: Tensor, wrong: Tensor) -> str:
    """--rtol suits values in any unit, but not those near zero."""
    errors = np.nan_to_num(np.abs(got - expected)).ravel()
    rtol = (errors / np.abs(expected).ravel())[wrong].max() * 1.05
    return f"--rtol {rtol:.2g}" if rtol < _MOST_RTOL else f"--atol {errors.max() * 1.05:.2g}"


def _wrong_rows(got: Tensor, wrong: Tensor) -> Tensor | None:
    return np.flatnonzero(wrong.reshape(len(got), -1).any(axis=1)) if got.ndim else None


def _describe(name: str, got: Tensor, expected: Tensor, wrong: Tensor, worst: int) -> str:
    index = [int(position) for position in np.unravel_index(worst, got.shape)] or ""
    left, right = (shorten(str(tensor.flat[worst]), 60) for tensor in (got, expected))
    return f"{name}{index} is {left}, not {right} ({int(wrong.sum())} of {got.size} elements differ)"
