"""Sending the values at the edges, in a request that the model has answered."""

import itertools
import time
from collections import defaultdict
from collections.abc import Sequence

from google.protobuf.message import DecodeError

from validator.calls.caller import Caller
from validator.calls.trial import Exchange, Trial
from validator.inputs.invent.edges import Edge, EdgeKind, Field, edges_of, with_edges
from validator.inputs.request import Request

_SECONDS = 20.0  # after this, only the first and the last keys are still sent


def probe_edges(caller: Caller, trial: Trial, request: Request) -> dict[Exchange, Sequence[Edge]]:
    """One request holds an edge of every field. Only if it is refused is each sent alone."""
    sent: dict[Exchange, Sequence[Edge]] = {}
    end = time.monotonic() + _SECONDS

    def is_answered(edges: Sequence[Edge]) -> bool:
        label = str(edges[0]) if len(edges) == 1 else f"{edges[0].kind} in {len(edges)} inputs"
        try:
            call = caller.predict(with_edges(request, edges, label))
        except DecodeError:  # the graph parses only some of the strings as records
            return True
        sent[Exchange(call)] = edges
        return call.reply.ok

    for edges in _rounds(list(edges_of(trial.model, trial.signature))):
        if time.monotonic() > end and edges[0].kind not in (EdgeKind.FIRST, EdgeKind.LAST):
            break
        if not is_answered(edges) and len(edges) > 1:
            for edge in itertools.takewhile(lambda _: time.monotonic() < end, edges):
                is_answered([edge])
    return sent


def _rounds(edges: Sequence[Edge]) -> list[list[Edge]]:
    """Edges of one kind, with at most one for a field, which may be looked up in several tables."""
    rounds = []
    for kind in EdgeKind:
        by_field: dict[Field, list[Edge]] = defaultdict(list)
        for edge in (edge for edge in edges if edge.kind is kind):
            by_field[edge.field].append(edge)
        rounds += [list(filter(None, each)) for each in itertools.zip_longest(*by_field.values())]
    return rounds
