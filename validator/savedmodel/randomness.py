"""Which outputs depend on a random op or a clock."""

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
from validator.savedmodel.model import Site

_MOST_VARIANTS = 8  # of one function's answer; further callers are taken to pass only random values
_EVERY = -1  # in place of the number of an output
_PASSED_IN = Site("", "")  # the cause is whatever made the caller's argument random

_Causes = dict[int, Site]  # the number of an output -> the op that makes it random


class Randomness:
    """Follows random values forwards along data edges. `sources` are the traits that make them."""

    def __init__(self, graph: Graph, sources: frozenset[ops.Trait]) -> None:
        self._graph = graph
        self._sources = sources
        self._known: dict[Body, dict[frozenset[int], _Causes]] = {}
        self._active: set[Body] = set()

    def outputs(self, tensors: Mapping[str, str], reached: frozenset[str]) -> dict[str, Site]:
        """`tensors` maps names to tensors of the main graph, of which only the `reached` nodes run."""
        main = self._graph.main
        cause_of = self._spread(main, {name for name in reached if name in main.nodes}, ())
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
        queued = {name for name in running if self._may_start(body.nodes[name])}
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

    def _may_start(self, node: Node) -> bool:
        return bool(ops.traits(node.op) & self._sources or self._graph.call(node))

    def _node(self, body: Body, node: Node, call: FunctionCall | None, inputs: list[Site | None]) -> _Causes:
        if ops.traits(node.op) & self._sources and not node.op.startswith("StatelessRandomGet"):
            return {_EVERY: Site.of(body, node)}
        inherited = next(filter(None, inputs), None)
        if call is None:
            return {_EVERY: inherited} if inherited else {}
        if call.style in (CallStyle.LOOP, CallStyle.OPAQUE) or any(inputs[: call.first_argument]):
            inner = (self._function(callee, frozenset()).values() for callee in call.bodies)
            cause = inherited or next(itertools.chain.from_iterable(inner), None)
            return {_EVERY: cause} if cause else {}
        random = frozenset(number for number, cause in enumerate(inputs[call.first_argument :]) if cause)
        results = (result for callee in call.bodies for result in self._function(callee, random).items())
        return {
            number: inherited if inherited and cause is _PASSED_IN else cause for number, cause in results
        }

    def _function(self, body: Body, random: frozenset[int]) -> _Causes:
        known = self._known.setdefault(body, {})
        if random in known:
            return known[random]
        too_many = bool(random) and len(known) >= _MOST_VARIANTS
        if too_many or body in self._active or len(self._active) > MAX_NESTING:
            return {_EVERY: _PASSED_IN} if random else {}
        self._active.add(body)
        cause_of = self._spread(body, body.nodes, (n for i, n in enumerate(body.arguments) if i in random))
        self._active.remove(body)
        known[random] = {i: cause for i, tensor in enumerate(body.results) if (cause := cause_of(tensor))}
        return known[random]
