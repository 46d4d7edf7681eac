"""Writing the `tf.Example` or `SequenceExample` that a graph's parsers ask for."""

from collections.abc import Callable

import numpy as np

from validator.core import protos
from validator.core.tensors import Tensor
from validator.inputs.invent.axis_rules import dense_width
from validator.inputs.invent.features import PARSERS, Feature, features_of
from validator.inputs.invent.flow import Place
from validator.inputs.invent.limits import check_size
from validator.inputs.invent.strategies import ContentMaker, Draw, Writer
from validator.inputs.invent.uses import final_uses

EXAMPLE_MODULE = "tensorflow.core.example.example_pb2"

LISTS = {"float32": "float_list", "int64": "int64_list", "string": "bytes_list"}


def example_writer(contents: ContentMaker, place: Place) -> Writer:
    """One record holds the features of every parser that it reaches."""
    found: dict[tuple[bool, str], Feature] = {}
    for (op, slot), _ in reversed(list(final_uses(contents.flow, place))):  # so that the nearest parser wins
        if op.type in PARSERS and slot == 0:
            found.update({(each.in_list, each.key): each for each in features_of(contents.flow, op)})
    features = [(each, _values(contents, each)) for each in found.values() if each.dtype in LISTS]

    def write(draw: Draw) -> bytes:
        # With no feature lists, this is byte for byte an Example.
        record = protos.message(EXAMPLE_MODULE, "SequenceExample")()
        for feature, values in features:
            if feature.in_list:
                steps = record.feature_lists.feature_list[feature.key].feature
                count = draw.strategy.steps or draw.length or draw.strategy.items + 1
                targets = [steps.add() for _ in range(count)]
            else:
                targets = [record.context.feature[feature.key]]
            for target in targets:
                getattr(target, LISTS[feature.dtype]).value.extend(values(draw).tolist())
        return bytes(record.SerializeToString(deterministic=True))

    return write


def _values(contents: ContentMaker, feature: Feature) -> Callable[[Draw], Tensor]:
    fill = contents.filler(feature.key, feature.dtype, feature.place)
    needed = None if feature.repeats else feature.size
    if feature.repeats and feature.size == 1:
        needed = dense_width(contents.flow, feature.place)
    partitions = feature.repeats and feature.dtype == "int64"  # it may divide another feature into rows

    def values(draw: Draw) -> Tensor:
        count = needed or feature.size * draw.strategy.items
        if partitions and feature.key.endswith(("splits", "lengths")):
            return np.array([0, count] if feature.key.endswith("splits") else [count])
        return fill(draw, check_size((count,), feature.dtype))

    return values
