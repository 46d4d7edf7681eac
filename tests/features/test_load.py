"""Judging a load. The server's words are those of TF Serving 2.19.1."""

from dataclasses import replace

import pytest

from tests.support.numpy_server import given, trial_of
from validator.calls.served import ServedModel
from validator.calls.trial import Call, Exchange, Transport
from validator.core.deployment import Deployment, Resources
from validator.core.options import Load, Options
from validator.core.report import Source
from validator.features.facts import Facts, Models
from validator.features.load import checks, speed
from validator.features.load.facts import Growth, LoadRun, LoadRuns
from validator.features.load.growth import bytes_per_request
from validator.features.load.settings import CORES
from validator.launch.memory import Memory
from validator.launch.record import LaunchRecord, Ports
from validator.runtimes.interface import Charge, Exit
from validator.serving import configs, flags
from validator.serving.reply import OK, Reply
from validator.traffic.outcome import Outcome, Refusal
from validator.traffic.times import Times

MIB = 1 << 20
NO_THREAD = Reply("RESOURCE_EXHAUSTED", error="Server Threadpool Exhausted")
TIMED_OUT = Reply("HTTP 504", error="Timed out waiting for notification")


def times(seconds, count=200):
    found = Times()
    for _ in range(count):
        found.add(seconds)
    return found


HEALTHY = Outcome(
    protocol="grpc",
    seconds=10,
    last_wait=0.01,
    answered=800,
    refusals={},
    wrong={},
    latency=times(0.02),
    lateness=times(0.001),
    unsent=0,
    most_in_flight=4,
    slowest=0.03,
    slowest_at=1,
    timeline=(),
    client_cores=0.05,
    idle_cores=CORES / 2,
    server_cores=CORES / 2,
    throttled_seconds=0,
)
BEHIND = {"answered": 400, "last_wait": 5, "latency": times(3)}


def judged(load, words=(), *, burst=False, exit=None, limits=None, batching=None, max_ms=None, **outcome):
    """What is not a pass, by check."""
    call = Call(Transport.GRPC, given(x=[1]), Reply(OK, seconds=0.01))
    trial = replace(trial_of({"x": (None,)}, {"y": (None,)}), exchanges=(Exchange(call),))
    run = LoadRun(trial, load, burst, 4, replace(HEALTHY, **outcome), exit=exit)
    words = ["--rest_api_port=8501", *words]
    known = {word[2:].partition("=")[0]: "int32" for word in words}
    facts = Facts(
        Deployment(resources=limits or Resources()),
        Options(load=Load() if burst else load, max_latency_ms=max_ms),
        Models((ServedModel("model", 1, trial.model, batching=batching),)),
        flags.parse([(word, Source.USER) for word in words], known),
        LaunchRecord(True, Ports(8500, 8501)),
        LoadRuns((run,), {}, Memory(Charge(400 * MIB, True, 0))),
    )
    every = (checks.memory, checks.alive, checks.refusals, speed.rate, speed.latency)
    return {check.id: each for check in every for each in check.judge(facts) if each.status != "pass"}


def refused(reply):
    return {"refusals": {reply.status: Refusal(reply, 0, 190)}}


def test_a_healthy_load_passes():
    assert not judged(Load(rate=80), max_ms=150)


@pytest.mark.parametrize(("burst", "status"), [(False, "fail"), (True, "warn")])
def test_too_few_grpc_threads(burst, status):
    (found,) = judged(Load(4), ["--grpc_max_threads=2"], burst=burst, **refused(NO_THREAD)).values()
    assert found.status == status
    assert found.change.apply(Deployment(flags=("--grpc_max_threads=2",))).flags == ("--grpc_max_threads=16",)


def test_the_burst_does_not_blame_a_server_with_threads_to_spare():
    assert not judged(Load(4), ["--grpc_max_threads=8"], burst=True, **refused(NO_THREAD))


def test_a_timeout_is_raised_unless_a_cpu_limit_explains_it():
    load, timeouts = Load(8), {"protocol": "rest", **refused(TIMED_OUT)}
    found = judged(load, ["--rest_api_timeout_in_ms=500"], **timeouts)["load.refusals"]
    assert found.change.add_flags == ("--rest_api_timeout_in_ms=5000",)
    found = judged(load, limits=Resources(cpus=0.25), throttled_seconds=7, **timeouts)["load.refusals"]
    assert (found.change.cpus, found.change.add_flags) == (1, ())


@pytest.mark.parametrize(
    ("timeout", "clients", "warns"), [(0.2, 64, True), (0.001, 64, False), (0.2, 8, False)]
)
def test_a_batch_that_the_threads_cannot_fill(timeout, clients, warns):
    batching = configs.Batching(64, timeout_seconds=timeout)
    outcome = {"protocol": "rest", "answered": 380, "most_in_flight": clients}
    found = judged(Load(clients), ["--rest_api_num_threads=8"], batching=batching, **outcome)
    assert [each.change.add_flags for each in found.values()] == [("--rest_api_num_threads=128",)] * warns


@pytest.mark.parametrize(
    ("outcome", "status", "said"),
    [
        ({"idle_cores": 0, "server_cores": CORES * 0.95}, "fail", "too slow"),
        ({"idle_cores": 0, "server_cores": CORES * 0.3}, "unverified", "shared"),
        ({"idle_cores": 0, "server_cores": CORES * 0.7}, "fail", "too slow"),  # all cores would not do
        ({"client_cores": 0.98}, "unverified", "own client"),
        ({"lateness": times(3)}, "unverified", "own client"),
        ({"lateness": times(0.5)}, "fail", "too slow"),  # the replies were 5 s late
    ],
)
def test_who_is_blamed_for_a_rate_that_is_not_reached(outcome, status, said):
    found = judged(Load(rate=80), **BEHIND, **outcome)["load.rate"]
    assert found.status == status and said in found.cause


@pytest.mark.parametrize(
    ("outcome", "status"),
    [
        ({"latency": times(0.2)}, "fail"),
        ({"latency": times(0.2, count=20)}, "fail"),
        ({"latency": times(0.02, count=20), "slowest": 0.2}, "unverified"),
        ({"latency": times(0.16), "lateness": times(0.03)}, "unverified"),
    ],
)
def test_latency_under_load(outcome, status):
    assert judged(Load(rate=80), max_ms=150, **outcome)["load.latency"].status == status


def test_a_kill_gets_a_limit_for_every_request_in_flight():
    killed = {"exit": Exit(137, out_of_memory=True), "limits": Resources(memory=640 * MIB)}
    found = judged(Load(4), burst=True, **killed)
    assert list(found) == ["load.memory"] and found["load.memory"].change.memory >= 1600 * MIB
    assert list(judged(Load(4), burst=True, exit=Exit(139))) == ["load.alive"]


@pytest.mark.parametrize(("slots", "rate"), [(10, None), (500, None), (850, None), (10_000, MIB)])
def test_a_cache_that_fills_and_stops_is_no_fault(slots, rate):
    samples = tuple((sent, (70 + min(sent, slots)) * MIB) for sent in range(0, 1001, 20))
    assert bytes_per_request(Growth(False, samples)) == rate


@pytest.mark.parametrize(
    "field", ["", "max_enqueued_batches { value: 1 }", "max_enqueued_batches: <value:1>,"]
)
def test_a_batching_file_is_edited_in_one_field(field):
    text = configs.with_number(f"{field} max_batch_size {{ value: 2 }} # }}", "max_enqueued_batches", 6)
    assert configs.batching(text) == configs.Batching(2, max_enqueued_batches=6)
    assert text.count("max_enqueued_batches") == 1


@pytest.mark.parametrize(("outcome", "has_caveat"), [({}, False), (BEHIND, True)])
def test_a_busy_machine_is_mentioned_only_if_the_rate_was_missed(outcome, has_caveat):
    call = Call(Transport.GRPC, given(x=[1]), Reply(OK, seconds=0.01))
    trial = replace(trial_of({"x": (None,)}, {"y": (None,)}), exchanges=(Exchange(call),))
    busy = replace(HEALTHY, idle_cores=0, server_cores=0.1, **outcome)
    row = speed.row_of(Facts(), LoadRun(trial, Load(rate=80), False, 4, busy))
    assert bool(row.caveat) == has_caveat
