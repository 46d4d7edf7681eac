"""Requests like the one that a signature answered, with other values or in other shapes."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from validator.calls.trial import Call, Trial
from validator.core.tensors import Tensor, Tensors
from validator.inputs.invent import invent, invent_many
from validator.inputs.request import NoRequestError, Origin, Request

_MOST_DOUBLED_BYTES = 64 << 20  # of a request and its answer


def invented_requests(trial: Trial, **settings: Any) -> Iterator[Request]:
    """`settings` are those of `invent`."""
    with contextlib.suppress(NoRequestError):
        yield from invent(trial.model, trial.signature, **settings)


def chosen_position(trial: Trial) -> int:
    """Which of the ways to invent a request gave the chosen one. The first, if it was not invented."""
    invented = [exchange for exchange in trial.exchanges if exchange.request.origin is Origin.INVENTED]
    return invented.index(trial.chosen) if trial.chosen in invented else 0


def _like_chosen(trial: Trial, **settings: Any) -> Iterator[Request]:
    """At most one request, invented in the same way as the chosen one."""
    position = chosen_position(trial)
    return itertools.islice(invented_requests(trial, **settings), position, position + 1)


def other_values(trial: Trial, request: Request) -> Request | None:
    """A request of the same shapes: one that has been answered, an invented one, or this one rotated."""
    answered = (exchange.request for exchange in trial.answered if exchange.good)
    for other in itertools.chain(answered, _like_chosen(trial, seed=1), _rotated(request)):
        is_alike = other.inputs.keys() == request.inputs.keys() and shapes(other) == shapes(request)
        if is_alike and not other.same_inputs(request):
            return other
    return None


def can_be_doubled(call: Call) -> bool:
    return call.size <= _MOST_DOUBLED_BYTES


def joined(other: Request, chosen: Request, names: Iterable[str]) -> Tensors:
    """The rows of both requests. The chosen ones go last: a running sum leaves the first row unchanged."""
    return {name: np.concatenate([other.inputs[name], chosen.inputs[name]]) for name in names}


def fresh_values(trial: Trial) -> Iterator[Request]:
    """Invented requests, no two alike, and like the chosen one if that was invented."""
    if trial.chosen and not any(spec.unsendable for spec in trial.signature.inputs.values()):
        yield from invent_many(trial.model, trial.signature, chosen_position(trial))


def fresh_shapes(trial: Trial, count: int) -> Iterator[Request]:
    """Invented requests that are longer than the chosen one, or else have more rows. The largest is first."""
    if (chosen := trial.chosen) is None:
        return
    lengths = _free_lengths(trial, chosen.request)
    rows = max(chosen.request.row_counts, default=1)
    for extra in range(count, 0, -1):
        batch, length = (1, max(lengths) + extra) if lengths else (rows + extra, None)
        yield from _like_chosen(trial, batch=batch, length=length)


def _free_lengths(trial: Trial, request: Request) -> list[int]:
    return [
        request.inputs[name].shape[axis]
        for name, spec in trial.signature.inputs.items()
        for axis, size in enumerate(spec.shape or ())
        if axis and size is None and name in request.inputs
    ]


def _rotated(request: Request) -> Iterator[Request]:
    inputs = {name: np.roll(value, 1) if value.ndim else value for name, value in request.inputs.items()}
    yield replace(request, inputs=inputs, origin=Origin.INVENTED, label=f"{request.label}, rotated")


def other_shapes(trial: Trial, sizes: Sequence[int], *, longer: bool) -> list[Request]:
    """Requests like the chosen one in other shapes. The user's own keep the lengths that they came with."""
    chosen = trial.chosen
    if chosen is None:
        return []
    if chosen.request.origin is Origin.INVENTED:
        candidates = list(_reinvented(trial, chosen.request, sizes, longer))
    else:
        candidates = [_with_rows(trial, chosen.request, size) for size in sizes]
    by_shape = {shapes(chosen.request): chosen.request}
    for request in candidates:
        by_shape.setdefault(shapes(request), request)
    return list(by_shape.values())[1:]


def _reinvented(trial: Trial, chosen: Request, sizes: Sequence[int], longer: bool) -> Iterator[Request]:
    free = _free_lengths(trial, chosen)
    lengths = [None, max(free) + 3] if free and longer else [None]
    for seed, (length, size) in enumerate(itertools.product(lengths, sizes), 1):
        label = f"batch of {size}" + (f", length {length}" if length else "")
        for request in _like_chosen(trial, batch=size, length=length, seed=seed):
            yield replace(request, label=label)


def _with_rows(trial: Trial, request: Request, rows: int) -> Request:
    def resized(name: str, value: Tensor) -> Tensor:
        shape = trial.signature.inputs[name].shape
        free = value.ndim and len(value) and (not shape or shape[0] is None)
        return np.resize(value, (rows, *value.shape[1:])) if free else value

    inputs = {name: resized(name, value) for name, value in request.inputs.items()}
    # Marked as invented, so that a refusal is not reported as a refusal of the user's request.
    return replace(
        request, inputs=inputs, origin=Origin.INVENTED, label=f"{request.label} as a batch of {rows}"
    )


def shapes(request: Request) -> tuple[tuple[int, ...], ...]:
    return tuple(value.shape for _, value in sorted(request.inputs.items()))
