"""How far apart rounding can put two computations of the same numbers."""

from dataclasses import dataclass

import numpy as np

from validator.core.tensors import Tensor


@dataclass(frozen=True)
class Precision:
    rtol: float
    atol: float
    noise: float  # the most error of a value near zero, as a share of the values that it is computed from


PRECISIONS = {  # from finest to coarsest
    "float64": Precision(1e-7, 1e-10, 1e-10),
    "float32": Precision(1e-3, 1e-5, 3e-5),
    "tf32": Precision(2e-2, 1e-5, 2e-2),  # float32 products with a 10-bit mantissa, as on GPUs from Ampere on
    "float16": Precision(2e-2, 1e-3, 2e-2),
    "bfloat16": Precision(8e-2, 1e-2, 8e-2),
}
_UNIT_GAP = 30  # magnitudes this many times apart, with none between, may be in different units
_SPREAD = 5  # the most that one rounding error exceeds the others by
_LEAST_SLICE = 4  # fewer values may all be small by chance
_MANY = 16


def least_error(expected: Tensor, precision: Precision) -> float:
    """The default `atol`. Nothing cancels in probabilities, so it must not exceed all of them."""
    is_softmax = (
        expected.ndim > 0
        and (expected.real >= 0).all()
        and np.allclose(expected.sum(axis=-1), 1, atol=precision.rtol)
    )
    largest = float(np.abs(expected).max()) if is_softmax else np.inf
    return min(precision.atol, precision.rtol * largest)


def carried_error(expected: Tensor, agreed_errors: Tensor, precision: Precision) -> Tensor:
    """The error that each value shares with the others in its unit.

    A value near zero is often the difference of larger ones, and is then as far off as they are.
    `agreed_errors` has the errors of the values that are within their own tolerance, and 0 elsewhere.
    """
    sizes = _sizes(expected)
    allowed = np.full(sizes.shape, np.inf)
    for units in (_units_by_value(expected), *_units_by_slice(sizes)):
        for members in (units == unit for unit in np.unique(units)):
            shown = _SPREAD * agreed_errors[members].max()
            allowed[members] = np.minimum(allowed[members], min(shown, _noise(sizes[members], precision)))
    return allowed


def possible_error(expected: Tensor, precision: Precision) -> Tensor:
    """The most that cancellation could explain, if a lone small value is in the unit of the large ones."""
    sizes = _sizes(expected)
    allowed = np.array(_SPREAD * precision.rtol * np.maximum(sizes, 1))
    for units in (np.zeros(sizes.shape, int), *_units_by_slice(sizes)):
        for members in (units == unit for unit in np.unique(units)):
            allowed[members] = np.minimum(allowed[members], _noise(sizes[members], precision))
    return allowed


def _sizes(values: Tensor) -> Tensor:
    return np.asarray(np.nan_to_num(np.abs(values), nan=0, posinf=0))


def _noise(sizes: Tensor, precision: Precision) -> float:
    """The most error of a value near zero among these. Up to 1, files round to decimals too."""
    typical = float(np.median(sizes[sizes > 0])) if sizes.any() else 0
    return min(precision.rtol * typical, max(precision.rtol, precision.noise * typical))


def _units(sizes: Tensor, gap: float = _UNIT_GAP) -> Tensor:
    """A number for each size, which rises at each gap. All sizes up to 1 are in the first unit."""
    ascending = np.unique(np.maximum(sizes, 1))
    starts = ascending[1:][ascending[1:] / gap > ascending[:-1]]
    return np.asarray(np.searchsorted(starts, sizes, side="right"))


def _units_by_value(values: Tensor) -> Tensor:
    """Among many values of both signs, as logits are, one may be far smaller than the next by chance."""
    has_both_signs = min((values.real > 1).sum(), (values.real < -1).sum()) >= _MANY
    return _units(_sizes(values), _UNIT_GAP**2 if has_both_signs else _UNIT_GAP)


def _units_by_slice(sizes: Tensor) -> list[Tensor]:
    """For each axis, the units of its slices, such as a column of scores beside columns of positions."""
    axes = set(range(sizes.ndim))
    return [
        np.broadcast_to(_units(sizes.max(axis=tuple(axes - {axis}), keepdims=True)), sizes.shape)
        for axis, length in enumerate(sizes.shape)
        if length > 1 and sizes.size >= length * _LEAST_SLICE
    ]
