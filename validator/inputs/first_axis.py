"""Whether the first axis of a request is a batch of separate examples."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from validator.core.tensors import is_inexact
from validator.inputs.invent.components import find_components
from validator.inputs.invent.flow import Flow, Place, Use
from validator.inputs.invent.shapes import Feed
from validator.inputs.request import Request
from validator.savedmodel import ops
from validator.savedmodel.graph import attribute
from validator.savedmodel.model import SavedModel, Signature

_SOUND = re.compile(r"audio|wav|speech|signal|pcm|samples", re.IGNORECASE)
_PICTURE = re.compile(r"image|img|pixel|photo", re.IGNORECASE)
_LIST = re.compile(r"candidate|boxes|detections|frames|steps|sequence|token|points|nodes", re.IGNORECASE)
_READS_A_RECORD = re.compile(r"Parse|Decode|StringSplit|Unicode")
_ELEMENTWISE = ops.names("""
    Add AddV2 BiasAdd Cast ClipByValue EnsureShape Log Log1p Maximum Minimum Mul Pad RealDiv Sub
""")
_MOST_STEPS = 30
_COLUMNS_OF_A_TABLE = 3  # fewer vectors may be the times and values of one series


class Axis(Enum):
    BATCH = auto()
    UNKNOWN = auto()  # a vector of ids or words: one for each example, or the tokens of one
    ONE_EXAMPLE = auto()  # the samples of a sound, the lines of an image, the items of a list


@dataclass(frozen=True)
class FirstAxis:
    axis: Axis
    inputs: tuple[str, ...]  # those that have it; all rows share the others


def first_axis(model: SavedModel, signature: Signature, request: Request) -> FirstAxis | None:
    """None if no input leaves it free, or if rows cannot be joined, as in a ragged or sparse input."""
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
    if any(_looks_like_one_example(feed) or _gains_a_first_axis(flow, feed) for feed in feeds):
        return Axis.ONE_EXAMPLE
    has_features = any(feed.shape != (None,) for feed in feeds) or len(feeds) >= _COLUMNS_OF_A_TABLE
    has_records = any(feed.dtype == "string" for feed in feeds) and any(
        map(_READS_A_RECORD.match, signature.needs.ops)
    )
    if has_features or has_records or signature.needs.batch_statistics:
        return Axis.BATCH
    return Axis.ONE_EXAMPLE if any(is_inexact(feed.dtype) for feed in feeds) else Axis.UNKNOWN


def _looks_like_one_example(feed: Feed) -> bool:
    match feed.shape:
        case (None, None, 1 | 3 | 4 | None):
            return True
        case (None, None):
            return bool(_PICTURE.search(feed.name))
        case (None, int(width)):
            is_sound = width <= 2 and bool(_SOUND.search(feed.name))
            return is_sound or (is_inexact(feed.dtype) and bool(_LIST.search(feed.name)))
    return False


def _gains_a_first_axis(flow: Flow, feed: Feed) -> bool:
    """Whether the graph itself makes a batch of the input, as `x[None]` does."""
    places: list[Place] = [feed.place]
    for place in places:
        for use in flow.uses(place):
            if _adds_a_first_axis(flow, use, len(feed.shape or ())):
                return True
            if use.op.type in _ELEMENTWISE and len(places) < _MOST_STEPS:
                places.extend(flow.outputs(use.op))
    return False


def _adds_a_first_axis(flow: Flow, use: Use, rank: int) -> bool:
    op = use.op
    if use.slot != 0:
        return False
    if op.type == "Reshape":
        shape = flow.integers(op.input(1)) or []
        return shape[:2] == [1, -1] and len(shape) > rank
    if op.type == "StridedSlice":
        return bool(attribute(op.node, "new_axis_mask").i & 1)
    return op.type == "ExpandDims" and flow.integer(op.input(1)) == 0
