"""Which outputs differ between answers to one request, and which stay the same for every request."""

from collections.abc import Iterator

import numpy as np

from validator.calls.trial import Call, Trial
from validator.core.compare import Differ, Mismatch
from validator.core.tensors import Tensor, dtype_of, is_inexact

PROOF_OF_STEADY = 10  # identical repeats, for an output with a random op behind it
_LAST_BITS = 8  # times the gap between neighbouring floats


def changed_outputs(trial: Trial, differ: Differ) -> dict[str, Mismatch]:
    """The outputs that changed when a request was repeated.

    Where the graph shows state behind an output, the request over REST counts as a repeat too.
    """
    found: dict[str, Mismatch] = {}
    for later, earlier, names in _repeats(trial):
        if later.reply.ok:
            before = {name: earlier.reply.outputs[name] for name in names - found.keys()}
            found |= {mismatch.output: mismatch for mismatch in differ(later.reply.outputs, before)}
    return dict(sorted(found.items()))


def _repeats(trial: Trial) -> Iterator[tuple[Call, Call, set[str]]]:
    if chosen := trial.chosen:
        for call in trial.repeats:
            yield call, chosen.first, set(chosen.first.reply.outputs)
    for exchange in trial.answered:
        stateful = trial.signature.needs.stateful_outputs.keys() & exchange.first.reply.outputs.keys()
        if exchange.rest and stateful:
            yield exchange.rest, exchange.first, stateful


def unexplained_changes(trial: Trial) -> set[str]:
    """The float outputs that were not identical in every repeat, with no known random op or state."""
    needs = trial.signature.needs
    if needs.writes:
        return set()
    return unsteady_floats(trial) - needs.random_outputs.keys()


def random_outputs(trial: Trial) -> set[str]:
    """The outputs that depend on a random op, unless enough repeats were identical to show it is unused."""
    names = set(trial.signature.needs.random_outputs)
    if not names or sum(call.reply.ok for call in trial.repeats) < PROOF_OF_STEADY:
        return names
    return names - {name for name, is_steady in _floats_are_steady(trial).items() if is_steady}


def unsteady_floats(trial: Trial) -> set[str]:
    """The float outputs that were not identical in every repeat."""
    return {name for name, is_steady in _floats_are_steady(trial).items() if not is_steady}


def _floats_are_steady(trial: Trial) -> dict[str, bool]:
    """For each float output, whether it was identical in every repeat."""
    first = trial.chosen.first.reply.outputs if trial.chosen else {}
    answers = [call.reply.outputs for call in trial.repeats if call.reply.ok]
    return {
        name: all(np.array_equal(answer.get(name, ()), value) for answer in answers)
        for name, value in first.items()
        if is_inexact(dtype_of(value))
    }


def constant_floats(trial: Trial) -> list[str]:
    """The float outputs that held the same numbers for different requests."""
    calls = trial.different_requests()
    if len(calls) < 2:
        return []
    first, *others = (call.reply.outputs for call in calls)
    return [
        name
        for name, value in first.items()
        if is_inexact(dtype_of(value))
        and value.size
        and all(name in other and _same_numbers(other[name], value) for other in others)
    ]


def has_constant_labels(trial: Trial) -> bool:
    """Whether every output held the same set of values for different requests."""
    answers = [call.reply.outputs for call in trial.different_requests()]
    labels = [{name: set(value.flat) for name, value in answer.items()} for answer in answers]
    return all(each == labels[0] for each in labels)


def _same_numbers(one: Tensor, other: Tensor) -> bool:
    """Up to the last bits, which on some processors depend on the number of rows."""
    rtol = _LAST_BITS * float(np.finfo(np.result_type(one.dtype, np.float32)).eps)
    if one.shape != other.shape:
        one, other = _distinct(one, rtol), _distinct(other, rtol)
    return one.shape == other.shape and bool(np.allclose(one, other, rtol, atol=0))


def _distinct(values: Tensor, rtol: float) -> Tensor:
    ascending = np.unique(values)
    repeated = np.isclose(ascending[1:], ascending[:-1], rtol, atol=0)
    return np.delete(ascending, np.flatnonzero(repeated))
