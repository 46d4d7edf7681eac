"""Which requests a signature gets, and in what order."""

import itertools
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from validator.core.compare import Tolerance, compare
from validator.diagnosis.diagnosis import Kind
from validator.facts.trial import Call, Exchange, Trial
from validator.inputs.invent import invent
from validator.inputs.request import NoRequestError, Origin, Request
from validator.launch.server import Server
from validator.probes import crowd
from validator.probes.caller import Caller
from validator.savedmodel.model import Method
from validator.serving.reply import MALFORMED, NO_CONNECTION

_QUICK = 2.0  # seconds; a slower request is not repeated for what is merely good to know
_SEARCH = 120.0  # seconds to go on looking for a request that the model accepts
_WARMUP_REQUESTS = 3

MAX_HELD_BYTES = 256 << 20
"""Of one signature's answers to the user's requests, which are kept to be compared."""


@dataclass(frozen=True)
class Sampling:
    """Repeats of one request: at most `count`, and no new one that would end after `seconds`."""

    count: int = 20
    seconds: float = 0.2
    at_least: int = 0


@dataclass(frozen=True)
class Prober:
    server: Server
    sampling: Sampling
    clustering: bool  # the environment asks XLA to compile ordinary graphs

    def probe(
        self, trial: Trial, given: Sequence[Request], warmup: Sequence[Request], labels: Iterable[str]
    ) -> None:
        """Fill in the trial. Raises ServerGoneError or DeadlineError, leaving it as far as it got."""
        caller = Caller(self.server, trial)
        counted = trial.signature.needs.xla or self.clustering
        self._count_compilations(trial, counted)
        if given:
            self._send_all(caller, given)
        else:
            self._search(caller, warmup[:_WARMUP_REQUESTS])
        if chosen := trial.chosen:
            for exchange in trial.answered if given else [chosen]:
                self._over_rest(caller, exchange)
            if trial.signature.method is not Method.PREDICT:
                trial.api = caller.by_own_api(chosen.request)
            trial.labels = {
                name: caller.predict(chosen.request, replace(trial.address, label=name)) for name in labels
            }
            self._repeat(caller, chosen)
            if _steady_seconds(trial, chosen) < _QUICK:
                self._explore(caller, chosen, counted)
            if trial.batching:
                trial.crowd = crowd.probe(
                    caller, trial.batching, quick=_steady_seconds(trial, chosen) < _QUICK
                )
        trial.finished = True

    def _send_all(self, caller: Caller, requests: Sequence[Request]) -> None:
        held = 0
        for sent, request in enumerate(requests, 1):
            if (exchange := self._attempt(caller, request)) is None:
                return
            if (held := held + exchange.first.reply.size) > MAX_HELD_BYTES:
                caller.trial.unsent = len(requests) - sent
                return

    def _search(self, caller: Caller, warmup: Sequence[Request]) -> None:
        """Try plausible requests until one gets a finite answer, or an error that no input would avoid."""
        trial, end = caller.trial, time.monotonic() + _SEARCH
        try:
            for request in itertools.chain(warmup, _invented(trial)):
                exchange = self._attempt(caller, request)
                if exchange is None or exchange.good or (len(trial.exchanges) > 2 and time.monotonic() > end):
                    return
        except NoRequestError as error:
            trial.no_request = error.message

    def _attempt(self, caller: Caller, request: Request) -> Exchange | None:
        """None if there is no point in sending another request."""
        if self.server.grpc is None and (obstacle := caller.rest_obstacle(request, None)):
            caller.trial.no_request = f"{obstacle}, and we have no gRPC"
            return None
        exchange = Exchange(caller.predict(request))
        caller.trial.exchanges.append(exchange)
        return None if _is_final(exchange.first) else exchange

    def _over_rest(self, caller: Caller, exchange: Exchange) -> None:
        if self.server.grpc and self.server.rest:
            if obstacle := caller.rest_obstacle(exchange.request, exchange.first.reply):
                caller.trial.no_rest = obstacle
            else:
                exchange.rest = caller.over_rest(exchange.request)

    def _repeat(self, caller: Caller, chosen: Exchange) -> None:
        trial, spent = caller.trial, 0.0
        rest = chosen.rest.reply if chosen.rest else None
        # If the protocols disagree, only a repeat tells a changing answer from a wrong one.
        disputed = rest and rest.ok and compare(rest.outputs, chosen.first.reply.outputs, Tolerance())
        least = max(self.sampling.at_least, 1 if disputed or _steady_seconds(trial, chosen) < _QUICK else 0)
        while len(trial.repeats) < self.sampling.count:
            if len(trial.repeats) >= least and spent + _steady_seconds(trial, chosen) > self.sampling.seconds:
                return
            call = caller.predict(chosen.request)
            spent += call.reply.seconds
            if len(trial.repeats) > 1 and call.reply.size > 1 << 20:  # two large answers are enough to keep
                call = replace(call, reply=replace(call.reply, outputs=trial.repeats[-1].reply.outputs))
            trial.repeats.append(call)
            if not call.reply.ok:
                return

    def _explore(self, caller: Caller, chosen: Exchange, counted: bool) -> None:
        trial = caller.trial
        if chosen.rest and chosen.rest.reply.ok:
            trial.rows = caller.as_rows(chosen.request)
        self._count_compilations(trial, counted)
        compiled = len(trial.compilations) == 2 and trial.compilations[1] > trial.compilations[0]
        if compiled and (others := crowd.variations(trial, sizes=(1, 2), lengths=2)):
            for _ in range(3 if self.clustering else 1):  # a cluster compiles only for a shape that recurs
                trial.reshaped = caller.predict(others[0])
            self._count_compilations(trial, counted)

    def _count_compilations(self, trial: Trial, wanted: bool) -> None:
        if wanted and (metrics := self.server.metrics()):
            trial.compilations += (metrics.compilations,)


def _invented(trial: Trial) -> Iterable[Request]:
    yield from invent(trial.model, trial.signature)  # not even begun if a warmup request works


def _is_final(call: Call) -> bool:
    if call.reply.status in (MALFORMED, NO_CONNECTION):
        return True
    diagnosis = call.diagnosis
    # An invented string that the model takes for a file's name tells us nothing of the deployment.
    ours = diagnosis and diagnosis.check == "model.files" and call.request.origin is Origin.INVENTED
    return bool(diagnosis and diagnosis.kind is Kind.FAULT and not ours)


def _steady_seconds(trial: Trial, chosen: Exchange) -> float:
    """The best guess at what the next call will take. The first pays for loading and compiling."""
    calls = (chosen.first, chosen.rest, *trial.repeats[-1:])
    return min(call.reply.seconds for call in calls if call and call.reply.ok)
