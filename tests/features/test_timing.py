"""Latency and timeouts of the user's own requests."""

from dataclasses import replace

import pytest

from tests.support.numpy_server import NumpyServer, given, trial_of
from validator.calls.served import ServedModel
from validator.core.deployment import Deployment
from validator.core.options import Options
from validator.features.answers.checks import answer
from validator.features.answers.prober import Prober, Sampling
from validator.features.facts import Facts, Models
from validator.features.performance.checks import latency
from validator.launch.record import LaunchRecord, Ports

GATE = Sampling(count=20, seconds=5, at_least=3)


def timed(server, values, sampling=GATE):
    trial = trial_of({"x": ()}, {"y": ()})
    requests = tuple(given(f"line {number}", x=value) for number, value in enumerate(values, 1))
    served = ServedModel("model", 1, trial.model, requests=requests)
    prober = Prober(server, trial, sampling)
    prober.probe(served, ())
    run = LaunchRecord(True, Ports(8500, None), trials=(prober.trial,))
    return Facts(Deployment(), Options(max_latency_ms=50), Models((served,)), run)


@pytest.mark.parametrize("sparing", [False, True])
@pytest.mark.parametrize("position", [0, 50, 99])
def test_one_slow_request_in_a_hundred_is_named(position, sparing):
    seconds = [1 if number == position else 0.001 for number in range(100)]
    server = NumpyServer(lambda x: x, lambda x: float(x))
    (found,) = latency.judge(timed(server, seconds, replace(GATE, sparing=sparing)))
    assert found.status == "fail"
    assert "1000.0 ms" in found.summary and f"(line {position + 1})" in found.summary


@pytest.mark.parametrize(("steady", "status"), [(0.01, "pass"), (0.1, "fail")])
def test_a_first_call_that_compiles_is_not_counted_and_hides_no_other(steady, status):
    compiled = set()

    def seconds(x):
        is_new = float(x) not in compiled
        compiled.add(float(x))
        return steady if x == 3 else 2 if is_new else 0.001

    (found,) = latency.judge(timed(NumpyServer(lambda x: x, seconds), [1, 2, 3]))
    assert (found.status, "(line 3)" in found.summary) == (status, True)


def test_a_request_that_is_refused_when_it_is_timed_fails():
    def once(x):
        if x == 2 and sum(inputs["x"] == 2 for inputs in server.received) > 1:
            raise ValueError("seen before")
        return x

    server = NumpyServer(once, lambda x: float(x) / 1000)
    (found,) = answer.judge(timed(server, [1, 2]))
    assert (found.status, "when sent again" in found.summary) == ("fail", True)


def test_a_limit_that_was_not_measured_is_unverified():
    (found,) = latency.judge(timed(NumpyServer(lambda x: x), [1], Sampling(count=0, sparing=True)))
    assert found.status == "unverified"
