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
from validator.savedmodel.graph import MAX_NESTING, Body, Call, Node, Program, Ref, Style, data_inputs
from validator.savedmodel.origins import UNKNOWN, Kind, Origin, Origins
from validator.savedmodel.summary import Summary, Use, is_compiled

_MOST_VARIANTS = 8  # of one function's walk; further callers are taken to want every result

_Wanted = frozenset[int] | None  # None: every result
_CALLS_WITH_EFFECTS = ops.names("StatefulPartitionedCall If While Case")


@dataclass(frozen=True)
class Reach:
    summary: Summary
    nodes: frozenset[str]  # the names reached in the main graph


@dataclass
class _Walk:
    """One body's walk in progress."""

    body: Body
    todo: list[str]
    fed: Mapping[Ref, Origin] = field(default_factory=dict)
    summary: Summary = field(default_factory=Summary)
    seen: set[str] = field(default_factory=set)
    calls: dict[str, tuple[Call, set[int]]] = field(default_factory=dict)  # with the results wanted so far
    waiting: list[tuple[int, str]] = field(default_factory=list)  # a heap, the latest node first
    queued: set[str] = field(default_factory=set)


class Reacher:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._origins = Origins(program)
        self._summaries: dict[Body, dict[_Wanted, Summary]] = {}
        self._unpruned: dict[Body, Summary] = {}
        self._active: set[Body] = set()

    def run(self, fetched: Iterable[str], fed: Mapping[Ref, Origin]) -> Reach:
        """What a session runs to compute these tensors, or `^nodes`, of the main graph."""
        self._origins.feed(fed)
        walk = _Walk(self._program.main, list(fetched), fed)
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
        call = self._program.call(node)
        if call is None or not call.direct:
            walk.summary.note(walk.body, node, self._origins)
        if call is None:
            walk.todo.extend(node.input)
        else:
            walk.todo.extend(text for text in node.input if text.startswith("^"))
            walk.calls[name] = (call, set())
            _queue(walk, name)

    def _enter(self, walk: _Walk, node: Node, call: Call, results: set[int]) -> None:
        inputs = data_inputs(node)
        arguments = inputs[call.first_argument :]
        compiled = is_compiled(node)
        pruned = call.style in (Style.PLAIN, Style.BRANCH) and not compiled and node.op != "BatchFunction"
        walk.todo.extend(inputs[: call.first_argument] if pruned else inputs)
        for callee in call.bodies:
            summary = self._function(callee, frozenset(results) if pruned else None)
            walk.todo.extend(arguments[number] for number in summary.arguments if number < len(arguments))
            walk.summary.include(summary, compiled_as=callee.name if compiled else None)
            for use, site in summary.uses.items():
                target, value = (self._outside(origin, walk.body, call, arguments) for origin in use[1:])
                walk.summary.uses.setdefault(Use(use.trait, target, value), site)
        if walk.summary.depth > MAX_NESTING:
            raise _too_deep()

    def _outside(self, origin: Origin, caller: Body, call: Call, arguments: list[str]) -> Origin:
        if origin.kind is not Kind.ARGUMENT:
            return origin
        if call.style is Style.OPAQUE:
            return UNKNOWN
        if call.style is Style.LOOP and not self._origins.survives_loop(call.bodies[-1], origin.number):
            return UNKNOWN
        return self._origins.in_caller(origin, caller, arguments)

    def _function(self, body: Body, wanted: _Wanted) -> Summary:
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
        yield from (
            f"^{name}" for name in sorted(body.function.control_ret.values() if body.function else ())
        )
        for name, node in body.nodes.items():
            op = node.op
            if op not in ops.EVERYDAY and self._has_hidden_effects(op):
                yield f"^{name}"

    def _has_hidden_effects(self, op: str) -> bool:
        if callee := self._program.functions.get(op):
            return bool(callee.function and callee.function.signature.is_stateful)
        return op in _CALLS_WITH_EFFECTS or ops.Trait.FILES in ops.traits(op)

    def _recursive(self, start: Body) -> Summary:
        """A function that calls itself: we count all that it could call, and trust none of its arguments."""
        if start not in self._unpruned:
            summary = Summary(arguments=set(range(len(start.arguments))))
            bodies, found = [start], {start}
            for body in bodies:
                for node in body.nodes.values():
                    call = self._program.call(node)
                    if call is None or not call.direct:
                        summary.note(body, node, self._origins)
                    new = [callee for callee in (call.bodies if call else ()) if callee not in found]
                    found.update(new)
                    bodies.extend(new)
            summary.uses = {Use(use.trait, UNKNOWN): site for use, site in summary.uses.items()}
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
