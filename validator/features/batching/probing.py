"""Concurrent requests of mixed sizes and lengths, for a server that batches."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from validator.calls.caller import Caller
from validator.calls.trial import BatchingTrial, Call, Transport, Trial
from validator.calls.variations import can_be_doubled, joined, other_shapes, shapes
from validator.core.background import in_background, result_of
from validator.inputs.request import Origin, Request
from validator.serving.configs import Batching

_AT_ONCE = 8  # below the default of ten queued batches, so the queue does not overflow
_ROUNDS = 4
_OVERLOADED = ("UNAVAILABLE", "HTTP 503", "RESOURCE_EXHAUSTED", "HTTP 429")
_BATCHES_RUN = "serving:batching_session:wrapped_run_count"


def probe_batching(caller: Caller, trial: Trial, batching: Batching, *, quick: bool) -> BatchingTrial:
    """A signature that is not `quick` gets as few requests as can share a batch."""
    sizes = [size for size in (1, 2, 3) if quick and size <= batching.max_batch_size]
    known = [exchange.first for exchange in trial.answered if exchange.good][: _AT_ONCE // 2]
    alone = [*known, *(caller.predict(request) for request in other_shapes(trial, sizes, longer=True))]
    answered = [call for call in alone if call.reply.ok]
    shares = _not_overloaded(_shares(caller, trial, batching))
    concurrent = list(itertools.islice(itertools.cycle(answered), _AT_ONCE if quick else 3))
    before = caller.server.metrics()
    together: list[tuple[Call, Call]] = []
    for _ in range(_ROUNDS if quick else 1):
        together += zip(_at_once(caller, [call.request for call in concurrent]), concurrent, strict=True)
    after = caller.server.metrics()
    together = _not_overloaded(together)
    batches = after.total(_BATCHES_RUN) - before.total(_BATCHES_RUN) if before and after else 0
    lengths = {tuple(shape[1:] for shape in shapes(call.request)) for call in answered}
    return BatchingTrial(
        batching,
        tuple(alone),
        (*together, *shares),
        lengths_differ=len(lengths) > 1,
        merged=batches < len(together) if batches else None,
    )


def _not_overloaded(pairs: Sequence[tuple[Call, Call]]) -> list[tuple[Call, Call]]:
    """A request that was refused because of our own load says nothing of the model, or of its batches."""
    return [(call, alone) for call, alone in pairs if call.reply.status not in _OVERLOADED]


def _shares(caller: Caller, trial: Trial, batching: Batching) -> list[tuple[Call, Call]]:
    """Each request's part of the answer to two that we join. Concurrent ones may never share a batch."""
    assert trial.chosen
    last, chosen = trial.chosen.first, trial.chosen.request
    sizes = {len(value) if value.ndim else 0 for value in chosen.inputs.values()}
    size = sizes.pop() if len(sizes) == 1 else 0
    if not (0 < 2 * size <= batching.max_batch_size and can_be_doubled(last)):
        return []
    alike = (call for call in trial.others if call.reply.ok and shapes(call.request) == shapes(chosen))
    first = next(alike, last)
    inputs = joined(first.request, chosen, chosen.inputs)
    whole = caller.predict(Request(chosen.signature, inputs, Origin.INVENTED, "two requests as one batch"))
    pairs = []
    for alone, part in ((first, slice(size)), (last, slice(size, None))):
        share = {name: value[part] for name, value in whole.reply.outputs.items() if value.ndim}
        pairs.append((replace(whole, reply=replace(whole.reply, outputs=share)), alone))
    return pairs


def _at_once(caller: Caller, requests: Sequence[Request]) -> list[Call]:
    deadline = caller.server.deadline
    sends = [partial(caller.prediction(request), deadline.remaining() + 1) for request in requests]
    replies = [result_of(future, deadline) for future in [in_background(send) for send in sends]]
    caller.server.read_log()
    return [
        caller.record(Transport.CONCURRENT, request, reply)
        for request, reply in zip(requests, replies, strict=True)
    ]
