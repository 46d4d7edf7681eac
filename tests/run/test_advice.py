"""No fix advises what the deployment already does."""

from dataclasses import replace

import pytest

from tests.support.replay import facts_of
from validator.core.findings import Finding, Status
from validator.diagnosis.rulebook import rulebook
from validator.image.cuda import CudaFiles
from validator.run.advice import without_followed_advice

TOOLS = "Use a -gpu image of release 2.15 or later, or install the cuda-nvcc package."
TEXT = "Use an official image of release 2.20 or later, or move that step."
FLAG = "Use a -gpu image of release 2.18 or later with --xla_gpu_compilation_enabled=true."


def advised(facts, fix, cause=None):
    finding = Finding("probe.answer", "server", Status.FAIL, "", cause=cause, fix=fix)
    return without_followed_advice(finding, facts)


@pytest.mark.parametrize(
    ("version", "has_cuda", "fix", "left"),
    [
        ("2.19.1", True, TOOLS, "Install the cuda-nvcc package."),
        ("2.19.1", False, TOOLS, "Use a -gpu image, or install the cuda-nvcc package."),
        ("2.14.1", True, TOOLS, TOOLS),
        (None, True, TOOLS, TOOLS),
        ("2.19.1", False, TEXT, TEXT),
        ("2.20.0", False, TEXT, "Use an official image, or move that step."),
        ("2.19.1", True, FLAG, "Use an official -gpu image with --xla_gpu_compilation_enabled=true."),
        (
            "2.19.1",
            True,
            "Use a -gpu image of release 2.15 or later, add them, or mount.",
            "Add them, or mount.",
        ),
    ],
)
def test_a_release_is_advised_only_to_an_older_server(recordings, version, has_cuda, fix, left):
    facts = facts_of(recordings, "protocol")
    cuda = CudaFiles("/lib/libcudart.so.12" if has_cuda else None)
    image = replace(facts.image, server=replace(facts.image.server, version=version), cuda=cuda)
    assert advised(facts.including(image), fix).fix == left


@pytest.mark.parametrize("name", ["wrong-shape", "rows-differ"])
@pytest.mark.parametrize(("recording", "is_named"), [("protocol", False), ("batching", True)])
def test_batching_is_named_only_if_it_is_on(recordings, name, recording, is_named):
    rule = rulebook().rules[name]
    finding = advised(facts_of(recordings, recording), rule.fix, rule.cause)
    assert ["--enable_batching" in text for text in (finding.cause, finding.fix)] == [is_named] * 2
    assert "end th" in finding.fix
