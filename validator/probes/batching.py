"""Concurrent requests of mixed sizes and lengths, for a server that batches."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from validator.core.background import in_background, result_of
from validator.core.tensors import Tensor
from validator.facts.trial import BatchingTrial, Call, Exchange, Transport, Trial
from validator.inputs.invent import invent
from validator.inputs.request import NoRequestError, Origin, Request
from validator.probes.caller import Caller
from validator.serving.configs import Batching

_AT_ONCE = 8  # below the default of ten queued batches, so the queue does not overflow
_ROUNDS = 4
_BATCHES_RUN = "serving:batching_session:wrapped_run_count"


def probe_batching(caller: Caller, trial: Trial, batching: Batching, *, quick: bool) -> BatchingTrial:
    """A signature that is not `quick` gets as few requests as can share a batch."""
    sizes = [size for size in ((1, 2, 3) if quick else (2,)) if size <= batching.max_batch_size]
    known = [exchange.first for exchange in trial.answered if exchange.good][: _AT_ONCE // 2]
    alone = [*known, *(caller.predict(request) for request in variations(trial, sizes, longer=quick))]
    answered = [call for call in alone if call.reply.ok]
    joined = _joined(caller, answered, batching)
    concurrent = list(itertools.islice(itertools.cycle(answered), _AT_ONCE if quick else 3))
    before = caller.server.metrics()
    together: list[tuple[Call, Call]] = []
    for _ in range(_ROUNDS if quick else 1):
        together += zip(_at_once(caller, [call.request for call in concurrent]), concurrent, strict=True)
    after = caller.server.metrics()
    batches = after.total(_BATCHES_RUN) - before.total(_BATCHES_RUN) if before and after else 0
    return BatchingTrial(
        batching,
        tuple(alone),
        (*together, *joined),
        lengths_differ=len({_lengths(call.request) for call in answered}) > 1,
        merged=batches < len(together) if batches else None,
    )


def _joined(caller: Caller, answered: Sequence[Call], batching: Batching) -> list[tuple[Call, Call]]:
    """Join requests as the batcher would, since whether concurrent ones meet in a batch is luck."""
    if not answered or not answered[0].request.inputs or not all(_shapes(answered[0].request)):
        return []
    alike = [call for call in answered if _lengths(call.request) == _lengths(answered[0].request)]
    pair = (alike * 2)[:2]
    rows = [_shapes(call.request)[0][0] for call in pair]
    if sum(rows) > batching.max_batch_size:
        return []
    first = pair[0].request
    inputs = {name: np.concatenate([call.request.inputs[name] for call in pair]) for name in first.inputs}
    whole = caller.predict(
        replace(first, inputs=inputs, origin=Origin.INVENTED, label="two requests as one batch")
    )
    parts = (slice(0, rows[0]), slice(rows[0], None))
    shares = (
        {name: value[part] for name, value in whole.reply.outputs.items() if value.ndim} for part in parts
    )
    return [
        (replace(whole, reply=replace(whole.reply, outputs=share)), call)
        for share, call in zip(shares, pair, strict=True)
    ]


def variations(trial: Trial, sizes: Sequence[int], *, longer: bool) -> list[Request]:
    """Requests like the chosen one in other shapes. The user's own keep the lengths that they came with."""
    chosen = trial.chosen
    if chosen is None:
        return []
    if chosen.request.origin is Origin.INVENTED:
        candidates = _reinvented(trial, chosen, sizes, longer)
    else:
        candidates = [_with_rows(trial, chosen.request, size) for size in sizes]
    by_shape = {_shapes(chosen.request): chosen.request}
    for request in candidates:
        by_shape.setdefault(_shapes(request), request)
    return list(by_shape.values())[1:]


def _reinvented(trial: Trial, chosen: Exchange, sizes: Sequence[int], longer: bool) -> list[Request]:
    invented = [exchange for exchange in trial.exchanges if exchange.request.origin is Origin.INVENTED]
    position = invented.index(chosen)
    free = [
        chosen.request.inputs[name].shape[axis]
        for name, spec in trial.signature.inputs.items()
        for axis, size in enumerate(spec.shape or ())
        if axis and size is None
    ]
    lengths = [None, max(free) + 3] if free and longer else [None]
    requests = []
    for seed, (length, size) in enumerate(itertools.product(lengths, sizes), 1):
        try:
            others = invent(trial.model, trial.signature, batch=size, length=length, seed=seed)
            found = list(itertools.islice(others, position, position + 1))
        except NoRequestError:
            continue
        label = f"batch of {size}" + (f", length {length}" if length else "")
        requests += [replace(request, label=label) for request in found]
    return requests


def _with_rows(trial: Trial, request: Request, rows: int) -> Request:
    def resized(name: str, value: Tensor) -> Tensor:
        shape = trial.signature.inputs[name].shape
        free = value.ndim and len(value) and (not shape or shape[0] is None)
        return np.resize(value, (rows, *value.shape[1:])) if free else value

    inputs = {name: resized(name, value) for name, value in request.inputs.items()}
    # Ours now: if the model rejects it, the user's own request is not to blame.
    return replace(
        request, inputs=inputs, origin=Origin.INVENTED, label=f"{request.label} as a batch of {rows}"
    )


def _shapes(request: Request) -> tuple[tuple[int, ...], ...]:
    return tuple(value.shape for _, value in sorted(request.inputs.items()))


def _lengths(request: Request) -> tuple[tuple[int, ...], ...]:
    return tuple(shape[1:] for shape in _shapes(request))


def _at_once(caller: Caller, requests: Sequence[Request]) -> list[Call]:
    deadline = caller.server.deadline
    sends = [partial(caller.prediction(request), deadline.remaining() + 1) for request in requests]
    replies = [result_of(future, deadline) for future in [in_background(send) for send in sends]]
    caller.server.read_log()
    return [
        caller.record(Transport.CONCURRENT, request, reply)
        for request, reply in zip(requests, replies, strict=True)
    ]
