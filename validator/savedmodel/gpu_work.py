"""What a signature gives a GPU to do, and how much of that depends on the values in its tensors."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from validator.core.tensors import DTYPES, dtype_name
from validator.savedmodel import gpu_ops, ops
from validator.savedmodel.graph import Body, CallStyle, FunctionCall, Graph, Node, attribute, data_inputs
from validator.savedmodel.model import SavedModel, Signature, Site
from validator.savedmodel.summary import is_compiled

_MOST_STEPS = 200  # back from a node, in search of where its inputs come from
_ASSERTION = ops.names("Assert Const Identity NoOp")  # all that tf.debugging puts in the branches of an If

_NUMBERS = frozenset(DTYPES) - {"string", "bool"}


class Kernel(NamedTuple):
    op: str
    dtype: str

    def __str__(self) -> str:
        return f"{self.op} on {self.dtype}"


@dataclass(frozen=True)
class Work:
    kernels: frozenset[Kernel] = frozenset()  # elementwise ones, outside must-compile functions
    compiled_ops: frozenset[str] = frozenset()  # inside such functions
    xla_ops: frozenset[str] = frozenset()  # Xla* ops outside them


@dataclass(frozen=True)
class GpuWork:
    everywhere: Work = Work()
    in_branches: Work = Work()  # the part that a request may finish without: in an If, a Case or a loop
    sized_by_values: Site | None = None  # an op after which the memory in use may depend on values


def gpu_work(model: SavedModel, signature: Signature) -> GpuWork:
    walk = _Walk(model.graph, frozenset(signature.needs.ops))
    fed = {spec.tensor.partition(":")[0] for spec in signature.inputs.values()}
    outputs = [spec.tensor for spec in signature.outputs.values()]
    # TensorFlow 1 has branches and loops with no function around them.
    flat_branches = bool({"Switch", "RefSwitch"} & signature.needs.ops.keys())
    walk.visit(model.graph.main, outputs, _Place(in_branch=flat_branches), fed)
    return GpuWork(walk.everywhere.frozen(), walk.in_branches.frozen(), walk.sized_by_values)


def loading_is_sized_by_values(model: SavedModel) -> bool:
    return not model.loading.ops.keys() <= gpu_ops.SIZED_BY_SHAPES


class _Place(NamedTuple):
    compiled: bool = False
    in_branch: bool = False


@dataclass
class _Found:
    kernels: set[Kernel] = field(default_factory=set)
    compiled_ops: set[str] = field(default_factory=set)
    xla_ops: set[str] = field(default_factory=set)

    def frozen(self) -> Work:
        return Work(frozenset(self.kernels), frozenset(self.compiled_ops), frozenset(self.xla_ops))


class _Walk:
    """Back from what is fetched. Of a function it takes every result, but only ops known to be reached."""

    def __init__(self, graph: Graph, reached_ops: frozenset[str]) -> None:
        self.everywhere = _Found()
        self.in_branches = _Found()
        self.sized_by_values: Site | None = None
        self._graph = graph
        self._reached_ops = reached_ops
        self._entered: set[tuple[Body, _Place]] = set()

    def visit(self, body: Body, fetched: Iterable[str], place: _Place, fed: Iterable[str] = ()) -> None:
        for node in _needed_nodes(body, fetched, fed):
            if call := self._graph.call(node):
                self._enter(body, node, call, place)
            elif node.op in self._reached_ops:
                self._note(body, node, place)

    def _enter(self, body: Body, node: Node, call: FunctionCall, place: _Place) -> None:
        if call.style is CallStyle.OPAQUE:  # a dataset's function, say, which runs on the CPU
            self._depends_on_values(body, node)
            return
        branches = call.style is not CallStyle.PLAIN and not place.compiled  # XLA compiles every branch
        if branches and not _is_assertion(call):
            self._depends_on_values(body, node)
        inside = _Place(place.compiled or is_compiled(node), place.in_branch or branches)
        for callee in call.bodies:
            if (callee, inside) not in self._entered and not _is_on_cpu(node):
                self._entered.add((callee, inside))
                effects = callee.function.control_ret.values() if callee.function else ()
                self.visit(callee, [*callee.results, *effects], inside)

    def _note(self, body: Body, node: Node, place: _Place) -> None:
        if self.sized_by_values is None and not _is_sized_by_shapes(body, node):
            self._depends_on_values(body, node)
        if _is_on_cpu(node):
            return
        for found in (self.everywhere, self.in_branches) if place.in_branch else (self.everywhere,):
            if place.compiled:
                if node.op not in found.compiled_ops and not _is_optimized_away(body, node):
                    found.compiled_ops.add(node.op)
            elif ops.Trait.XLA in ops.traits(node.op):
                found.xla_ops.add(node.op)
            elif node.op in gpu_ops.ELEMENTWISE:
                kernel = Kernel(node.op, dtype_name(attribute(node, "T").type))
                is_new = kernel not in found.kernels and kernel.dtype in _NUMBERS
                if is_new and not _is_optimized_away(body, node):
                    found.kernels.add(kernel)

    def _depends_on_values(self, body: Body, node: Node) -> None:
        self.sized_by_values = self.sized_by_values or Site.of(body, node)


def _needed_nodes(body: Body, fetched: Iterable[str], fed: Iterable[str]) -> Iterator[Node]:
    todo, seen = list(fetched), set(fed)
    while todo:
        name = _node_name(todo.pop())
        if name not in seen and (node := body.nodes.get(name)) is not None:
            seen.add(name)
            todo.extend(node.input)
            yield node


def _node_name(tensor: str) -> str:
    return tensor.lstrip("^").partition(":")[0]


def _is_on_cpu(node: Node) -> bool:
    return "CPU" in node.device.upper()


def _is_assertion(call: FunctionCall) -> bool:
    nodes = (node for callee in call.bodies for node in callee.nodes.values())
    return call.style is CallStyle.BRANCH and all(node.op in _ASSERTION for node in nodes)


def _is_sized_by_shapes(body: Body, node: Node) -> bool:
    """False for an op that we do not know."""
    if node.op not in gpu_ops.SIZING_INPUTS:
        return node.op in gpu_ops.SIZED_BY_SHAPES
    inputs = data_inputs(node)
    sizes = [inputs[slot] for slot in gpu_ops.SIZING_INPUTS[node.op] if slot < len(inputs)]
    sources = _sources(body, sizes)
    return sources is not None and all(map(_is_known_to_the_cpu, sources))


def _is_known_to_the_cpu(node: Node) -> bool:
    if node.op == "Const" or node.op in gpu_ops.SHAPES:
        return True
    types = [dtype_name(node.attr[key].type) for key in ("T", "Tidx") if key in node.attr]
    return node.op in gpu_ops.HOST_ARITHMETIC and all(name == "int32" for name in types)


def _is_optimized_away(body: Body, node: Node) -> bool:
    """Whether the server may compute it from constants while loading, or use another op in its place."""
    inputs = data_inputs(node)
    return _is_constant(body, inputs[1:] if node.op == "Pow" else inputs)


def _is_constant(body: Body, tensors: Iterable[str]) -> bool:
    sources = _sources(body, tensors)
    return sources is not None and all(
        node.op == "Const" or (data_inputs(node) and ops.Trait.RANDOM not in ops.traits(node.op))
        for node in sources
    )


def _sources(body: Body, tensors: Iterable[str]) -> list[Node] | None:
    """The nodes behind these tensors, as far back as shapes. None if that is too far, or an argument."""
    todo = list(tensors)
    found: dict[str, Node] = {}
    while todo:
        name = _node_name(todo.pop())
        if name in found:
            continue
        if (node := body.nodes.get(name)) is None or len(found) > _MOST_STEPS:
            return None
        found[name] = node
        if node.op not in gpu_ops.SHAPES:
            todo.extend(data_inputs(node))
    return list(found.values())
