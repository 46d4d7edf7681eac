"""Whether the server keeps something of each new request.

A load repeats its requests, so that it can check their answers, and its memory rises and falls with the
requests in flight. So this is measured afterwards, with new requests, one at a time.
"""

import itertools
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from validator.calls.trial import Trial
from validator.calls.variations import fresh_shapes, fresh_values
from validator.core.options import covering
from validator.core.tensors import Tensor
from validator.features.facts import Facts
from validator.features.load.facts import Growth, LoadRun
from validator.inputs.request import Request
from validator.runtimes.interface import Meter
from validator.savedmodel.packages import is_core_op
from validator.serving.reply import NO_CONNECTION
from validator.traffic.route import Route

MOST_GROWTH = 1 << 30  # that is let happen to a server with no memory limit
_MOST_REQUESTS, _SHAPES = 10_000, 36
_FLAT_AFTER = 1000  # requests
_LEAST_SECONDS = 5
_OVERTIME = 4  # times as long
_SAMPLE_SECONDS = 0.02
_QUICK = 0.05  # seconds for a request; for a slower one, larger shapes might be too much
_NOISE = 1 << 20
_NEAR_THE_LIMIT = 0.6


def measure_growth(facts: Facts, route: Route, run: LoadRun, meter: Meter) -> Growth | None:
    """None if the graph has nowhere to keep anything.

    The limit may be reached only with no more requests than the load had.
    """
    trial, needs, limit = run.trial, run.trial.signature.needs, facts.limits.memory
    may_store = bool(needs.writes) or not all(map(is_core_op, needs.ops))
    recompiles = len(trial.compilations) == 3 and trial.compilations[2] > trial.compilations[1]
    recompiles &= not covering(facts.options.ignore, "performance.recompile")  # the shapes are fixed, then
    if not (may_store or (recompiles and trial.seconds_alone < _QUICK)) or not (first := meter()):
        return None
    samples = [(0, first.memory)]
    sampled_at = time.monotonic()
    start, seconds = sampled_at, max(run.load.seconds, _LEAST_SECONDS)
    ceiling = limit * _NEAR_THE_LIMIT if limit else first.memory + MOST_GROWTH
    with closing(route.connect()) as sender:
        requests = _new_values(route, trial) if may_store else fresh_shapes(trial, _SHAPES)
        for sent, request in enumerate(itertools.islice(requests, _MOST_REQUESTS), 1):
            if route.ask(sender, request).status == NO_CONNECTION:
                break
            if time.monotonic() - sampled_at < _SAMPLE_SECONDS or not (usage := meter()):
                continue
            samples.append((sent, usage.memory))
            sampled_at = time.monotonic()
            is_too_large = usage.memory > ceiling and (limit is None or sent > run.outcome.sent)
            is_flat = usage.memory - samples[len(samples) // 2][1] < _NOISE
            may_reach_limit = bool(limit) and not is_flat and sent < run.outcome.sent
            is_late = sampled_at - start > seconds * (_OVERTIME if may_reach_limit else 1)
            if is_too_large or is_late or (is_flat and sent > _FLAT_AFTER):
                break
    return Growth(not may_store, tuple(samples))


def growth_until_death(run: LoadRun) -> Growth | None:
    """A store that grows even with repeated requests may end the server during the load itself."""
    samples = [(each.answered, each.memory_bytes) for each in run.outcome.timeline if each.memory_bytes]
    if not (samples and run.trial.signature.needs.writes):
        return None
    return Growth(False, ((0, samples[0][1]), *samples))


def bytes_per_request(growth: Growth) -> float | None:
    """None unless memory grew in both of the last two thirds: a cache that has filled is no fault."""
    total = growth.samples[-1][0]
    first, second, last = (next(s for s in growth.samples if s[0] * 3 >= total * n) for n in (1, 2, 3))
    tail = next(sample for sample in reversed(growth.samples) if sample[0] <= total * 0.9)
    gains = (second[1] - first[1], last[1] - second[1])
    if min(gains) < _NOISE or last[1] - tail[1] < sum(gains) / 50:
        return None
    return sum(gains) / (last[0] - first[0])


def _new_values(route: Route, trial: Trial) -> Iterator[Request]:
    """Invented values soon repeat, so a model that fills a table gets them altered, if it takes that."""
    assert trial.chosen
    chosen = trial.chosen.request
    requests = itertools.chain(fresh_values(trial), itertools.repeat(chosen))
    fills_a_table = any(site.op.startswith("LookupTableInsert") for site in trial.signature.needs.writes)
    if fills_a_table and route.alone(_with_new_keys(chosen, 1)).ok:
        return map(_with_new_keys, requests, itertools.count(2))
    return requests


def _with_new_keys(request: Request, number: int) -> Request:
    def new(value: Tensor) -> Tensor:
        if value.dtype == object:
            return np.array([b"%b%d" % (each, number) for each in value.flat], object).reshape(value.shape)
        if value.dtype in (np.float32, np.float64):
            return np.asarray(value * np.random.default_rng(number).uniform(1, 1.001), value.dtype)
        is_id = value.dtype in (np.int32, np.int64) and value.ndim
        return value + number * value.size if is_id else value

    return replace(request, inputs={name: new(value) for name, value in request.inputs.items()})
