"""Concurrent requests of mixed sizes and lengths, for a server that batches."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from validator.core.background import in_background, result_of
from validator.core.tensors import Tensor
from validator.facts.trial import Call, Crowd, Trial
from validator.inputs.invent import invent
from validator.inputs.request import NoRequestError, Origin, Request
from validator.probes.caller import Caller
from validator.serving.configs import Batching

_AT_ONCE = 8  # below the default of ten queued batches, so the queue does not overflow
_ROUNDS = 4
_BATCHES_RUN = "serving:batching_session:wrapped_run_count"


def probe(caller: Caller, batching: Batching, *, quick: bool) -> Crowd:
    trial, server = caller.trial, caller.server
    sizes = [size for size in ((1, 2, 3) if quick else (2,)) if size <= batching.max_batch_size]
    known = [exchange.first for exchange in trial.answered if exchange.good][: _AT_ONCE // 2]
    alone = [*known, *(caller.predict(request) for request in variations(trial, sizes, 2 if quick else 1))]
    answered = [call for call in alone if call.reply.ok]
    joined = _joined(caller, answered, batching)
    before = server.metrics()
    together: list[tuple[Call, Call]] = []
    for _ in range(_ROUNDS if quick else 1):
        crowd = list(itertools.islice(itertools.cycle(answered), _AT_ONCE if quick else 3))
        together += zip(_at_once(caller, [call.request for call in crowd]), crowd, strict=True)
    after = server.metrics()
    batches = after.total(_BATCHES_RUN) - before.total(_BATCHES_RUN) if before and after else 0
    lengths = {
        tuple(value.shape[1:] for _, value in sorted(call.request.inputs.items())) for call in answered
    }
    return Crowd(
        tuple(alone), (*together, *joined), len(lengths) > 1, batches < len(together) if batches else None
    )


def _joined(caller: Caller, answered: Sequence[Call], batching: Batching) -> list[tuple[Call, Call]]:
    """Join requests as the batcher would, since whether concurrent ones meet in a batch is luck."""
    if not answered or not answered[0].request.inputs or not all(_shapes(answered[0].request)):
        return []
    lengths = [shape[1:] for shape in _shapes(answered[0].request)]
    alike = [call for call in answered if [shape[1:] for shape in _shapes(call.request)] == lengths]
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


def variations(trial: Trial, sizes: Sequence[int], lengths: int) -> list[Request]:
    """Requests like the chosen one in other shapes. The user's own keep the lengths that they came with."""
    chosen = trial.chosen
    if chosen is None:
        return []
    if chosen.request.origin is Origin.INVENTED:
        invented = [exchange for exchange in trial.exchanges if exchange.request.origin is Origin.INVENTED]
        candidates = _reinvented(trial, invented.index(chosen), sizes, lengths)
    else:
        candidates = [_with_rows(trial, chosen.request, size) for size in sizes]
    by_shape = {_shapes(request): request for request in reversed([chosen.request, *candidates])}
    return [request for request in candidates if by_shape[_shapes(request)] is request is not chosen.request]


def _reinvented(trial: Trial, position: int, sizes: Sequence[int], lengths: int) -> list[Request]:
    assert trial.chosen
    free = [
        trial.chosen.request.inputs[name].shape[axis]
        for name, spec in trial.signature.inputs.items()
        for axis, size in enumerate(spec.shape or ())
        if axis and size is None
    ]
    longer = [max(free) + 3] if free and lengths > 1 else []
    requests = []
    for seed, (length, size) in enumerate(itertools.product([None, *longer], sizes), 1):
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


def _at_once(caller: Caller, requests: Sequence[Request]) -> list[Call]:
    deadline = caller.server.deadline
    sends = [partial(caller.prediction(request), deadline.remaining() + 1) for request in requests]
    replies = [result_of(future, deadline) for future in [in_background(send) for send in sends]]
    caller.server.read_log()
    return [
        caller.noted("concurrent", request, reply) for request, reply in zip(requests, replies, strict=True)
    ]
