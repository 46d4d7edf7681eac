"""Whether the first axis of a request is a batch of separate examples."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from validator.calls.trial import Axis
from validator.core.tensors import is_inexact
from validator.inputs.invent.components import find_components
from validator.inputs.invent.flow import Flow, Use
from validator.inputs.invent.shapes import Feed
from validator.inputs.request import Request
from validator.savedmodel import ops
from validator.savedmodel.graph import attribute
from validator.savedmodel.model import SavedModel, Signature

_READS_A_RECORD = re.compile(r"Parse|Decode|StringSplit|Unicode")
_READS_A_SOUND = re.compile(r"R?FFT$|AudioSpectrogram")
_PREPROCESSING = ops.names("""
    Add AddV2 BiasAdd Cast ClipByValue EnsureShape ExpandDims Log Log1p Maximum Minimum Mul Pad RealDiv
    StridedSlice Sub
""")
_DENSE_LAYERS = _PREPROCESSING | ops.names("MatMul Relu Tanh")
_MOST_STEPS = 30
_COLUMNS_OF_A_TABLE = 3  # fewer vectors may be the times and values of one series


@dataclass(frozen=True)
class FirstAxis:
    axis: Axis
    inputs: tuple[str, ...]  # the inputs that have this axis; any other applies to every row


def first_axis(model: SavedModel, signature: Signature, request: Request) -> FirstAxis | None:
    """None if every first dimension is fixed, or if rows cannot be joined, as in a ragged input."""
    sizes = {
        name: len(value)
        for name, value in request.inputs.items()
        if value.size and _is_free(signature.inputs[name].shape, value.ndim)
    }
    if not sizes:
        return None
    flow = Flow(model.graph)
    feeds = {
        name: Feed(name, spec.dtype, flow.place(spec.tensor), spec.shape)
        for name, spec in signature.inputs.items()
    }
    if any(not part.doubtful for part in find_components(flow, feeds, model.meta_graph).values()):
        return None
    names = tuple(name for name, size in sizes.items() if size == max(sizes.values()))
    return FirstAxis(_axis(flow, signature, [feeds[name] for name in names]), names)


def _is_free(declared: tuple[int | None, ...] | None, rank: int) -> bool:
    return rank > 1 if declared is None else rank > 0 and declared[:1] == (None,)


def _axis(flow: Flow, signature: Signature, feeds: Sequence[Feed]) -> Axis:
    if any(_is_one_example(flow, signature, feed) for feed in feeds):
        return Axis.ONE_EXAMPLE
    has_features = any(feed.shape != (None,) for feed in feeds) or len(feeds) >= _COLUMNS_OF_A_TABLE
    has_records = any(feed.dtype == "string" for feed in feeds) and signature.needs.has_op(_READS_A_RECORD)
    if has_features or has_records or signature.needs.batch_statistics:
        return Axis.BATCH
    return Axis.ONE_EXAMPLE if any(is_inexact(feed.dtype) for feed in feeds) else Axis.UNKNOWN


def _is_one_example(flow: Flow, signature: Signature, feed: Feed) -> bool:
    match feed.shape:
        case (None, None, 1 | 3 | 4 | None):  # height, width and channels
            return True
        case (None, 1 | 2) if signature.needs.has_op(_READS_A_SOUND):  # samples and channels
            return True
    if any(_adds_a_first_axis(flow, use, len(feed.shape or ())) for use in _uses(flow, feed, _PREPROCESSING)):
        return True
    # Attention multiplies every row by every other, so its rows are the items of one list.
    uses = _uses(flow, feed, _DENSE_LAYERS)
    return any(use.op.type == "MatMul" and use.slot == 1 and Use(use.op, 0) in uses for use in uses)


def _uses(flow: Flow, feed: Feed, through: Collection[str]) -> set[Use]:
    """The ops that take the input's rows, directly or after ops of the types in `through`."""
    places, uses = [feed.place], set()
    for place in places:
        for use in flow.uses(place):
            takes_one_row = attribute(use.op.node, "shrink_axis_mask").i & 1  # as x[0] does
            if use.op.type in through and not takes_one_row and use not in uses and len(places) < _MOST_STEPS:
                places.extend(flow.outputs(use.op))
            uses.add(use)
    return uses


def _adds_a_first_axis(flow: Flow, use: Use, rank: int) -> bool:
    """Whether the graph itself makes a batch of the input, as `x[None]` does."""
    op = use.op
    if use.slot != 0:
        return False
    if op.type == "Reshape":
        shape = flow.integers(op.input(1)) or []
        return shape[:2] == [1, -1] and len(shape) > rank
    if op.type == "StridedSlice":
        return bool(attribute(op.node, "new_axis_mask").i & 1)
    return op.type == "ExpandDims" and flow.integer(op.input(1)) == 0
