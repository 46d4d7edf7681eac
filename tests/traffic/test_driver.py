import itertools
import threading
import time
from functools import partial

import grpc
import numpy as np
import pytest

from tests.support.numpy_server import given, trial_of
from validator.core.compare import Tolerance, compare
from validator.core.options import Load
from validator.serving import rpc
from validator.serving.reply import Address
from validator.traffic import timeline
from validator.traffic.answers import Case
from validator.traffic.driver import Traffic
from validator.traffic.route import route_to
from validator.traffic.times import Times

CASES = [Case(given(f"line {x}", x=[x]), ({"y": np.float32([x])},)) for x in (1, 2, 3)]


def echo(body, _context=None, scale=1):
    value = rpc.api_message("predict", "PredictRequest").FromString(body).inputs["x"]
    reply = rpc.api_message("predict", "PredictResponse")()
    reply.outputs["y"].CopyFrom(rpc.to_proto(rpc.from_proto(value) * np.float32(scale)))
    return reply.SerializeToString()


def traffic(server, at_least=0, **load):
    signature = trial_of({"x": (None,)}, {"y": (None,)}).signature
    route = route_to(server, Address("model"), signature, None)
    return Traffic(route, CASES, Load(**load), partial(compare, tolerance=Tolerance()), at_least=at_least)


def test_one_crossed_answer_and_one_refusal_among_hundreds(serve):
    numbers, bodies = itertools.count(), []

    def answer(body, context):
        bodies.append(body)
        if (number := next(numbers)) == 250:
            context.abort(grpc.StatusCode.UNAVAILABLE, "full")
        if number == 200:
            return echo(next(other for other in bodies if other != body))
        return echo(body, scale=1 + 1e-7 * (number % 2))  # rounding is no fault

    with traffic(serve(answer), at_least=100, concurrency=3) as flowing:
        outcome = flowing.finish()
    assert (outcome.sent, outcome.refused, list(outcome.refusals)) == (len(bodies), 1, ["UNAVAILABLE"])
    wrong = outcome.wrong["y"]
    assert wrong.count == 1 and wrong.belongs_to not in (None, wrong.request)


def test_at_a_rate_arrivals_do_not_wait_for_replies(serve):
    together = threading.Barrier(20)

    def answer(body, _):
        if not together.broken:
            with pytest.raises(threading.BrokenBarrierError):
                together.wait(30)
                together.abort()
                together.wait()
        return echo(body)

    with traffic(serve(answer), rate=200) as flowing:
        flowing.flow(30, until=lambda: flowing.answered)
        assert flowing.finish().most_in_flight >= 20


def test_a_request_that_waits_for_a_client_is_timed_from_when_it_was_due(serve):
    def answer(body, _):
        time.sleep(0.05)
        return echo(body)

    with traffic(serve(answer), rate=1000, concurrency=1) as flowing:
        flowing.flow(30, until=lambda: flowing.answered >= 10)
        outcome = flowing.finish()
    assert outcome.most_in_flight == 1 and outcome.slowest > 0.4 and outcome.unsent > 400


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_requests_that_are_never_answered_hold_no_thread(serve, is_interrupted):
    arrived, release = threading.Semaphore(0), threading.Event()
    server = serve(lambda *_: arrived.release() or release.wait(30))
    with traffic(server, concurrency=2) as flowing:
        assert arrived.acquire(timeout=30) and arrived.acquire(timeout=30)
        if not is_interrupted:
            flowing.finish(patience=0.1)
    flowing.flow(30, until=lambda: getattr(flowing.refusals.get("CANCELLED"), "count", 0) == 2)
    release.set()
    assert flowing.refusals["CANCELLED"].count == 2


def test_a_long_load_keeps_a_bounded_timeline(monkeypatch):
    monkeypatch.setattr(timeline, "_FIRST_INTERVAL", 0.0001)
    monkeypatch.setattr(timeline, "_MOST_SAMPLES", 8)
    samples = threading.Semaphore(0)
    recording = timeline.Timeline(samples.release)
    recording.add(2.0)
    recording.start()
    assert all(samples.acquire(timeout=30) for _ in range(30))
    recording.finish()
    assert len(recording.samples) <= 8 and recording.samples[0].slowest_ms == pytest.approx(2000, rel=0.01)


@pytest.mark.parametrize(("percent", "needed"), [(50, 10), (95, 100), (99, 500)])
def test_a_percentile_needs_enough_samples(percent, needed):
    times = Times()
    for number in range(1, needed + 1):
        assert times.percentile(percent) is None
        times.add(number / needed)
    assert times.percentile(percent) == pytest.approx(percent / 100, rel=0.01)
