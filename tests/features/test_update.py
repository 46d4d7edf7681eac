"""The checks of an update, on answers and traffic that are made up here."""

from dataclasses import fields, replace

import numpy as np
import pytest

from tests.support import replay
from tests.support.running import words
from validator.calls.trial import Call, Exchange, Transport
from validator.core.deployment import Resources
from validator.core.options import Load, Options
from validator.features.update import live
from validator.features.update.answers import Answers
from validator.features.update.arrival import Arrival, Obstacle
from validator.features.update.baseline import Baseline
from validator.features.update.clients import clients
from validator.features.update.drift import drift
from validator.features.update.publishing import Update
from validator.features.update.rehearsal import Rehearsal
from validator.inputs.request import Origin, Request
from validator.launch.memory import Memory
from validator.runtimes.interface import Exit
from validator.serving.reply import OK, Reply
from validator.traffic.outcome import Outcome, Refusal
from validator.traffic.times import Times

MIB = 1 << 20
LOGITS = np.random.default_rng(0).normal(size=500).astype(np.float32)
NOISE = np.random.default_rng(1).normal(size=500).astype(np.float32)
SCORES = 1 / (1 + np.exp(-LOGITS))
LABELS = np.arange(500)
REFUSAL = Reply("INVALID_ARGUMENT", error="assertion failed: [x must be positive]")


@pytest.fixture(scope="module")
def base(recordings):
    return replay.facts_of(recordings, "xla_jit_on")


def compared(base, *exchanges, **options):
    """Each exchange is the request's origin, the baseline's answer, and the new one or None."""
    trial = base.trials[0]
    (name,) = trial.signature.outputs
    sides = [], []
    for origin, *answers in exchanges:
        request = Request("serving_default", {"x": LABELS}, origin, "a request")
        for calls, answer in zip(sides, answers, strict=True):
            calls.append(
                Call(Transport.GRPC, request, REFUSAL if answer is None else Reply(OK, {name: answer}))
            )
    old, new = (Answers(replace(trial, exchanges=(Exchange(c[0]),), repeats=()), tuple(c)) for c in sides)
    rehearsal = Rehearsal(base.models[0], answers=(replace(new, first=old),))
    return base.including(Options(**options), Baseline(trial.model), rehearsal)


@pytest.mark.parametrize(
    ("old", "new", "limit", "status", "said"),
    [
        (SCORES, SCORES + 1e-8, 0, "pass", "The same answers"),
        (LOGITS, LOGITS + LOGITS.std() / 4, None, "pass", "500 real rows: drift 0.25"),
        (LOGITS, LOGITS + LOGITS.std() / 4, 0.3, "pass", "rank correlation 1.000"),
        (LOGITS, LOGITS + LOGITS.std() / 4, 0.2, "fail", "drifts 0.25"),
        (LOGITS, NOISE, None, "pass", "drift 1."),
        (SCORES, SCORES * 1.1, None, "pass", "drift"),
        (SCORES, LOGITS, None, "warn", "has left [0, 1]"),
        (LOGITS, SCORES, None, "warn", "logits become probabilities"),
        (SCORES, 1 - SCORES, None, "warn", "opposite order"),
        (LOGITS, LOGITS * 100, None, "warn", "another scale"),
        (LOGITS, np.where(LABELS == 7, np.nan, LOGITS), None, "warn", "NaN"),
        (LOGITS, np.where(LABELS == 7, np.nan, LOGITS), 9, "fail", "NaN"),
        (LABELS, np.where(LABELS < 50, -1, LABELS), 0.1, "pass", "50 of 500 labels changed"),
        (LABELS, np.where(LABELS < 51, -1, LABELS), 0.1, "fail", "51 of 500 labels changed"),
    ],
)
def test_drift_is_a_figure_unless_it_is_over_the_limit_or_of_another_kind(
    base, old, new, limit, status, said
):
    (result,) = drift.judge(compared(base, (Origin.GIVEN, old, new), max_drift=limit))
    assert (result.status, said in words(result)) == (status, True), words(result)


def test_real_rows_decide_the_drift(base):
    exchanges = (Origin.GIVEN, LOGITS, LOGITS), (Origin.INVENTED, LOGITS, NOISE)
    (result,) = drift.judge(compared(base, *exchanges, max_drift=0.1))
    assert (result.status, result.summary) == ("pass", "The same answers as --baseline, on 500 real rows")


@pytest.mark.parametrize(
    ("answered", "refused", "status"),
    [
        (Origin.INVENTED, Origin.INVENTED, "fail"),
        (Origin.GIVEN, Origin.GIVEN, "fail"),
        (Origin.GIVEN, Origin.INVENTED, "warn"),
    ],
)
def test_a_refusal_fails_unless_only_our_values_meet_it(base, answered, refused, status):
    (result,) = clients.judge(compared(base, (answered, LOGITS, LOGITS), (refused, LOGITS, None)))
    assert (result.status, "in x: assertion failed" in result.cause) == (status, True)


def updated(base, *, refused_at=None, slowest_at=0.1, exit=None, **changes):
    refusals = {"UNAVAILABLE": Refusal(Reply("UNAVAILABLE"), refused_at)} if refused_at else {}
    unused = dict.fromkeys(field.name for field in fields(Outcome))
    seen = {"seconds": 3, "answered": 99, "latency": Times(), "slowest": 0.4, "slowest_at": slowest_at}
    outcome = Outcome(**unused | seen | {"refusals": refusals})
    update = Update(Load(2), outcome, replace(base.launch, exit=exit), 0.5, 2, 2.1, None)
    return Rehearsal(base.models[0], update=replace(update, **changes))


@pytest.mark.parametrize(
    ("what", "status", "said"),
    [
        ({}, "pass", "in 1.6 s with 2 clients, and lost none of 99 requests; slowest request 400 ms"),
        ({"slowest_at": 1.9}, "pass", "--write-warmup"),
        ({"refused_at": 2}, "fail", "1 of 100 requests were lost"),
        ({"refused_at": 0.2}, "unverified", "before the update"),
        ({"exit": Exit(139)}, "fail", "died when the new version arrived"),
        ({"exit": Exit(137, True)}, "fail", "ran out of memory"),
        ({"loaded_at": None, "finished_at": None}, "fail", "never served"),
        ({"finished_at": None, "load_error": "OOM when allocating tensor"}, "fail", "does not load beside"),
    ],
)
def test_what_went_wrong_in_an_update_is_named(base, what, status, said):
    facts = base.including(Options(live_update=True), Arrival({}, None), updated(base, **what))
    (result,) = live.live.judge(facts)
    assert (result.status, said in words(result)) == (status, True), words(result)
    assert ("--write-warmup" in result.summary) == ("slowest_at" in what)


def test_an_update_that_is_asked_for_fails_where_no_version_is_seen(base):
    arrival = Arrival({base.models[0].name: Obstacle("polling is off", "Turn it on.")}, None)
    (result,) = live.live.judge(base.including(Options(live_update=True), arrival, Rehearsal(base.models[0])))
    assert (result.status, "polling is off" in result.cause) == ("fail", True)


@pytest.mark.parametrize(
    ("limit", "held", "tried", "statuses"),
    [
        (1152, 650 * MIB, None, ["warn"]),
        (1152, 650 * MIB, {"exit": Exit(137, True), "finished_at": None}, ["warn"]),
        (1152, 650 * MIB, {}, ["pass"]),
        (1400, 650 * MIB, None, []),
        (1152, None, None, []),
    ],
)
def test_a_limit_warns_if_a_second_version_can_arrive_and_does_not_fit(base, limit, held, tried, statuses):
    facts = base.including(
        replace(base.deployment, resources=Resources(memory=limit * MIB)),
        replace(base.launch, memory=Memory(resident=660 * MIB)),
        Arrival({}, held),
        None if tried is None else updated(base, **tried),
    )
    assert [each.status for each in live.memory.judge(facts)] == statuses
    assert (live.memory_for_updates(facts, facts.launch).suggested_limit > 1310 * MIB) == bool(held)


def test_the_limit_of_a_pod_template_counts_as_a_given_one(base):
    info = replace(base.image.info, resources=Resources(memory=1152 * MIB))
    launch = replace(base.launch, memory=Memory(resident=660 * MIB))
    facts = base.including(replace(base.image, info=info), launch, Arrival({}, 650 * MIB))
    assert [each.status for each in live.memory.judge(facts)] == ["warn"]
