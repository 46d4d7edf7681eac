"""Which requests a signature gets, and in what order."""

import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from validator.calls.caller import Caller, rest_limit
from validator.calls.changes import PROOF_OF_STEADY, constant_floats
from validator.calls.reachable import Reachable
from validator.calls.served import ServedModel
from validator.calls.trial import MAX_HELD_BYTES, Call, Exchange, Trial
from validator.calls.variations import invented_requests, other_shapes, other_values
from validator.core.compare import Mismatch, Tolerance, compare, has_nan
from validator.core.tensors import Tensors, is_inexact
from validator.features.batching.probing import probe_batching
from validator.features.edges.probing import probe_edges
from validator.features.rows.probing import probe_rows
from validator.inputs.invent import invent
from validator.inputs.request import NoRequestError, Origin, Request
from validator.savedmodel.influence import outputs_from_inputs
from validator.savedmodel.model import Method
from validator.serving.reply import MALFORMED, NO_CONNECTION

_QUICK = 2.0  # seconds; a slower signature gets only the calls that a verdict needs
_SEARCH = 120.0  # seconds to go on looking for a request that the model accepts
_WARMUP_REQUESTS = 3
_SPARING_SEARCH = 5  # requests
_LARGE_REPLY = 1 << 20
_STATEFUL_REPEATS = 3
_OTHER_STRATEGIES = 10  # the later ones make large requests
_OTHER_SECONDS = 5.0


@dataclass(frozen=True)
class Sampling:
    """Repeats of one request: at most `count`, and no new one that would end after `seconds`."""

    count: int = 20
    seconds: float = 0.2
    at_least: int = 0  # set for --max-latency, which also has each of the user's requests timed
    sparing: bool = False  # others use the server: a short search for a request, and no variations of it


class Prober:
    """Calls one signature. `trial` is what it has found so far, even after `probe` has raised."""

    def __init__(self, server: Reachable, trial: Trial, sampling: Sampling, clustering: bool = False) -> None:
        self.trial = trial
        self._server = server
        self._caller = Caller(server, trial.address, trial.signature)
        self._sampling = sampling
        self._clustering = clustering  # the environment asks XLA to compile ordinary graphs

    def probe(self, served: ServedModel, warmup: Sequence[Request]) -> None:
        """Raises ServerGoneError or DeadlineError."""
        name = self.trial.signature.name
        given = [request for request in served.requests if request.signature == name]
        self._count_compilations()
        if given:
            self._keep(self._send_given(given))
            self.trial = replace(self.trial, unsent=len(given) - len(self.trial.exchanges))
            self._send_over_rest(self.trial.answered)
        else:
            self._keep(self._search([request for request in warmup if request.signature == name]))
            self._send_over_rest([self.trial.chosen] if self.trial.chosen else [])
        if chosen := self.trial.chosen:
            self._probe_further(chosen, served)
        self.trial = replace(self.trial, finished=True)

    def _probe_further(self, chosen: Exchange, served: ServedModel) -> None:
        caller, request = self._caller, chosen.request
        if caller.signature.method is not Method.PREDICT:
            self.trial = replace(self.trial, api=tuple(caller.by_own_api(request)))
        for label in served.labels:
            by_label = replace(caller, address=replace(caller.address, label=label))
            self.trial = replace(self.trial, labels={**self.trial.labels, label: by_label.predict(request)})
        self._repeat(chosen)
        if self._sampling.at_least and request.origin is Origin.GIVEN and len(self.trial.answered) > 1:
            self._time(self._slowest_request())
        if self._sampling.sparing:
            return
        quick = self.trial.seconds_alone < _QUICK
        if quick and chosen.rest and chosen.rest.reply.ok:
            self.trial = replace(self.trial, as_rows=caller.as_rows(request))
        if quick:
            self._send_another_shape()
        if not served.batching:  # a batcher joins every input, whatever its first axis means
            rows = probe_rows(caller, self.trial, self._differences, quick=quick)
            self.trial = replace(self.trial, rows=rows)
        elif other := other_values(self.trial, request):
            self.trial = replace(self.trial, others=(caller.predict(other),))
        if quick:
            self._send_other_values(request)
        if quick and caller.signature.needs.stateful_outputs:  # did the other requests change its answer?
            self.trial = replace(self.trial, repeats=(*self.trial.repeats, caller.predict(request)))
        if served.batching:
            batching = probe_batching(caller, self.trial, served.batching, quick=quick)
            self.trial = replace(self.trial, batching=batching)
        self.trial = replace(self.trial, edges=probe_edges(caller, self.trial, request))

    def _keep(self, exchanges: Iterable[Exchange]) -> None:
        kept = []
        try:
            for exchange in exchanges:
                kept.append(exchange)
                if _is_final(exchange.first):
                    break
        finally:
            self.trial = replace(self.trial, exchanges=tuple(kept))

    def _send(self, requests: Iterable[Request]) -> Iterator[Exchange]:
        for request in requests:
            if self._server.grpc is None and (limit := rest_limit(self.trial.signature, request)):
                reason = f"{limit}, and the server's gRPC port is off or cannot be used"
                self.trial = replace(self.trial, no_request=reason)
                return
            yield Exchange(self._caller.predict(request))

    def _send_given(self, requests: Sequence[Request]) -> Iterator[Exchange]:
        held = 0
        for exchange in self._send(requests):
            yield exchange
            held += exchange.first.reply.size
            if held > MAX_HELD_BYTES:
                return

    def _search(self, warmup: Sequence[Request]) -> Iterator[Exchange]:
        """Try plausible requests until one gets a finite answer."""

        def candidates() -> Iterator[Request]:
            yield from warmup[:_WARMUP_REQUESTS]
            yield from invent(self.trial.model, self.trial.signature)

        end = time.monotonic() + _SEARCH
        most = _SPARING_SEARCH if self._sampling.sparing else None
        try:
            for sent, exchange in enumerate(self._send(itertools.islice(candidates(), most)), 1):
                yield exchange
                if exchange.good or (sent > 2 and time.monotonic() > end):
                    return
        except NoRequestError as error:
            self.trial = replace(self.trial, no_request=error.message)

    def _send_over_rest(self, exchanges: Iterable[Exchange]) -> None:
        if not (self._server.grpc and self._server.rest):
            return
        calls = {}
        try:
            for exchange in exchanges:
                if limit := rest_limit(self.trial.signature, exchange.request, exchange.first.reply):
                    self.trial = replace(self.trial, rest_limit=limit)
                else:
                    calls[exchange] = self._caller.over_rest(exchange.request)
        finally:
            both = tuple(Exchange(exchange.first, calls.get(exchange)) for exchange in self.trial.exchanges)
            self.trial = replace(self.trial, exchanges=both)

    def _send_other_values(self, request: Request) -> None:
        """Send other values if none have been sent, and more for as long as a float stays the same."""
        model, signature = self.trial.model, self.trial.signature
        if not any(is_inexact(spec.dtype) for spec in signature.outputs.values()):
            return
        if len(self.trial.different_requests()) < 2 and (other := other_values(self.trial, request)):
            self.trial = replace(self.trial, others=(self._caller.predict(other),))
        may_never_end = signature.needs.has_loop  # on inputs such as zeros
        if may_never_end or not constant_floats(self.trial):
            return
        from_inputs = outputs_from_inputs(model, signature)
        end = time.monotonic() + _OTHER_SECONDS
        for other in itertools.islice(invented_requests(self.trial, seed=2), _OTHER_STRATEGIES):
            if from_inputs.isdisjoint(constant_floats(self.trial)) or time.monotonic() > end:
                return
            self.trial = replace(self.trial, others=(*self.trial.others, self._caller.predict(other)))

    def _differences(self, got: Tensors, expected: Tensors) -> list[Mismatch]:
        """Only for deciding what to send next. The checks compare again, with the user's tolerances."""
        found = compare(got, expected, Tolerance())
        return found and compare(got, expected, Tolerance(precisions=self.trial.precisions))

    def _send_repeatedly(self, request: Request, least: int, seconds: float) -> Iterator[Call]:
        """Within the limits of the sampling, and until one fails. `seconds` is what a call should take."""
        spent = 0.0
        for done in range(self._sampling.count):
            if done >= max(least, self._sampling.at_least) and spent + seconds > self._sampling.seconds:
                return
            yield (call := self._caller.predict(request))
            if not call.reply.ok:
                return
            spent += call.reply.seconds
            seconds = min(seconds, call.reply.seconds)

    def _repeat(self, chosen: Exchange) -> None:
        least = self._repeats_needed(chosen)
        for call in self._send_repeatedly(chosen.request, least, self.trial.seconds_alone):
            earlier, is_large = self.trial.repeats, call.reply.size > _LARGE_REPLY
            # To save memory, later large answers share the outputs of the second.
            if len(earlier) > 1 and is_large and not any(map(has_nan, call.reply.outputs.values())):
                call = replace(call, reply=replace(call.reply, outputs=earlier[-1].reply.outputs))
            self.trial = replace(self.trial, repeats=(*earlier, call))

    def _time(self, slowest: Call) -> None:
        calls = (
            self._send_repeatedly(slowest.request, 0, _seconds(slowest)) if slowest.reply.ok else [slowest]
        )
        timed = (replace(call, reply=replace(call.reply, outputs={})) for call in calls)
        self.trial = replace(self.trial, timed=tuple(timed))

    def _slowest_request(self) -> Call:
        """Each request counts by the faster of two calls, since its first may have waited for a compiler."""
        slowest: Call | None = None
        for first in sorted((each.first for each in self.trial.answered), key=_seconds, reverse=True):
            if slowest and _seconds(first) <= _seconds(slowest):
                break
            again = self._caller.predict(first.request)
            if not again.reply.ok:
                return again
            faster = min(first, again, key=_seconds)
            slowest = max(slowest or faster, faster, key=_seconds)
        assert slowest
        return slowest

    def _repeats_needed(self, chosen: Exchange) -> int:
        needs, seconds = self.trial.signature.needs, self.trial.seconds_alone
        rest = chosen.rest.reply if chosen.rest and chosen.rest.reply.ok else None
        # If the protocols disagree, only a repeat tells a changing answer from a wrong one.
        disputed = bool(rest and compare(rest.outputs, chosen.first.reply.outputs, Tolerance()))
        if needs.random_outputs and not disputed and seconds * PROOF_OF_STEADY < _QUICK:
            return PROOF_OF_STEADY
        if seconds < _QUICK:
            return _STATEFUL_REPEATS if needs.stateful_outputs else 1
        return 1 if disputed or (needs.stateful_outputs and rest is None) else 0

    def _send_another_shape(self) -> None:
        """If XLA compiled for the chosen request, see whether it compiles again."""
        self._count_compilations()
        counts = self.trial.compilations
        compiled = len(counts) == 2 and counts[1] > counts[0]
        if compiled and (others := other_shapes(self.trial, sizes=(1, 2), longer=True)):
            for _ in range(3 if self._clustering else 1):  # a cluster compiles only for a shape that recurs
                self.trial = replace(self.trial, reshaped=self._caller.predict(others[0]))
            self._count_compilations()

    def _count_compilations(self) -> None:
        may_compile = self.trial.signature.needs.xla or self._clustering
        if may_compile and (metrics := self._server.metrics()):
            self.trial = replace(self.trial, compilations=(*self.trial.compilations, metrics.compilations))


def _seconds(call: Call) -> float:
    return call.reply.seconds


def _is_final(call: Call) -> bool:
    """Whether no other request would get a better reply."""
    reply = call.reply
    return reply.status in (MALFORMED, NO_CONNECTION) or bool(reply.fault and not call.is_invented_path)
