"""Following a tensor through calls, branches and loops, to the ops that use it and the op that made it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from validator.core.tensors import Tensor, dtype_name, from_proto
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
    shape_from,
)

Shape = tuple[int | None, ...]

_MOST_HOPS = 2000  # through aliases and calls, for one tensor
_MOST_UNUSED = 80  # tensors that are computed, and that nothing needs
_MAX_CONSTANT_BYTES = 8 << 20
_ALIASES = ops.ALIASES | {"Exit", "NextIteration", "CheckNumerics", "PlaceholderWithDefault"}
_ALIASES -= {"EnsureShape"}  # it is a use, since it demands a shape


@dataclass(frozen=True, eq=False)
class Frame:
    """A body as one particular caller runs it."""

    body: Body
    caller: "Op | None" = None
    call: FunctionCall | None = None
    depth: int = 0
    _callees: dict[tuple[str, Body], "Frame"] = field(default_factory=dict)
    _inputs: dict[str, list[Ref]] = field(default_factory=dict)

    def enter(self, name: str, call: FunctionCall, body: Body) -> "Frame":
        if (name, body) not in self._callees:
            self._callees[name, body] = Frame(body, Op(self, name), call, self.depth + 1)
        return self._callees[name, body]

    def inputs(self, name: str) -> Sequence[Ref]:
        if name not in self._inputs:
            self._inputs[name] = [Ref.parse(text) for text in data_inputs(self.body.nodes[name])]
        return self._inputs[name]


class Place(NamedTuple):
    """A tensor in a frame."""

    frame: Frame
    ref: Ref


class Op(NamedTuple):
    """A node in a frame."""

    frame: Frame
    name: str

    @property
    def node(self) -> Node:
        return self.frame.body.nodes[self.name]

    @property
    def type(self) -> str:
        return str(self.node.op)

    @property
    def arity(self) -> int:
        return len(self.frame.inputs(self.name))

    def input(self, slot: int) -> Place:
        """An input that the node lacks is a place that nothing makes."""
        inputs = self.frame.inputs(self.name)
        return Place(self.frame, inputs[slot] if -len(inputs) <= slot < len(inputs) else Ref(""))

    def output(self, port: str, position: int = 0, before: int = 0) -> Place:
        """`before` counts the outputs of earlier ports, as the main graph numbers them straight through."""
        in_function = self.frame.body.name is not None
        ref = Ref(self.name, port, position) if in_function else Ref(self.name, "", before + position)
        return Place(self.frame, ref)


class Use(NamedTuple):
    op: Op
    slot: int


class Flow:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._main = Frame(graph.main)
        self._uses: dict[Place, list[Use]] = {}
        self._edges: dict[tuple[Body, str], dict[Ref, list[tuple[str, int]]]] = {}

    def place(self, tensor: str) -> Place:
        return Place(self._main, Ref.parse(tensor))

    def outputs(self, op: Op) -> list[Place]:
        """Those that anything takes."""
        return [Place(op.frame, ref) for ref in self._leaving(op.frame.body, op.name)]

    def uses(self, start: Place) -> list[Use]:
        """The ops that compute with a tensor, whatever functions and aliases lie between."""
        if start not in self._uses:
            found, places, seen = [], [start], {start}
            for place in places:
                for step in self._forward(place):
                    if isinstance(step, Use):
                        found.append(step)
                    elif step not in seen and len(seen) < _MOST_HOPS:
                        seen.add(step)
                        places.append(step)
            self._uses[start] = found
        return self._uses[start]

    def may_matter(self, start: Place, fetched: Collection[Place]) -> bool:
        """False only if all that is computed from a tensor is thrown away, within a few ops."""
        places, fetched_ops = [start], {Op(frame, ref.node) for frame, ref in fetched}
        for place in places:
            readers = self._leaving(place.frame.body, place.ref.node).get(place.ref, ())
            for op in (Op(place.frame, name) for name, _ in readers):
                if call := self._graph.call(op.node):
                    if call.style is not CallStyle.PLAIN:
                        return True
                elif op in fetched_ops or ops.Trait.WRITES in ops.traits(op.type):
                    return True
            for step in self._forward(place):
                later = self.outputs(step.op) if isinstance(step, Use) else [step]
                places += [each for each in later if each not in places]
            if place in fetched or len(places) > _MOST_UNUSED:
                return True
        return False

    def maker(self, place: Place) -> Op | None:
        """The op behind a tensor. A variable's value counts as made by the variable."""
        *_, (frame, ref) = self._trail(place)
        return Op(frame, ref.node) if ref.node in frame.body.nodes else None

    def constant(self, place: Place) -> Tensor | None:
        maker = self.maker(place)
        if maker and maker.type == "Cast":
            maker = self.maker(maker.input(0))
        if maker is None or maker.type != "Const":
            return None
        try:
            return from_proto(attribute(maker.node, "value").tensor, _MAX_CONSTANT_BYTES)
        except ValueError:
            return None

    def integers(self, place: Place) -> list[int | None] | None:
        """A short list of whole numbers, such as a shape, with None for those computed at run time."""
        if (values := self.constant(place)) is not None:
            return values.ravel().tolist() if values.dtype.kind in "iu" and values.size <= 32 else None
        maker = self.maker(place)
        if maker is None or maker.type != "Pack":
            return None
        return [self.integer(maker.input(slot)) for slot in range(maker.arity)]

    def integer(self, place: Place) -> int | None:
        value = self.constant(place)
        if value is None or value.size != 1 or value.dtype.kind not in "iu":
            return None
        return int(value.flat[0])

    def texts(self, place: Place) -> list[bytes]:
        values = self.constant(place)
        return list(values.flat) if values is not None and values.dtype == object else []

    def shape(self, start: Place) -> Shape | None:
        """As far as the exporter knew it. For a variable's handle, the shape of its value."""
        for frame, ref in self._trail(start):
            node = frame.body.nodes.get(ref.node)
            if node is not None and (shape := _recorded_shape(node, ref)) is not None:
                return shape
        return None

    def _leaving(self, body: Body, name: str) -> dict[Ref, list[tuple[str, int]]]:
        if (body, name) not in self._edges:
            edges: dict[Ref, list[tuple[str, int]]] = {ref: [] for ref in body.returned.get(name, ())}
            for edge in body.consumers.get(name, ()):
                edges.setdefault(edge.source, []).append((edge.node.name, edge.slot))
            self._edges[body, name] = edges
        return self._edges[body, name]

    def _forward(self, place: Place) -> Iterator[Place | Use]:
        frame, ref = place
        for name, slot in self._leaving(frame.body, ref.node).get(ref, ()):
            op = Op(frame, name)
            if call := self._graph.call(op.node):
                yield from self._into(op, call, slot)
            elif op.type == "IdentityN":
                yield op.output("output", slot)
            elif (op.type in _ALIASES and slot == 0) or op.type == "Merge":
                yield from self.outputs(op)
            else:
                yield Use(op, slot)
        if frame.caller and frame.call and frame.call.style is not CallStyle.OPAQUE:
            if frame.call.style is CallStyle.LOOP and frame.body is not frame.call.bodies[-1]:
                return
            for number in frame.body.returned.get(ref.node, {}).get(ref, ()):
                if frame.call.style is CallStyle.LOOP:
                    yield from self._into(frame.caller, frame.call, number)
                else:
                    yield _result(frame.caller, frame.call, number)

    def _into(self, op: Op, call: FunctionCall, slot: int) -> Iterator[Place]:
        number = slot - call.first_argument
        maps_elements = slot == 0 and "Map" in op.type  # a dataset's elements become the first argument
        if op.frame.depth >= MAX_NESTING or (call.style is CallStyle.OPAQUE and not maps_elements):
            return
        for body in call.bodies:
            if 0 <= number < len(body.arguments):
                yield Place(op.frame.enter(op.name, call, body), Ref(body.arguments[number]))
        if call.style is CallStyle.LOOP:
            yield _result(op, call, number)

    def _trail(self, place: Place) -> Iterator[Place]:
        for _ in range(_MOST_HOPS):
            yield place
            if (earlier := self._backward(place)) is None:
                return
            place = earlier

    def _backward(self, place: Place) -> Place | None:
        frame, ref = place
        if ref.node not in frame.body.nodes:
            number = frame.body.argument_numbers.get(ref.node)
            if number is None or not frame.caller or not frame.call or frame.call.style is CallStyle.OPAQUE:
                return None
            return frame.caller.input(number + frame.call.first_argument)
        op = Op(frame, ref.node)
        if call := self._graph.call(op.node):
            body, number = call.bodies[0], call.result_number(ref)
            if call.style is not CallStyle.PLAIN or number >= len(body.results):
                return None
            return Place(frame.enter(op.name, call, body), Ref.parse(body.results[number]))
        if op.type == "IdentityN":
            return op.input(ref.position)
        return op.input(0) if op.type in _ALIASES or op.type == "ReadVariableOp" else None


def _result(op: Op, call: FunctionCall, number: int) -> Place:
    return Place(op.frame, call.result_ref(op.node, number, op.frame.body))


def _recorded_shape(node: Node, ref: Ref) -> Shape | None:
    if node.op == "Const":
        return shape_from(attribute(node, "value").tensor.tensor_shape)
    if node.op in ops.VARIABLES or node.op in ("Placeholder", "EnsureShape"):
        return shape_from(node.attr["shape"].shape) if "shape" in node.attr else None
    if dtype_name(attribute(node, "T").type) == "resource":
        return None  # a handle passed along: its own shape is a scalar's
    shapes = attribute(node, "_output_shapes").list.shape
    return shape_from(shapes[ref.position]) if ref.position < len(shapes) else None
