"""Writing the `tf.Example` or `SequenceExample` that a graph's parsers ask for."""

from collections.abc import Callable

import numpy as np

from validator.core import protos
from validator.core.tensors import Tensor
from validator.inputs.invent.axis_rules import dense_width
from validator.inputs.invent.features import PARSERS, Feature, features_of
from validator.inputs.invent.flow import Place
from validator.inputs.invent.limits import check_size
from validator.inputs.invent.strategies import Draw, Planner, Writer
from validator.inputs.invent.uses import final_uses

EXAMPLE_MODULE = "tensorflow.core.example.example_pb2"

_LISTS = {"float32": "float_list", "int64": "int64_list", "string": "bytes_list"}


def example_writer(planner: Planner, place: Place) -> Writer:
    """One record holds the features of every parser that it reaches."""
    parsers = [
        use.op for use, _ in final_uses(planner.flow, place) if use.op.type in PARSERS and use.slot == 0
    ]
    found = {
        (each.in_list, each.key): each for op in reversed(parsers) for each in features_of(planner.flow, op)
    }
    plans = [(feature, _values(planner, feature)) for feature in found.values() if feature.dtype in _LISTS]

    def write(draw: Draw) -> bytes:
        # With no feature lists, this is byte for byte an Example.
        record = protos.message(EXAMPLE_MODULE, "SequenceExample")()
        for feature, values in plans:
            if feature.in_list:
                steps = record.feature_lists.feature_list[feature.key].feature
                targets = [steps.add() for _ in range(draw.length or draw.strategy.items + 1)]
            else:
                targets = [record.context.feature[feature.key]]
            for target in targets:
                getattr(target, _LISTS[feature.dtype]).value.extend(values(draw).tolist())
        return bytes(record.SerializeToString(deterministic=True))

    return write


def _values(planner: Planner, feature: Feature) -> Callable[[Draw], Tensor]:
    fill = planner.filler(feature.key, feature.dtype, feature.place)
    needed = None if feature.repeats else feature.size
    if feature.repeats and feature.size == 1:
        needed = dense_width(planner.flow, feature.place)
    partitions = feature.repeats and feature.dtype == "int64"  # it may divide another feature into rows

    def values(draw: Draw) -> Tensor:
        count = needed or feature.size * draw.strategy.items
        if partitions and feature.key.endswith(("splits", "lengths")):
            return np.array([0, count] if feature.key.endswith("splits") else [count])
        return fill(draw, check_size((count,), feature.dtype))

    return values
