"""A graph and its function library, indexed for walking in either direction."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

from validator.core import protos
from validator.savedmodel import ops

Node = protos.Message

MAX_NESTING = 100
"""How deep functions may call each other. A Keras model in a generation loop reaches about 10."""


class Ref(NamedTuple):
    """One output of a node. Functions number outputs within a named `port`; the main graph has none."""

    node: str
    port: str = ""
    position: int = 0

    @classmethod
    def parse(cls, text: str) -> "Ref":
        node, *rest = text.split(":")
        if rest and rest[-1].isdecimal() and len(rest[-1]) < 10:
            return cls(node, rest[0] if len(rest) > 1 else "", int(rest[-1]))
        return cls(node, rest[0] if rest else "")


class Edge(NamedTuple):
    """`source` is input number `slot` of `node`."""

    source: Ref
    node: Node
    slot: int


def attribute(node: Node, name: str) -> Any:
    """An attribute's AttrValue, or an empty one. Indexing the map itself would add the key to the model."""
    if name in node.attr:
        return node.attr[name]
    return protos.message("tensorflow.core.framework.attr_value_pb2", "AttrValue")()


def text_attribute(node: Node, name: str) -> str:
    return str(attribute(node, name).s.decode(errors="replace"))


def data_inputs(node: Node) -> list[str]:
    return [text for text in node.input if not text.startswith("^")]


def shape_from(proto: protos.Message) -> tuple[int | None, ...] | None:
    """A TensorShapeProto as a tuple; None stands for an unknown size or an unknown rank."""
    return None if proto.unknown_rank else tuple(dim.size if dim.size >= 0 else None for dim in proto.dim)


class Body:
    """The main graph, or one function. Each index is built when it is first needed."""

    def __init__(self, node_list: Sequence[Node], function: protos.Message | None = None) -> None:
        self._node_list = node_list
        self.function = function
        self.name: str | None = function.signature.name if function is not None else None

    @cached_property
    def nodes(self) -> Mapping[str, Node]:
        return {node.name: node for node in self._node_list}

    @cached_property
    def order(self) -> Mapping[str, int]:
        """Exporters write each node after those that feed it, but nothing may rely on that for truth."""
        return {name: number for number, name in enumerate(self.nodes)}

    @cached_property
    def arguments(self) -> Sequence[str]:
        return [arg.name for arg in self.function.signature.input_arg] if self.function is not None else []

    @cached_property
    def argument_numbers(self) -> Mapping[str, int]:
        return {name: number for number, name in enumerate(self.arguments)}

    @cached_property
    def result_numbers(self) -> Mapping[str, int]:
        results = self.function.signature.output_arg if self.function is not None else ()
        return {result.name: number for number, result in enumerate(results)}

    @cached_property
    def results(self) -> Sequence[str]:
        """The tensor behind each of the function's outputs."""
        returned = dict(self.function.ret) if self.function is not None else {}
        return [returned.get(name, "") for name in self.result_numbers]

    @cached_property
    def returned(self) -> Mapping[str, Mapping[Ref, Sequence[int]]]:
        """The inverse of `results`, by node."""
        numbers: dict[str, dict[Ref, list[int]]] = {}
        for number, ref in enumerate(map(Ref.parse, self.results)):
            numbers.setdefault(ref.node, {}).setdefault(ref, []).append(number)
        return numbers

    @cached_property
    def consumers(self) -> Mapping[str, Sequence[Edge]]:
        """The data edges that leave each node or argument."""
        edges = defaultdict(list)
        for node in self.nodes.values():
            for slot, text in enumerate(data_inputs(node)):
                source = Ref.parse(text)
                edges[source.node].append(Edge(source, node, slot))
        return dict(edges)


class CallStyle(Enum):
    PLAIN = auto()  # the node's inputs are the arguments, and its outputs the results
    BRANCH = auto()  # the same after one input that picks among the functions
    LOOP = auto()  # the condition, then the body, both with all of the node's inputs
    OPAQUE = auto()  # a dataset's map function, say: we do not know what it is passed


@dataclass(frozen=True)
class FunctionCall:
    """How a node runs functions of the library."""

    style: CallStyle
    bodies: tuple[Body, ...]
    direct: bool = False  # the node's op is the function's name

    @property
    def first_argument(self) -> int:
        return 1 if self.style is CallStyle.BRANCH else 0

    def result_number(self, ref: Ref) -> int:
        if self.direct and ref.port:
            return self.bodies[0].result_numbers.get(ref.port, 0)
        return ref.position

    def result_ref(self, node: Node, number: int, within: Body) -> Ref:
        """The inverse of `result_number`."""
        if within.name is None:
            return Ref(node.name, "", number)
        if self.direct:
            return Ref(node.name, list(self.bodies[0].result_numbers)[number])
        return Ref(node.name, "out_tensors" if node.op == "BatchFunction" else "output", number)


_STYLES = {
    **dict.fromkeys(("PartitionedCall", "StatefulPartitionedCall", "BatchFunction"), CallStyle.PLAIN),
    **dict.fromkeys(("If", "StatelessIf", "Case", "StatelessCase"), CallStyle.BRANCH),
    **dict.fromkeys(("While", "StatelessWhile"), CallStyle.LOOP),
}
_FUNCTION_ATTRIBUTES = {
    CallStyle.PLAIN: ("f",),
    CallStyle.BRANCH: ("then_branch", "else_branch", "branches"),
    CallStyle.LOOP: ("cond", "body"),
}


class Graph:
    """The main graph and its function library."""

    def __init__(self, graph_def: protos.Message) -> None:
        self.main = Body(graph_def.node)
        bodies = (Body(function.node_def, function) for function in graph_def.library.function)
        self.functions = {str(body.name): body for body in bodies}

    def call(self, node: Node) -> FunctionCall | None:
        """None for a node that runs no function of the library."""
        op = node.op
        if op in self.functions:
            return FunctionCall(CallStyle.PLAIN, (self.functions[op],), direct=True)
        if op in ops.EVERYDAY:
            return None
        style = _STYLES.get(op, CallStyle.OPAQUE)
        keys = _FUNCTION_ATTRIBUTES.get(style) or sorted(node.attr)
        names = _function_names(node.attr[key] for key in keys if key in node.attr)
        bodies = tuple(self.functions[name] for name in names if name in self.functions)
        return FunctionCall(style, bodies) if bodies else None


def _function_names(values: Iterable[protos.Message]) -> Iterator[str]:
    for value in values:
        kind = value.WhichOneof("value")
        if kind == "func":
            yield value.func.name
        elif kind == "list":
            yield from (function.name for function in value.list.func)
