"""Judging a GPU's answers, from facts that are written out here: none of them came from a GPU."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.models import model_path
from tests.support.replay import STOCK
from tests.support.running import finding
from validator.calls.served import ServedModel
from validator.calls.trial import BatchingTrial, Call, Exchange, Transport, Trial
from validator.core.deployment import Deployment
from validator.core.findings import Platform, Subject
from validator.core.options import Options
from validator.features.facts import Facts, Models, PlatformChoice
from validator.features.reference.facts import ReferenceAnswer, References
from validator.image.command import ServerCommand
from validator.image.facts import ImageFacts, ServerFacts
from validator.inputs.request import Origin, Request
from validator.launch.record import LaunchRecord, Ports
from validator.run.judge import judge
from validator.runtimes.interface import ImageInfo
from validator.savedmodel.reader import read_model
from validator.serving.configs import Batching
from validator.serving.markers import Marker
from validator.serving.reply import OK, Address, Reply

RANDOM = np.random.default_rng(0)
LAYERS = [RANDOM.normal(0, (2 / 256) ** 0.5, (256, 256)).astype(np.float32) for _ in range(16)]
ROWS = RANDOM.normal(size=(8, 256)).astype(np.float32)


def tf32(values):
    """Rounded to a 10-bit mantissa."""
    return ((values.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def network(rounding):
    values = ROWS
    for weights in LAYERS:
        values = rounding(np.maximum(values, 0)) @ rounding(weights)
    return values


EXACT, ROUNDED = network(np.asarray), network(tf32)


@pytest.fixture
def facts_with(recordings):
    def make(answer, model="keras3_export", gpu=True, env=None, in_batch=None, repeat=None, steady=False):
        saved = read_model(recordings / "models" / model / "1", frozenset({"serve"}))
        signature = saved.signatures["serving_default"]
        (output,) = signature.outputs

        def call(value):
            request = Request(signature.name, {}, Origin.INVENTED, "a request")
            return Call(Transport.GRPC, request, Reply(OK, {output: value}))

        exchange = Exchange(call(answer))
        trial = Trial(Subject("model", 1, signature.name), Address("model"), saved, signature, (exchange,))
        if repeat is not None:
            trial = replace(trial, repeats=(call(repeat),))
        if in_batch is not None:
            together = ((call(in_batch), exchange.first),)
            trial = replace(trial, batching=BatchingTrial(Batching(), (), together, False, True))
        markers = {Marker.GPU_CREATED: "Created device /device:GPU:0"} if gpu else {}
        return Facts(
            Deployment(),
            Options(),
            ImageFacts(ImageInfo(None), ServerCommand(before=STOCK, env=env or {}), ServerFacts()),
            PlatformChoice(Platform.CUDA if gpu else Platform.CPU, gpus_requested=gpu),
            Models((ServedModel("model", 1, saved),)),
            LaunchRecord(True, Ports(8500, None), markers=markers, trials=(trial,)),
            References({exchange: ReferenceAnswer({output: EXACT}, steady=frozenset([output] * steady))}),
        )

    return make


@pytest.mark.parametrize(
    ("answer", "settings", "status"),
    [
        (ROUNDED, {}, "pass"),
        (ROUNDED, {"gpu": False}, "fail"),
        (ROUNDED, {"env": {"NVIDIA_TF32_OVERRIDE": "0"}}, "fail"),
        (ROUNDED, {"model": "affine"}, "fail"),  # it multiplies no matrices
        (ROUNDED * np.float32(1.1), {}, "fail"),
        (np.zeros_like(EXACT), {}, "fail"),
        (EXACT[:4], {}, "fail"),
    ],
)
def test_a_gpu_may_differ_from_the_reference_only_by_what_tf32_explains(facts_with, answer, settings, status):
    assert finding(judge(facts_with(answer, **settings)), "parity.reference").status == status


@pytest.mark.parametrize(("in_batch", "status"), [(ROUNDED, "pass"), (ROUNDED[::-1], "fail")])
def test_tf32_in_a_batch_alone_is_no_fault_of_batching(facts_with, in_batch, status):
    assert finding(judge(facts_with(EXACT, in_batch=in_batch)), "server.batching").status == status


@pytest.mark.parametrize(
    ("repeat", "steady", "status"),
    [
        (EXACT[::-1], True, "fail"),  # the first answer is right, and a later one is not
        (ROUNDED, True, "pass"),
        (EXACT[::-1], False, "skip"),  # it changes in Python too, as behind a random op that we do not know
    ],
)
def test_an_answer_that_changes_is_compared_if_pythons_does_not(facts_with, repeat, steady, status):
    facts = facts_with(EXACT, repeat=repeat, steady=steady)
    assert finding(judge(facts), "parity.reference").status == status


@pytest.mark.parametrize(
    "second", [ReferenceAnswer(refusal="no kernel"), ReferenceAnswer(unavailable="late")]
)
def test_a_request_that_python_did_not_answer_is_not_claimed(facts_with, second):
    facts = facts_with(EXACT)
    assert not finding(judge(facts), "parity.reference").partial
    (trial,) = facts.trials
    other = Exchange(replace(trial.exchanges[0].first))
    run = replace(facts.launch, trials=(replace(trial, exchanges=(*trial.exchanges, other)),))
    facts = facts.including(run, References({**facts.get(References).answers, other: second}))
    result = finding(judge(facts), "parity.reference")
    assert result.partial and "Not compared on 1 of 2 requests" in result.summary


@pytest.mark.parametrize(("repeat", "status"), [(EXACT[::-1], "fail"), (ROUNDED, "pass")])
def test_with_no_reference_a_change_that_the_graph_cannot_explain_fails(facts_with, repeat, status):
    facts = facts_with(EXACT, repeat=repeat).including(References({}))
    assert finding(judge(facts), "probe.repeat").status == status


def test_a_change_that_python_shows_too_is_a_warning(facts_with):
    assert finding(judge(facts_with(EXACT, repeat=EXACT[::-1])), "probe.repeat").status == "warn"


def test_a_difference_that_may_be_rounding_is_a_warning(facts_with):
    answer = EXACT.copy()
    answer.flat[np.abs(EXACT).argmin()] += 1e-4
    warning = finding(judge(facts_with(answer, gpu=False)), "parity.reference")
    assert warning.status == "warn" and "--atol" in warning.fix


@pytest.mark.parametrize(
    ("model", "output", "status"), [("lookup", "id", "fail"), ("scores_and_noise", "label", "warn")]
)
def test_only_an_id_that_comes_from_floats_may_differ_by_rounding(facts_with, model, output, status):
    facts = facts_with(EXACT)
    saved = read_model(model_path(model) / "1", frozenset({"serve"}))
    (trial,) = facts.trials
    exchange = Exchange(replace(trial.exchanges[0].first, reply=Reply(OK, {output: np.int64([1])})))
    trial = replace(trial, model=saved, signature=saved.signatures["serving_default"], exchanges=(exchange,))
    references = {exchange: ReferenceAnswer({output: np.int64([2])})}
    facts = facts.including(replace(facts.launch, trials=(trial,)), References(references))
    assert finding(judge(facts), "parity.reference").status == status
