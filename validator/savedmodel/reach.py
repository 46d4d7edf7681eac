"""The code that a run can reach, summed up.

We walk back from what is fetched, as a session prunes a graph. Calls are pruned as TensorFlow prunes
them once inlined: only the results that are used count, and the function's side effects. A function is
walked once for each set of results wanted from it, however many callers and signatures want that set.
"""

import heapq
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from validator.core.errors import UnavailableError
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
from validator.savedmodel.producers import UNKNOWN, Producer, ProducerKind, Tracer
from validator.savedmodel.summary import Access, CodeSummary, is_compiled

_MOST_VARIANTS = 8  # of one function's walk; further callers are taken to want every result

_Wanted = frozenset[int] | None  # None: every result
_CALLS_WITH_EFFECTS = ops.names("StatefulPartitionedCall If While Case")


@dataclass(frozen=True)
class Reach:
    summary: CodeSummary
    nodes: frozenset[str]  # the names reached in the main graph


@dataclass
class _Walk:
    """One body's walk in progress."""

    body: Body
    todo: list[str]
    fed: Mapping[Ref, Producer] = field(default_factory=dict)
    summary: CodeSummary = field(default_factory=CodeSummary)
    seen: set[str] = field(default_factory=set)
    calls: dict[str, tuple[FunctionCall, set[int]]] = field(default_factory=dict)  # and results wanted
    waiting: list[tuple[int, str]] = field(default_factory=list)  # a heap, the latest node first
    queued: set[str] = field(default_factory=set)


class Reachability:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._tracer = Tracer(graph)
        self._summaries: dict[Body, dict[_Wanted, CodeSummary]] = {}
        self._unpruned: dict[Body, CodeSummary] = {}
        self._active: set[Body] = set()

    def run(self, fetched: Iterable[str], fed: Mapping[Ref, Producer]) -> Reach:
        """What a session runs to compute these tensors, or `^nodes`, of the main graph."""
        self._tracer.feed(fed)
        walk = _Walk(self._graph.main, list(fetched), fed)
        self._finish(walk)
        return Reach(walk.summary, frozenset(walk.seen))

    def _finish(self, walk: _Walk) -> None:
        # Calls wait until nothing else is left, so that we know all that is wanted from them.
        self._drain(walk)
        while walk.waiting:
            _, name = heapq.heappop(walk.waiting)
            walk.queued.remove(name)
            self._enter(walk, walk.body.nodes[name], *walk.calls[name])
            self._drain(walk)

    def _drain(self, walk: _Walk) -> None:
        todo, seen = walk.todo, walk.seen
        while todo:
            text = todo.pop()
            name = text.lstrip("^").partition(":")[0]
            if walk.fed and Ref.parse(text) in walk.fed:
                continue
            if name not in seen:
                seen.add(name)
                self._visit(walk, name)
            if name in walk.calls and not text.startswith("^"):
                call, wanted = walk.calls[name]
                if (number := call.result_number(Ref.parse(text))) not in wanted:
                    wanted.add(number)
                    _queue(walk, name)

    def _visit(self, walk: _Walk, name: str) -> None:
        node = walk.body.nodes.get(name)
        if node is None:
            if name in walk.body.argument_numbers:
                walk.summary.arguments.add(walk.body.argument_numbers[name])
            return
        call = self._graph.call(node)
        if call is None or not call.direct:
            walk.summary.note(walk.body, node, self._tracer)
        if call is None:
            walk.todo.extend(node.input)
        else:
            walk.todo.extend(text for text in node.input if text.startswith("^"))
            walk.calls[name] = (call, set())
            _queue(walk, name)

    def _enter(self, walk: _Walk, node: Node, call: FunctionCall, results: set[int]) -> None:
        inputs = data_inputs(node)
        arguments = inputs[call.first_argument :]
        compiled = is_compiled(node)
        inlined = call.style in (CallStyle.PLAIN, CallStyle.BRANCH)
        pruned = inlined and not compiled and node.op != "BatchFunction"
        walk.todo.extend(inputs[: call.first_argument] if pruned else inputs)
        for callee in call.bodies:
            summary = self._function(callee, frozenset(results) if pruned else None)
            walk.todo.extend(arguments[number] for number in summary.arguments if number < len(arguments))
            walk.summary.include(summary, compiled_as=callee.name if compiled else None)
            for access, site in summary.accesses.items():
                target = self._outside(access.target, walk.body, call, arguments)
                value = self._outside(access.value, walk.body, call, arguments)
                walk.summary.accesses.setdefault(Access(access.trait, target, value), site)
        if walk.summary.depth > MAX_NESTING:
            raise _too_deep()

    def _outside(
        self, producer: Producer, caller: Body, call: FunctionCall, arguments: list[str]
    ) -> Producer:
        if producer.kind is not ProducerKind.ARGUMENT:
            return producer
        if call.style is CallStyle.OPAQUE:
            return UNKNOWN
        if call.style is CallStyle.LOOP and not self._tracer.survives_loop(call.bodies[-1], producer.number):
            return UNKNOWN
        passed = self._tracer.of_input(caller, arguments, producer.number)
        return passed._replace(content=True) if producer.content else passed

    def _function(self, body: Body, wanted: _Wanted) -> CodeSummary:
        if body in self._active:
            return self._recursive(body)
        if len(self._active) >= MAX_NESTING:
            raise _too_deep()
        known = self._summaries.setdefault(body, {})
        if wanted is not None and wanted not in known and len(known) >= _MOST_VARIANTS:
            wanted = None
        if wanted not in known:
            results = [text for number, text in enumerate(body.results) if wanted is None or number in wanted]
            walk = _Walk(body, [*results, *self._side_effects(body)])
            self._active.add(body)
            self._finish(walk)
            self._active.remove(body)
            known[wanted] = walk.summary
        return known[wanted]

    def _side_effects(self, body: Body) -> Iterable[str]:
        """What runs whether or not its value is used.

        A function that is not inlined runs every stateful node, listed or not. Exporters list all that
        matter, so we add only the ones that decide whether the model is safe to run.
        """
        if body.function:
            yield from (f"^{name}" for name in sorted(body.function.control_ret.values()))
        for name, node in body.nodes.items():
            op = node.op
            if op not in ops.EVERYDAY and self._has_hidden_effects(op):
                yield f"^{name}"

    def _has_hidden_effects(self, op: str) -> bool:
        if callee := self._graph.functions.get(op):
            return bool(callee.function and callee.function.signature.is_stateful)
        return op in _CALLS_WITH_EFFECTS or ops.Trait.FILES in ops.traits(op)

    def _recursive(self, start: Body) -> CodeSummary:
        """A function that calls itself: we count all that it could call, and trust none of its arguments."""
        if start not in self._unpruned:
            summary = CodeSummary(arguments=set(range(len(start.arguments))))
            bodies, found = [start], {start}
            for body in bodies:
                for node in body.nodes.values():
                    call = self._graph.call(node)
                    if call is None or not call.direct:
                        summary.note(body, node, self._tracer)
                    new = [callee for callee in (call.bodies if call else ()) if callee not in found]
                    found.update(new)
                    bodies.extend(new)
            summary.accesses = {Access(each.trait, UNKNOWN): site for each, site in summary.accesses.items()}
            self._unpruned[start] = summary
        return self._unpruned[start]


def _queue(walk: _Walk, name: str) -> None:
    if name not in walk.queued:
        walk.queued.add(name)
        heapq.heappush(walk.waiting, (-walk.body.order[name], name))


def _too_deep() -> UnavailableError:
    return UnavailableError(
        f"The model's functions call each other more than {MAX_NESTING} deep, which is beyond our limit.",
        "Export it with fewer nested tf.function calls.",
    )
