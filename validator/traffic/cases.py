"""The requests of a load, each with the answer that it gets alone."""

import itertools
import time
from collections.abc import Generator, Iterator
from contextlib import closing

from validator.calls.trial import MAX_HELD_BYTES, Transport, Trial
from validator.calls.variations import fresh_values, shapes
from validator.inputs.request import Origin, Request
from validator.traffic.answers import Case
from validator.traffic.route import Route

_MOST_INVENTED_BYTES = MAX_HELD_BYTES // 8
_MOST_REJECTED = 4  # invented requests


class NoCasesError(Exception):
    """No request was answered over the route, even alone."""


def cases_for(route: Route, trial: Trial, count: int, seconds: float) -> list[Case]:
    """All of the user's requests that were answered. Without any, up to `count` different ones of ours."""
    given = [exchange.request for exchange in trial.answered if exchange.request.origin is Origin.GIVEN]
    if given:
        return list(_answered(route, trial, iter(given)))
    return different_cases(route, trial, count, seconds)


def different_cases(route: Route, trial: Trial, count: int, seconds: float) -> list[Case]:
    """Requests that have been answered, and then new ones for so many seconds."""
    assert trial.chosen
    chosen = trial.chosen.request
    alike = (
        call.request for call in trial.others if call.reply.ok and shapes(call.request) == shapes(chosen)
    )
    known = [chosen]
    for request in (*(exchange.request for exchange in trial.answered if exchange.good), *alike):
        if len(known) < count and not any(map(request.same_inputs, known)):
            known.append(request)
    end = time.monotonic() + seconds
    # With batching on, requests of other shapes than the user's might not fit in one batch with those.
    fresh = itertools.takewhile(
        lambda request: time.monotonic() < end and shapes(request) == shapes(chosen),
        fresh_values(trial) if seconds else (),
    )
    cases, held = [], 0
    with closing(_answered(route, trial, itertools.chain(known, fresh))) as answered:
        for case in itertools.islice(answered, count):
            cases.append(case)
            held += sum(each.nbytes for each in (*case.request.inputs.values(), *case.answers[0].values()))
            if held > _MOST_INVENTED_BYTES and len(cases) > 1:
                break
    return cases


def _answered(route: Route, trial: Trial, requests: Iterator[Request]) -> Generator[Case, None, None]:
    """A request is sent now, unless the trial has its answer over this protocol and nothing has changed."""
    transport = Transport.GRPC if route.protocol == "grpc" else Transport.REST
    replies = {
        call.request: call.reply for call in trial.calls() if call.transport is transport and call.reply.ok
    }
    if any(signature.needs.writes for signature in trial.model.signatures.values()):
        replies = {}
    answered, rejected = 0, []
    with closing(route.connect()) as sender:
        for request in requests:
            reply = replies.get(request) or route.ask(sender, request)
            if reply.ok:
                answered += 1
                yield Case(request, (reply.outputs,))
            else:
                rejected.append(reply)
            if len(rejected) >= _MOST_REJECTED and request.origin is not Origin.GIVEN:
                break
    if not answered:
        raise NoCasesError(f"even alone, the request now gets {rejected[0]}")
