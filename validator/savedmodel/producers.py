"""Where a handle or a path comes from."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from validator.savedmodel import ops
from validator.savedmodel.graph import (
    MAX_NESTING,
    Body,
    CallStyle,
    FunctionCall,
    Graph,
    Node,
    Ref,
    attribute,
    data_inputs,
    text_attribute,
)

_STRING = 7
_MOST_TEXTS = 8


class ProducerKind(Enum):
    UNKNOWN = auto()
    ARGUMENT = auto()  # of the function that we are in; each caller decides the rest
    STATE = auto()  # a variable, table or queue that outlives the request
    TEMPORARY = auto()  # one that does not
    CONSTANT = auto()
    ASSET = auto()  # a path that the loader feeds
    CHECKPOINT = auto()  # another
    RESTORED = auto()  # a tensor that was read from a checkpoint


class Producer(NamedTuple):
    kind: ProducerKind
    name: str = ""  # of the state or the asset, or the key in the checkpoint
    op: str = ""  # that made the state
    number: int = 0  # of the argument
    texts: tuple[str, ...] = ()  # of the constant
    content: bool = False  # the value in the variable, not the variable


UNKNOWN = Producer(ProducerKind.UNKNOWN)
_Step = Producer | tuple[str, bool]  # or else the tensor before, and whether the step reads a variable


def state_of(node: Node, body: Body) -> Producer:
    """What a node of ops.SHARED_STATE stands for. Nodes with one shared name stand for one thing."""
    shared = text_attribute(node, "shared_name")
    anonymous = shared.startswith("cd2c89b7-88b7-44c8-ad83-06c2a9158347")  # TensorFlow's ANONYMOUS_NAME
    if anonymous or (body.name and not shared and node.op.startswith("Iterator")):
        return Producer(ProducerKind.TEMPORARY)
    by_node_name = body.name is None or attribute(node, "use_node_name_sharing").b
    private = node.name if by_node_name else f"{body.name}/{node.name}"
    return Producer(ProducerKind.STATE, shared or private, node.op)


class Tracer:
    """Traces tensors back through aliases and calls. Whatever is computed is UNKNOWN."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._known: dict[Body, dict[Ref, Producer]] = {}
        self._active: set[Body] = set()

    def feed(self, fed: Mapping[Ref, Producer]) -> None:
        """Begin a new run of the main graph, in which these tensors are replaced."""
        self._known[self._graph.main] = dict(fed)

    def of_input(self, body: Body, inputs: Sequence[str], slot: int) -> Producer:
        return self.of(body, inputs[slot]) if slot < len(inputs) else UNKNOWN

    def of(self, body: Body, tensor: str) -> Producer:
        known = self._known.setdefault(body, {})
        trail: list[tuple[Ref, bool]] = []
        ref = Ref.parse(tensor)
        while ref not in known:
            known[ref] = UNKNOWN  # what a cycle comes to
            step = self._step(body, ref)
            if isinstance(step, Producer):
                known[ref] = step
                break
            trail.append((ref, step[1]))
            ref = Ref.parse(step[0])
        producer = known[ref]
        for ref, reads in reversed(trail):
            producer = known[ref] = producer._replace(content=True) if reads else producer
        return producer

    def survives_loop(self, loop_body: Body, number: int) -> bool:
        """Whether each turn of a loop hands this argument on unchanged."""
        return self._result(loop_body, number) == Producer(ProducerKind.ARGUMENT, number=number)

    def _step(self, body: Body, ref: Ref) -> _Step:
        node = body.nodes.get(ref.node)
        if node is None:
            number = body.argument_numbers.get(ref.node)
            return UNKNOWN if number is None else Producer(ProducerKind.ARGUMENT, number=number)
        inputs = data_inputs(node)
        if call := self._graph.call(node):
            return self._step_through_call(call, ref, inputs)
        if inputs and (node.op in ops.ALIASES or node.op in ("ReadVariableOp", "PlaceholderWithDefault")):
            return inputs[0], node.op == "ReadVariableOp"
        if node.op == "IdentityN" and ref.position < len(inputs):
            return inputs[ref.position], False
        if node.op in ops.SHARED_STATE:
            return state_of(node, body)
        if node.op.startswith(("Anonymous", "TemporaryVariable")):
            return Producer(ProducerKind.TEMPORARY)
        if node.op == "RestoreV2" and len(inputs) > 1:
            return _restored(body.nodes.get(Ref.parse(inputs[1]).node), ref.position)
        return _constant(node) if node.op == "Const" else UNKNOWN

    def _step_through_call(self, call: FunctionCall, ref: Ref, inputs: list[str]) -> _Step:
        if call.style is CallStyle.OPAQUE:
            return UNKNOWN
        number = call.result_number(ref)
        if call.style is CallStyle.LOOP:
            unchanged = number < len(inputs) and self.survives_loop(call.bodies[-1], number)
            return (inputs[number], False) if unchanged else UNKNOWN
        producer, *others = {self._result(callee, number) for callee in call.bodies}
        slot = producer.number + call.first_argument
        if others or (producer.kind is ProducerKind.ARGUMENT and slot >= len(inputs)):
            return UNKNOWN
        return (inputs[slot], producer.content) if producer.kind is ProducerKind.ARGUMENT else producer

    def _result(self, callee: Body, number: int) -> Producer:
        if number >= len(callee.results) or callee in self._active or len(self._active) > MAX_NESTING:
            return UNKNOWN
        self._active.add(callee)
        producer = self.of(callee, callee.results[number])
        self._active.remove(callee)
        return producer


def _restored(keys: Node | None, position: int) -> Producer:
    listed = attribute(keys, "value").tensor.string_val if keys is not None else ()
    if position >= len(listed):
        return UNKNOWN
    return Producer(ProducerKind.RESTORED, listed[position].decode(errors="replace"))


def _constant(node: Node) -> Producer:
    tensor = attribute(node, "value").tensor
    texts = tensor.string_val[:_MOST_TEXTS] if tensor.dtype == _STRING else ()
    decoded = tuple(text[:4096].decode(errors="replace") for text in texts)
    return Producer(ProducerKind.CONSTANT, texts=decoded)
