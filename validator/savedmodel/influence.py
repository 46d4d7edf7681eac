"""Which outputs depend on what: a random op, a variable, or the request."""

import heapq
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping

from validator.savedmodel import ops
from validator.savedmodel.graph import (
    MAX_NESTING,
    Body,
    CallStyle,
    FunctionCall,
    Graph,
    Node,
    Ref,
    data_inputs,
)
from validator.savedmodel.model import SavedModel, Signature, Site
from validator.savedmodel.producers import state_of

_MOST_VARIANTS = 8  # of one function's answer; further callers are taken to pass only influenced values
_EVERY = -1  # in place of the number of an output
_PASSED_IN = Site("", "")  # the cause is whatever influenced the caller's argument

_Causes = dict[int, Site]  # the number of an output -> the source behind it
_IsSource = Callable[[Body, Node], bool]

_SHAPE_ONLY = ops.names("Shape ShapeN Size Rank VariableShape ZerosLike OnesLike")


def from_traits(graph: Graph, *traits: ops.Trait) -> "Influence":
    def is_source(_: Body, node: Node) -> bool:
        return not ops.traits(node.op).isdisjoint(traits) and not node.op.startswith("StatelessRandomGet")

    return Influence(graph, is_source)


def from_state(graph: Graph, names: Collection[str], ends_at: frozenset[str] = frozenset()) -> "Influence":
    def is_source(body: Body, node: Node) -> bool:
        return node.op in ops.SHARED_STATE and state_of(node, body).name in names

    return Influence(graph, is_source, ends_at)


def outputs_from_variables(model: SavedModel, signature: Signature, names: Collection[str]) -> set[str]:
    """The outputs that depend on the values in these variables. Takes a walk over the graph."""
    influence = from_state(model.graph, names, _SHAPE_ONLY)
    return set(influence.outputs(_tensors(signature), signature.nodes))


def outputs_from_inputs(model: SavedModel, signature: Signature) -> set[str]:
    """The outputs that depend on the values in the request. Takes a walk over the graph."""
    fed = [Ref.parse(spec.tensor).node for spec in signature.inputs.values()]
    influence = Influence(model.graph, lambda _body, _node: False, _SHAPE_ONLY)
    return set(influence.outputs(_tensors(signature), signature.nodes, fed))


def outputs_from_nodes(model: SavedModel, signature: Signature, is_source: _IsSource) -> set[str]:
    """The outputs that depend on the values that such nodes give. Takes a walk over the graph."""
    influence = Influence(model.graph, is_source, _SHAPE_ONLY)
    return set(influence.outputs(_tensors(signature), signature.nodes))


def _tensors(signature: Signature) -> dict[str, str]:
    return {name: spec.tensor for name, spec in signature.outputs.items()}


class Influence:
    """Follows the values of source nodes forwards along data edges, but not through the ops of `ends_at`."""

    def __init__(self, graph: Graph, is_source: _IsSource, ends_at: frozenset[str] = frozenset()) -> None:
        self._graph = graph
        self._is_source = is_source
        self._ends_at = ends_at
        self._known: dict[Body, dict[frozenset[int], _Causes]] = {}
        self._active: set[Body] = set()

    def outputs(
        self, tensors: Mapping[str, str], reached: frozenset[str], fed: Iterable[str] = ()
    ) -> dict[str, Site]:
        """`tensors` maps names to tensors of the main graph, of which only the `reached` nodes run.

        The `fed` nodes count as sources too.
        """
        main = self._graph.main
        cause_of = self._spread(main, {name for name in reached if name in main.nodes}, fed)
        return {name: cause for name, tensor in tensors.items() if (cause := cause_of(tensor))}

    def _spread(
        self, body: Body, running: Collection[str], given: Iterable[str]
    ) -> Callable[[str], Site | None]:
        causes: dict[str, _Causes] = {name: {_EVERY: _PASSED_IN} for name in given}
        calls: dict[str, FunctionCall] = {}

        def cause_of(tensor: str) -> Site | None:
            if not (found := causes.get(tensor.partition(":")[0])):
                return None
            ref = Ref.parse(tensor)
            return found.get(_EVERY) or found.get(calls[ref.node].result_number(ref))

        # A heap in the exporter's order, so that only loops and unsorted graphs come back to a node.
        queued = {name for name in running if self._may_start(body, body.nodes[name])}
        queued.update(edge.node.name for name in causes for edge in body.consumers.get(name, ()))
        todo = sorted((body.order[name], name) for name in queued)
        while todo:
            _, name = heapq.heappop(todo)
            queued.remove(name)
            node = body.nodes[name]
            if call := self._graph.call(node):
                calls[name] = call
            found = self._node(body, node, call, [cause_of(text) for text in data_inputs(node)])
            if found.keys() - causes.get(name, {}).keys():
                causes[name] = {**found, **causes.get(name, {})}
                for user in (edge.node.name for edge in body.consumers.get(name, ())):
                    if user in running and user not in queued:
                        queued.add(user)
                        heapq.heappush(todo, (body.order[user], user))
        return cause_of

    def _may_start(self, body: Body, node: Node) -> bool:
        return self._is_source(body, node) or self._graph.call(node) is not None

    def _node(self, body: Body, node: Node, call: FunctionCall | None, inputs: list[Site | None]) -> _Causes:
        if self._is_source(body, node):
            return {_EVERY: Site.of(body, node)}
        inherited = next(filter(None, inputs), None)
        if call is None:
            return {_EVERY: inherited} if inherited and node.op not in self._ends_at else {}
        if call.style in (CallStyle.LOOP, CallStyle.OPAQUE) or any(inputs[: call.first_argument]):
            inner = (self._function(callee, frozenset()).values() for callee in call.bodies)
            cause = inherited or next(itertools.chain.from_iterable(inner), None)
            return {_EVERY: cause} if cause else {}
        influenced = frozenset(number for number, cause in enumerate(inputs[call.first_argument :]) if cause)
        results = (result for callee in call.bodies for result in self._function(callee, influenced).items())
        return {
            number: inherited if inherited and cause is _PASSED_IN else cause for number, cause in results
        }

    def _function(self, body: Body, influenced: frozenset[int]) -> _Causes:
        known = self._known.setdefault(body, {})
        if influenced in known:
            return known[influenced]
        too_many = bool(influenced) and len(known) >= _MOST_VARIANTS
        if too_many or body in self._active or len(self._active) > MAX_NESTING:
            return {_EVERY: _PASSED_IN} if influenced else {}
        self._active.add(body)
        cause_of = self._spread(
            body, body.nodes, (n for i, n in enumerate(body.arguments) if i in influenced)
        )
        self._active.remove(body)
        known[influenced] = {i: cause for i, tensor in enumerate(body.results) if (cause := cause_of(tensor))}
        return known[influenced]
