"""The features that a `tf.Example` or `SequenceExample` parser asks for, read from its node."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from validator.core.findings import Word
from validator.core.tensors import dtype_name
from validator.inputs.invent.flow import Flow, Op, Place
from validator.savedmodel.graph import attribute, shape_from


@dataclass(frozen=True)
class Feature:
    key: str
    dtype: str
    place: Place  # of its parsed values
    size: int  # values in it, or in each item if it repeats
    repeats: bool  # any number of items will do
    in_list: bool  # a feature list of a SequenceExample
    required: bool = False  # a record without it is refused


class _Storage(Word):
    DENSE = "dense"
    SPARSE = "sparse"
    RAGGED = "ragged"


class _KeysIn(Enum):
    ATTRIBUTES = auto()
    SCALARS = auto()  # an input for each key
    VECTORS = auto()  # an input for each group


@dataclass(frozen=True)
class _FeatureGroup:
    """Features of one kind. Their attributes and outputs are named after the prefix and the kind."""

    prefix: str
    kind: _Storage
    outputs: int  # for each feature

    @property
    def name(self) -> str:
        return self.prefix + self.kind

    @property
    def types_attribute(self) -> str:
        if self.kind is _Storage.DENSE and self.prefix != _LIST:
            return f"T{self.name}"
        return f"{self.name}_value_types" if self.kind is _Storage.RAGGED else f"{self.name}_types"


@dataclass(frozen=True)
class _ParseOp:
    keys: _KeysIn
    groups: tuple[_FeatureGroup, ...]  # in the order of both the inputs and the outputs


def _groups(prefix: str, dense_outputs: int = 1, ragged_outputs: int = 0) -> tuple[_FeatureGroup, ...]:
    outputs = {_Storage.SPARSE: 3, _Storage.DENSE: dense_outputs, _Storage.RAGGED: ragged_outputs}
    return tuple(_FeatureGroup(prefix, kind, count) for kind, count in outputs.items() if count)


_CONTEXT, _LIST = "context_", "feature_list_"
PARSERS = {
    "ParseExample": _ParseOp(_KeysIn.SCALARS, _groups("")),
    "ParseExampleV2": _ParseOp(_KeysIn.VECTORS, _groups("", 1, 2)),
    "ParseSingleExample": _ParseOp(_KeysIn.ATTRIBUTES, _groups("")),
    "ParseSingleSequenceExample": _ParseOp(_KeysIn.SCALARS, _groups(_CONTEXT) + _groups(_LIST)),
    "ParseSequenceExample": _ParseOp(_KeysIn.ATTRIBUTES, _groups(_CONTEXT) + _groups(_LIST, 2)),
    "ParseSequenceExampleV2": _ParseOp(_KeysIn.VECTORS, _groups(_CONTEXT, 1, 2) + _groups(_LIST, 2, 3)),
}
_FIRST_KEY_INPUT = 2


def features_of(flow: Flow, op: Op) -> Iterator[Feature]:
    parser, node = PARSERS[op.type], op.node
    slot, outputs = _FIRST_KEY_INPUT, 0
    for group in parser.groups:
        dtypes = attribute(node, group.types_attribute).list.type
        shapes = attribute(node, f"{group.name}_shapes").list.shape
        inputs = {_KeysIn.ATTRIBUTES: 0, _KeysIn.VECTORS: 1, _KeysIn.SCALARS: len(dtypes)}[parser.keys]
        keys = [key for number in range(inputs) for key in flow.texts(op.input(slot + number))]
        keys = keys or list(attribute(node, f"{group.name}_keys").list.s)
        before = outputs + (len(dtypes) if group.kind is _Storage.SPARSE else 0)  # its indices come first
        has_defaults = group.kind is _Storage.DENSE and group.prefix != _LIST
        for number, (key, dtype) in enumerate(zip(keys, dtypes, strict=False)):
            shape = (shape_from(shapes[number]) or ()) if number < len(shapes) else (None,)
            yield Feature(
                key=key.decode(errors="replace"),
                dtype=dtype_name(dtype),
                place=op.output(f"{group.name}_values", number, before),
                size=math.prod(size for size in shape if size is not None),
                repeats=None in shape,
                in_list=group.prefix == _LIST,
                required=has_defaults and None not in shape and _is_empty(flow, op, number - len(dtypes)),
            )
        slot, outputs = slot + inputs, outputs + group.outputs * len(dtypes)


def _is_empty(flow: Flow, op: Op, from_the_end: int) -> bool:
    """Whether a dense feature has no default. The defaults are a parser's last inputs, but for one's name."""
    default = flow.constant(op.input(from_the_end - (op.type == "ParseSingleSequenceExample")))
    return default is not None and default.size == 0
