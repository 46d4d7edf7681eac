"""No fix advises what the deployment already does."""

from dataclasses import replace

import pytest

from tests.features.test_cuda import facts_for
from tests.support.replay import facts_of
from tests.support.running import finding
from validator.calls.trial import Call, Exchange
from validator.image.cuda import CudaFiles
from validator.image.scan import Scan
from validator.inputs.request import Origin
from validator.run.judge import judge
from validator.serving.reply import Reply


@pytest.mark.parametrize(("version", "is_advised"), [("2.14.1", True), (None, True), ("2.19.1", False)])
def test_a_release_is_advised_only_to_an_older_server(version, is_advised):
    facts = facts_for("jit")
    server = replace(facts.image.server, version=version)
    image = replace(
        facts.image, server=server, cuda=CudaFiles("/libcudart.so"), scan=Scan(cuda_compiler=False)
    )
    findings = judge(facts.including(image))
    assert ("2.18 or later" in finding(findings, "xla.compiler").fix) == is_advised
    tools = finding(judge(facts_for("affine").including(image)), "platform.tools")
    assert ("2.15 or later" in tools.fix) == is_advised


@pytest.mark.parametrize(("recording", "is_named"), [("protocol", False), ("batching", True)])
def test_batching_is_named_only_if_it_is_on(recordings, recording, is_named):
    facts = facts_of(recordings, recording)
    (trial,) = facts.trials
    first = trial.exchanges[0].first
    error = "Input to reshape is a tensor with 6 values, but the requested shape has 3"
    request = replace(first.request, origin=Origin.GIVEN)
    refused = Call(first.transport, request, Reply("INVALID_ARGUMENT", error=error))
    launch = replace(facts.launch, trials=(replace(trial, exchanges=(Exchange(refused),)),))
    answer = finding(judge(facts.including(launch)), "probe.answer")
    assert ("--enable_batching" in answer.cause + answer.fix) == is_named
