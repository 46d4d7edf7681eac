"""Plausible numbers: ids in range, real keys, masks that hide nothing, values that keep answers finite."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

import numpy as np

from validator.core.tensors import Tensor, is_inexact, numpy_dtype
from validator.inputs.invent.axis_rules import SQUARE_OPS
from validator.inputs.invent.flow import Flow, Use
from validator.inputs.invent.strategies import Draw, Values
from validator.inputs.invent.tables import LookupTables
from validator.savedmodel.graph import attribute

_FLOATS = {
    Values.MILD: (0.1, 0.9),
    Values.SIGNED: (-1, 1),
    Values.LARGE: (2, 100),
    Values.HUGE: (1990, 2020),
    Values.RISING: (1, 9),
    Values.FALLING: (1, 9),
    Values.NEGATIVE: (-5, -0.1),
    Values.ONES: (1, 1),
    Values.ZEROS: (0, 0),
}
_INTEGERS = {**_FLOATS, Values.MILD: (1, 5), Values.SIGNED: (0, 1), Values.NEGATIVE: (0, 3)}
_SPECIAL_TOKENS = 4  # vocabularies begin with padding and end marks, and a row of those says little
_MOST_ID = 1000


class Role(Enum):
    """What an input's name says that it is for. The value is the pattern of such names."""

    MASK = r"mask(s|_\d+)?$|keep_prob"
    ZEROS = r"token_type|type_ids|segment_ids|^(is_)?training$|learning_phase"
    POSITIONS = r"position(_id)?s$"
    LIMIT = r"max_(new_)?(len|tokens|steps)"
    LENGTH = r"(^|_)(len|lens|length|lengths)$"
    RATE = r"sampl(e|ing)_rate"


@dataclass(frozen=True)
class Numbers:
    """A Filler for a tensor of any dtype but string."""

    dtype: str
    role: Role | None = None
    below: int | None = None  # they are ids, less than this
    keys: tuple[int, ...] = ()
    square: bool = False  # a matrix that must be invertible, or more

    def __call__(self, draw: Draw, shape: tuple[int, ...]) -> Tensor:
        by_role = self._by_role(self.role, draw, shape) if self.role and draw.strategy.heed_sizes else None
        values = self._by_use(draw, shape) if by_role is None else by_role
        return np.array(np.broadcast_to(values, shape)).astype(numpy_dtype(self.dtype))

    def _by_role(self, role: Role, draw: Draw, shape: tuple[int, ...]) -> Tensor | None:
        length = draw.length or min(draw.strategy.length, 512)
        if role is Role.POSITIONS:
            return np.arange(shape[-1]) % (self.below or _MOST_ID) if shape else np.array(0)
        if is_inexact(self.dtype) and role not in (Role.MASK, Role.ZEROS):
            return None
        values = {Role.MASK: 1, Role.ZEROS: 0, Role.LIMIT: length + 4, Role.LENGTH: length, Role.RATE: 16000}
        value = values[role]
        return np.array(value) if self.below is None or value < self.below else None

    def _by_use(self, draw: Draw, shape: tuple[int, ...]) -> Tensor:
        kind, random = draw.strategy.values, draw.random
        if self.dtype == "bool":
            alternating = np.arange(math.prod(shape)).reshape(shape) % 2 == 0
            return np.array(kind is Values.ONES) if kind in (Values.ONES, Values.ZEROS) else alternating
        if self.keys and kind is not Values.ZEROS:
            return np.asarray(random.choice(np.array(self.keys), shape))
        if self.below is not None or not is_inexact(self.dtype):
            low, high = self._whole_range(kind, shape)
            return np.asarray(random.integers(low, high, shape, endpoint=True))
        values = _rounded(draw, shape)
        if "complex" in self.dtype:
            return np.asarray(values + 1j * _rounded(draw, shape))
        if self.square and len(shape) > 1 and shape[-1] == shape[-2]:  # symmetric and positive definite
            return np.asarray(values + values.swapaxes(-1, -2) + 2 * shape[-1] * np.eye(shape[-1]))
        return values

    def _whole_range(self, kind: Values, shape: tuple[int, ...]) -> tuple[int, int]:
        low, high = map(int, _INTEGERS[kind])
        if self.below is None and self.dtype == "uint8" and len(shape) > 2 and low != high:  # pixels
            return 0, 255
        if self.below is not None:
            if kind in (Values.MILD, Values.LARGE):
                low, high = _SPECIAL_TOKENS if self.below > 4 * _SPECIAL_TOKENS else 0, _MOST_ID
            high = min(high, self.below - 1)
        high = min(high, 127) if self.dtype.endswith("int8") else high
        return min(low, high), high


def _rounded(draw: Draw, shape: tuple[int, ...]) -> Tensor:
    """Few digits keep a request short, and readable when it is shown."""
    low, high = _FLOATS[draw.strategy.values]
    fractions = draw.random.random(shape)
    if draw.strategy.values in (Values.RISING, Values.FALLING):
        rising = draw.turn + np.sort(fractions, axis=None).reshape(shape) / 10
        fractions = rising if draw.strategy.values is Values.RISING else 1 - rising
    return np.asarray(np.round(low + (high - low) * fractions, 3))


def numbers_for(name: str, dtype: str, uses: Iterable[Use], flow: Flow, tables: LookupTables) -> Numbers:
    role = next((role for role in Role if re.search(role.value, name.lower())), None)
    limits: list[int | None] = []
    keys: list[bytes] = []
    square = False
    for use in uses:
        limits.append(limit_of(use, flow, whole=not is_inexact(dtype)))
        square |= use.op.type in SQUARE_OPS and use.slot == 0
        keys = keys or tables.keys(use)
        if use.op.type == "ReverseSequence" and use.slot == 1:
            role = role or Role.LENGTH
    below = min((limit for limit in limits if limit and limit > 0), default=None)
    whole_keys = tuple(int(key) for key in keys if re.fullmatch(rb"-?\d{1,18}", key))
    return Numbers(dtype, role, below, whole_keys, square)


def limit_of(use: Use, flow: Flow, whole: bool) -> int | None:
    """The number that this use needs the values to stay below."""
    op, slot = use
    if slot == 1 and op.type.startswith(("Gather", "ResourceGather", "SparseSegment")):
        shape = flow.shape(op.input(0)) or ()
        axis = flow.integer(op.input(2)) if op.type == "GatherV2" else attribute(op.node, "batch_dims").i
        if op.type.endswith("Nd"):
            return min(filter(None, shape), default=None)
        return shape[axis] if axis is not None and -len(shape) <= axis < len(shape) else None
    if (op.type, slot) in (("OneHot", 0), ("DenseBincount", 0), ("Bincount", 0)):
        return flow.integer(op.input(1))
    if op.type.startswith("UnsortedSegment") and slot == 1:
        return flow.integer(op.input(2))
    if whole and op.type in ("Less", "LessEqual", "Greater", "GreaterEqual"):  # most often an assertion
        bound = flow.integer(op.input(1 - slot))
        is_upper = (slot == 0) == op.type.startswith("Less")
        return bound if is_upper and bound and bound > 1 else None
    return None
