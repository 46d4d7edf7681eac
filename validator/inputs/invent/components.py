"""Ragged and sparse inputs, which a signature flattens into several dense ones.

We give every row one value. Then the values have the batch's length, like any other input, and only the
tensors that describe the structure need care.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from validator.core import protos
from validator.core.tensors import Tensor
from validator.inputs.invent.flow import Flow, Shape
from validator.inputs.invent.shapes import Feed
from validator.savedmodel.graph import shape_from

_SPARSE_SPEC, _RAGGED_SPEC = 1, 3  # TypeSpecProto.TypeSpecClass
_INDEX_TYPES = ("int32", "int64")


class Part(Enum):
    SPLITS = auto()
    LENGTHS = auto()
    ROW_IDS = auto()
    INDICES = auto()
    DENSE_SHAPE = auto()


_NAMES = {
    Part.SPLITS: r"(splits|offsets)(_\d+)?$",
    Part.LENGTHS: r"(row_lengths|nnzs)$",
    Part.ROW_IDS: r"row_?ids$",
}


@dataclass(frozen=True)
class Component:
    part: Part
    dense: Shape = ()  # of the sparse tensor, as far as it is known
    doubtful: bool = False  # only its name suggests it

    def fill(self, declared: Shape, rows: int, width: int) -> Tensor:
        count = declared[0] if declared else None
        if self.part is Part.SPLITS:
            return np.linspace(0, rows, count or rows + 1).round()
        if self.part is Part.DENSE_SHAPE:
            return np.array([size or (width if axis else rows) for axis, size in enumerate(self.dense)])
        if self.part is Part.INDICES:
            return np.outer(np.arange(count or rows), np.arange(len(self.dense)) == 0)
        return np.ones(count or rows) if self.part is Part.LENGTHS else np.arange(count or rows)


def find_components(
    flow: Flow, feeds: Mapping[str, Feed], meta_graph: protos.Message
) -> dict[str, Component]:
    indexes = {key: feed for key, feed in feeds.items() if feed.dtype in _INDEX_TYPES and feed.shape}
    if not indexes or len(feeds) < 2:
        return {}
    specs = list(_type_specs(meta_graph))
    found: dict[str, Component] = {}
    for key, feed in indexes.items():
        found.update(_sparse(flow, feed, feeds, specs))
        if key not in found and len(feed.shape or ()) == 1 and (ragged := _ragged(flow, feed, feeds, specs)):
            found[key] = ragged
    return found


def _sparse(
    flow: Flow, feed: Feed, feeds: Mapping[str, Feed], specs: list[protos.Message]
) -> dict[str, Component]:
    """`feed` as the indices. TensorFlow names the three x, x_1 and x_2."""
    if feed.shape is None or len(feed.shape) != 2 or not (rank := feed.shape[1]) or rank > 8:
        return {}
    stem, number = _numbered(feed.name)
    names = [f"{feed.name}_2", f"{stem}_{number + 2}"]
    names += [feed.name.replace("indices", word) for word in ("dense_shape", "shape")]
    partner = next(
        (n for n in names if n in feeds and feeds[n].shape == (rank,) and feeds[n].dtype == "int64"), None
    )
    if partner is None:
        return {}
    declared = (_first_shape(spec) for spec in specs if spec.type_spec_class == _SPARSE_SPEC)
    dense = next((shape for shape in declared if shape and len(shape) == rank), (None,) * rank)
    for op, _ in flow.uses(feed.place):
        if op.type == "SparseTensorDenseMatMul" and (weights := flow.shape(op.input(3))):
            dense = (*dense[:-1], weights[0])
    return {feed.name: Component(Part.INDICES, dense), partner: Component(Part.DENSE_SHAPE, dense)}


def _ragged(
    flow: Flow, feed: Feed, feeds: Mapping[str, Feed], specs: list[protos.Message]
) -> Component | None:
    for part, pattern in _NAMES.items():
        if re.search(pattern, feed.name):
            return Component(part)
    users = [use.op.type for use in flow.uses(feed.place)]
    stem, number = _numbered(feed.name)
    if not number or not ({stem, f"{stem}_{number - 1}"} & feeds.keys()):
        return None
    declared = any(spec.type_spec_class == _RAGGED_SPEC for spec in specs)
    sliced = any(user.startswith("Ragged") or user == "StridedSlice" for user in users)
    return Component(Part.SPLITS, doubtful=not (sliced or (declared and feed.dtype == "int64")))


def _numbered(name: str) -> tuple[str, int]:
    match = re.fullmatch(r"(.+)_([0-9]{1,6})", name)
    return (match[1], int(match[2])) if match else (name, 0)


def _type_specs(meta_graph: protos.Message) -> Iterator[protos.Message]:
    """The composite arguments of the Python functions that were saved."""
    functions = meta_graph.object_graph_def.concrete_functions
    todo = [functions[name].canonicalized_input_signature for name in sorted(functions)]
    for value in todo:
        kind = value.WhichOneof("kind")
        if kind == "type_spec_value":
            yield value.type_spec_value
        elif kind in ("tuple_value", "list_value"):
            todo.extend(getattr(value, kind).values)
        elif kind == "dict_value":
            todo.extend(value.dict_value.fields[key] for key in sorted(value.dict_value.fields))


def _first_shape(spec: protos.Message) -> Shape | None:
    state = spec.type_state.tuple_value.values
    return shape_from(state[0].tensor_shape_value) if state else None
