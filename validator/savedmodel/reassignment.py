"""What the init op does to a variable that has just been restored."""

from collections.abc import Sequence
from enum import Enum, auto

import numpy as np

from validator.core.tensors import Tensor, from_proto
from validator.savedmodel import ops
from validator.savedmodel.checkpoint import StoredTensor
from validator.savedmodel.graph import Body, Node, Ref, attribute, data_inputs
from validator.savedmodel.model import SavedModel, Site
from validator.savedmodel.warmup import masked_checksum

_MAX_CONSTANT_BYTES = 32 << 20


class Reassignment(Enum):
    RANDOM = auto()
    OTHER_CONSTANT = auto()
    UNKNOWN_VALUE = auto()  # it may be the checkpoint's own


def find_reassignment(model: SavedModel, site: Site, saved: Sequence[StoredTensor]) -> Reassignment | None:
    """None if it loses nothing: it assigns the saved value, or derives one from what was restored."""
    body = model.graph.functions[site.function] if site.function else model.graph.main
    inputs = data_inputs(body.nodes[site.node])
    if site.op not in ops.ASSIGNMENTS or len(inputs) < 2:
        return None
    sources = _source_ops(body, inputs[1])
    only_if_unset = any(ops.Trait.CHECKS in ops.traits(op) for op in model.loading.ops)
    if sources & {*ops.REFERENCE_VARIABLES, "ReadVariableOp"} or (site.function and only_if_unset):
        return None
    if any(ops.traits(op) & {ops.Trait.RANDOM, ops.Trait.SEEDED} for op in sources):
        return Reassignment.RANDOM
    value = _constant(body, inputs[1])
    if value is None or value.dtype == object or not saved:
        return Reassignment.UNKNOWN_VALUE
    is_saved = masked_checksum(value.tobytes()) in {part.checksum for part in saved}
    return None if is_saved else Reassignment.OTHER_CONSTANT


def _node(body: Body, tensor: str) -> Node | None:
    return body.nodes.get(Ref.parse(tensor).node)


def _source_ops(body: Body, tensor: str) -> set[str]:
    """The ops that a tensor is computed by, within one body."""
    nodes: dict[str, Node] = {}
    todo = [tensor]
    while todo:
        node = _node(body, todo.pop())
        if node is not None and node.name not in nodes:
            nodes[node.name] = node
            todo.extend(data_inputs(node))
    return {node.op for node in nodes.values()}


def _constant(body: Body, tensor: str) -> Tensor | None:
    """The value of a Const, or of a Fill of constants."""
    node = _node(body, tensor)
    if node is None or node.op != "Fill" or len(node.input) < 2:
        return _literal(node)
    shape, value = (_literal(_node(body, text)) for text in node.input[:2])
    if shape is None or value is None or shape.ndim != 1 or shape.dtype.kind != "i" or value.ndim:
        return None
    fits = (shape >= 0).all() and shape.prod(dtype=float) * value.itemsize <= _MAX_CONSTANT_BYTES
    return np.full(shape.tolist(), value) if fits else None


def _literal(node: Node | None) -> Tensor | None:
    if node is None or node.op != "Const":
        return None
    try:
        return from_proto(attribute(node, "value").tensor, _MAX_CONSTANT_BYTES)
    except ValueError:
        return None
