"""The features that a `tf.Example` or `SequenceExample` parser asks for, read from its node."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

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


@dataclass(frozen=True)
class _FeatureGroup:
    """Features of one kind. Their attributes and outputs are named after the prefix and the kind."""

    prefix: str
    kind: str
    outputs: int  # for each feature

    @property
    def name(self) -> str:
        return self.prefix + self.kind

    @property
    def types_attribute(self) -> str:
        if self.kind == "dense" and self.prefix != "feature_list_":
            return f"T{self.name}"
        return f"{self.name}_value_types" if self.kind == "ragged" else f"{self.name}_types"


@dataclass(frozen=True)
class _ParseOp:
    keys: str  # where they are: "attributes", one input for each ("scalars") or for each group ("vectors")
    groups: tuple[_FeatureGroup, ...]  # in the order of both the inputs and the outputs


def _groups(prefix: str, dense_outputs: int = 1, ragged_outputs: int = 0) -> tuple[_FeatureGroup, ...]:
    ragged = (_FeatureGroup(prefix, "ragged", ragged_outputs),) if ragged_outputs else ()
    return (_FeatureGroup(prefix, "sparse", 3), _FeatureGroup(prefix, "dense", dense_outputs), *ragged)


PARSERS = {
    "ParseExample": _ParseOp("scalars", _groups("")),
    "ParseExampleV2": _ParseOp("vectors", _groups("", 1, 2)),
    "ParseSingleExample": _ParseOp("attributes", _groups("")),
    "ParseSingleSequenceExample": _ParseOp("scalars", _groups("context_") + _groups("feature_list_")),
    "ParseSequenceExample": _ParseOp("attributes", _groups("context_") + _groups("feature_list_", 2)),
    "ParseSequenceExampleV2": _ParseOp("vectors", _groups("context_", 1, 2) + _groups("feature_list_", 2, 3)),
}
_FIRST_KEY_INPUT = 2


def features_of(flow: Flow, op: Op) -> Iterator[Feature]:
    parser, node = PARSERS[op.type], op.node
    slot, outputs = _FIRST_KEY_INPUT, 0
    for group in parser.groups:
        dtypes = attribute(node, group.types_attribute).list.type
        shapes = attribute(node, f"{group.name}_shapes").list.shape
        inputs = {"attributes": 0, "vectors": 1, "scalars": len(dtypes)}[parser.keys]
        keys = [key for number in range(inputs) for key in flow.texts(op.input(slot + number))]
        keys = keys or list(attribute(node, f"{group.name}_keys").list.s)
        before = outputs + (len(dtypes) if group.kind == "sparse" else 0)  # its indices come first
        for number, (key, dtype) in enumerate(zip(keys, dtypes, strict=False)):
            shape = (shape_from(shapes[number]) or ()) if number < len(shapes) else (None,)
            yield Feature(
                key=key.decode(errors="replace"),
                dtype=dtype_name(dtype),
                place=op.output(f"{group.name}_values", number, before),
                size=math.prod(size for size in shape if size is not None),
                repeats=None in shape,
                in_list=group.prefix == "feature_list_",
            )
        slot, outputs = slot + inputs, outputs + group.outputs * len(dtypes)
