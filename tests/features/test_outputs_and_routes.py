"""Faults that no server at hand shows, laid over what a real one did."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support import replay
from tests.support.running import finding, found
from validator.calls.canary import Canary, Route
from validator.calls.trial import Exchange
from validator.core.findings import Platform
from validator.features.facts import XlaCanaries
from validator.run.judge import judge
from validator.serving.reply import OK, Reply


@pytest.mark.parametrize(
    ("change", "status", "evidence"),
    [
        (lambda y: {"y": y}, "pass", None),
        (lambda y: {"y": np.concatenate([y, y])}, "pass", None),  # the first axis is free
        (lambda y: {"z": y}, "fail", "y is missing"),
        (lambda y: {"y": y.astype(np.float64)}, "fail", "y is float64"),
        (lambda y: {"y": y[..., None]}, "warn", "y has shape"),
    ],
)
def test_outputs_against_the_signature(recordings, change, status, evidence):
    facts = replay.facts_of(recordings, "xla_jit_on")
    (trial,) = facts.trials
    call = trial.exchanges[0].first
    call = replace(call, reply=Reply(OK, change(call.reply.outputs["y"])))
    run = replace(facts.launch, trials=(replace(trial, exchanges=(Exchange(call),)),))
    outputs = finding(judge(facts.including(run)), "probe.outputs")
    assert outputs.status == status
    assert outputs.evidence[0].startswith(evidence) if evidence else not outputs.evidence


@pytest.mark.parametrize(
    ("recording", "broken", "fails"),
    [
        ("xla_jit_on", Route.MUST_COMPILE, True),
        ("xla_jit_on", Route.ON_DEMAND, False),
        ("xla_on_demand_on", Route.ON_DEMAND, True),
        ("xla_on_demand_on", Route.MUST_COMPILE, False),
        ("xla_autocluster_on", Route.CLUSTER, True),
        ("xla_jit_on", None, False),
    ],
)
def test_a_failed_canary_counts_only_on_a_route_that_the_model_takes(recordings, recording, broken, fails):
    facts = replay.facts_of(recordings, recording)
    replies = {route: Reply("INTERNAL", error="odd") if route is broken else Reply(OK) for route in Route}
    canaries = tuple(
        Canary(route, Platform.CPU, reply, reply.ok, ("seen",)) for route, reply in replies.items()
    )
    findings = judge(facts.including(XlaCanaries(replace(facts.launch, canaries=canaries))))
    assert found(findings, "fail") == (["xla.routes"] if fails else [])
    assert finding(findings, "xla.routes").status == ("fail" if fails else "pass")
