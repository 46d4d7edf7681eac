"""Judging a CUDA target, from facts that are written out here: none of them came from a GPU."""

from dataclasses import replace

import pytest

from tests.support.gpu_images import with_facts_of
from tests.support.models import model_path
from tests.support.replay import STOCK
from tests.support.running import XLA, finding, found
from validator.calls.served import ServedModel
from validator.core.deployment import Deployment
from validator.core.findings import Platform
from validator.core.options import Options
from validator.features.facts import Facts, Models, PlatformChoice
from validator.features.gpu.platform_table import platform_table
from validator.features.model.reader import batching_of
from validator.image.command import ServerCommand
from validator.image.cuda import CudaFiles
from validator.image.facts import ImageFacts, ServerFacts
from validator.image.scan import Scan
from validator.launch.config import ServerConfig
from validator.launch.record import LaunchRecord, Ports
from validator.run.judge import judge
from validator.run.verdict import exit_code, with_waivers
from validator.runtimes.interface import ImageInfo
from validator.savedmodel.reader import read_model
from validator.serving import releases
from validator.serving.markers import find_marker

CUDA_BUILD = Scan(cpu_compiler=True, cuda_compiler=True, cuda_device=True, binary="/server")


def facts_for(model, tag="2.18.1-gpu", flags=(XLA,), env=None, **image_changes):
    command = ServerCommand(flags=tuple(flags), before=STOCK, env=env or {})
    image = replace(with_facts_of(tag, ImageFacts(ImageInfo(None), command, ServerFacts())), **image_changes)
    served = ServedModel("model", 1, read_model(model_path(model) / "1", frozenset({"serve"})))
    deployment = Deployment(flags=tuple(flags), env=env or {})
    return Facts(
        deployment, Options(simulate_gpu=False), Models((served,)), image, PlatformChoice(Platform.CUDA)
    )


def server(version, *extra_flags):
    flags = releases.flags_of(releases.release_of(version)) | dict.fromkeys(extra_flags, "bool")
    return ServerFacts(version, None, flags)


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ({"server": server("2.17.1"), "scan": CUDA_BUILD}, ("missing", "release")),
        (
            {"server": server("2.17.1", "xla_gpu_compilation_enabled"), "scan": CUDA_BUILD},
            ("linked", "binary"),
        ),
        ({"server": server("2.18.0-rc0")}, ("linked", "release")),
        ({"server": server("2.18.0-rc0"), "cuda": CudaFiles()}, ("missing", "release")),
        (
            {"server": server("2.19.1"), "scan": replace(CUDA_BUILD, cuda_compiler=False)},
            ("missing", "binary"),
        ),
        ({"server": server("3.2.0+dev.sha.1a2b")}, ("linked", "release")),
        ({"server": server("0.0.0+nightly"), "scan": CUDA_BUILD}, ("linked", "binary")),
        ({"server": server("0.0.0+nightly")}, ("unknown", None)),
    ],
)
def test_the_binary_and_the_release_decide_without_a_gpu(image, expected):
    cuda = platform_table(facts_for("affine", **image))["cuda"]
    assert (cuda.compiler, cuda.basis) == expected


@pytest.mark.parametrize(
    ("model", "settings", "fails"),
    [
        ("on_demand", {"tag": "2.14.0-gpu"}, ["xla.compiler"]),
        ("jit", {"tag": "2.14.0-gpu", "flags": ()}, ["xla.compiler"]),
        ("affine", {"tag": "2.14.0-gpu", "flags": ()}, []),
        ("jit", {}, []),
        ("jit", {"flags": ()}, ["xla.enabled"]),
        ("jit", {"cuda": CudaFiles("/libcudart.so.12", ptxas="/ptxas")}, ["platform.tools"]),
        ("on_demand", {"cuda": CudaFiles("/libcudart.so.12", ptxas="/ptxas")}, []),
        ("jax_cpu", {}, ["xla.module"]),
        ("jax_cuda", {"server": server("2.99.0")}, []),  # no older than whichever JAX exported it
        ("affine", {"flags": (), "env": {"TF_XLA_FLAGS": "--tf_xla_auto_jit=2"}}, ["xla.enabled"]),
        ("affine", {"env": {"CUDA_VISIBLE_DEVICES": "-1"}}, ["env.devices"]),
        ("affine", {"env": {"CUDA_VISIBLE_DEVICES": ""}}, ["env.devices"]),
        ("affine", {"env": {"CUDA_VISIBLE_DEVICES": "1,0"}}, []),
    ],
)
def test_a_cuda_target_fails_on_evidence_and_never_passes_without_a_gpu(model, settings, fails):
    findings = judge(facts_for(model, **settings))
    assert found(findings, "fail") == fails
    assert exit_code(findings, Options()) == (1 if fails else 3)
    waiver = Options(allow_unverified=("platform",))
    assert exit_code(with_waivers(findings, waiver), waiver) == (1 if fails else 0)


def test_the_gpu_flag_before_2_18_is_ignored():
    failure = finding(
        judge(facts_for("affine", "2.14.0-gpu", ["--xla_gpu_compilation_enabled=true"])), "flags.effect"
    )
    assert failure.status == "fail" and "2.18" in failure.fix and failure.change is None


def test_a_session_config_asks_for_clustering_too():
    config = {
        "tensorflow_session_config_file": "graph_options { optimizer_options { global_jit_level: ON_1 } }"
    }
    files = ServerConfig(config)
    assert found(judge(facts_for("affine", flags=()).including(files)), "fail") == ["xla.enabled"]
    assert "xla.unused" not in found(judge(facts_for("affine").including(files)), "warn")


def test_a_flag_that_is_only_the_nearest_is_not_tried():
    failure = finding(judge(facts_for("affine", flags=["--grpc_port=9000"])), "flags.effect")
    assert failure.change is None and failure.fix.startswith("If you meant")


def test_per_model_batching_without_a_file_batches_nothing():
    facts = facts_for("affine", flags=["--enable_batching", "--enable_per_model_batching_parameters"])
    assert batching_of(facts.models[0].model, facts.command_line, {}) is None
    assert "nothing is batched" in finding(judge(facts), "flags.effect").cause


@pytest.mark.parametrize(
    ("logged", "status"),
    [
        (("Created device /job:localhost/replica:0/task:0/device:GPU:0",), "pass"),
        (("Running gRPC ModelServer at 0.0.0.0:8500",), "fail"),
        ((), "unverified"),
    ],
)
def test_with_gpus_the_server_must_show_one(logged, status):
    facts = facts_for("affine").including(
        PlatformChoice(Platform.CUDA, gpus_requested=True),
        LaunchRecord(True, Ports(8500, None), markers=dict(map(find_marker, logged))),
    )
    assert finding(judge(facts), "platform.device").status == status
