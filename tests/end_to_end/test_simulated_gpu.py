"""A CUDA image on a runner with no GPU, validated as CI would: with `--allow-unverified platform`."""

import re
from pathlib import Path

import pytest

from tests.support.models import model_path
from tests.support.running import XLA, cli, finding, found, run, the_failure, words
from validator import format_report, validate
from validator.features.gpu import simulate as simulation
from validator.launch.simulated_gpu import stand_ins

pytestmark = [pytest.mark.engine, pytest.mark.usefixtures("built_stand_ins")]

README = Path(__file__).parents[2] / "README.md"


def in_ci(model, image, **options):
    return run(model, image, allow_unverified=["platform"], **options)


def simulated_failure(report, check):
    failure = the_failure(report, check)
    assert failure.basis == "simulated" and finding(report, "platform.device").status == "unverified"
    return failure


def assert_only_the_real_gpu_is_open(report):
    assert (found(report, "fail"), found(report, "unverified")) == ([], ["platform.device"])
    assert (report.verdict, report.exit_code) == ("unverified", 0) and report.target.simulated_gpu


def test_bart_with_no_cuda_compiler_fails_as_the_readme_shows(cuda_image_without, recordings):
    report = in_ci(recordings / "models" / "bart_generate", cuda_image_without("compiler"), flags=[XLA])
    failure = simulated_failure(report, "xla.compiler")
    assert any("Could not find compiler for platform CUDA: NOT_FOUND" in line for line in failure.evidence)
    assert finding(report, "probe.answer").status == "pass"  # on the CPU
    printed = " ".join(format_report(report).split())
    shown = re.search(r"```console\n.*?\n(.*?)```", README.read_text(), re.DOTALL)[1]
    for passage in shown.split("...\n"):
        assert " ".join(passage.split()) in printed
    for name in ("json", "junit", "markdown", "html"):
        assert "on the simulated GPU" in format_report(report, name)


def test_no_cudnn(cuda_image_without):
    failure = simulated_failure(in_ci("affine", cuda_image_without("cudnn")), "platform.libraries")
    assert failure.summary.endswith("without libcudnn.so.9")


def test_no_libdevice(cuda_image_without):
    failure = simulated_failure(in_ci("clusterable", cuda_image_without("libdevice")), "platform.tools")
    assert "libdevice" in failure.summary and "JIT compilation failed" in words(failure)


def test_a_kernel_behind_an_artefact_fails_and_a_toolkit_elsewhere_mends_it(cuda_image, derive):
    image = derive("RUN mkdir /usr/lib/cuda && mv /usr/local/cuda/nvvm /usr/lib/cuda", base=cuda_image)
    failure = simulated_failure(in_ci("exp_after_assertion", image, verify_fix=True), "platform.tools")
    assert "a test model for Exp on float32" in words(failure)
    assert failure.fix_verified and "--xla_gpu_cuda_data_dir=/usr/lib/cuda" in failure.fix_command


def test_a_model_that_fails_before_the_launch_says_nothing_wrong_of_the_tools(cuda_image):
    report = in_ci("affine", cuda_image, flags=["--saved_model_tags=absent"])
    assert report.exit_code == 1 and finding(report, "platform.tools").status == "pass"


def test_no_ptxas(cuda_image_without):
    failure = simulated_failure(in_ci("jit", cuda_image_without("ptxas"), flags=[XLA]), "platform.tools")
    assert "ptxas" in failure.summary


def test_a_gpu_that_is_newer_than_ptxas(cuda_image):
    report = in_ci("jit", cuda_image, flags=[XLA], gpu_model="12.0:32g")
    assert "too old" in simulated_failure(report, "platform.tools").summary


def test_an_activation_that_does_not_fit(cuda_image):
    simulated_failure(in_ci("big_activation", cuda_image, gpu_model="7.5:2g"), "platform.memory")


def test_an_activation_that_fits(cuda_image):
    report = in_ci("big_activation", cuda_image, gpu_model="t4")
    assert_only_the_real_gpu_is_open(report)
    assert 2 << 30 < report.performance.simulated_gpu_memory_bytes < 3 << 30


def test_a_whole_image_compiles_within_the_memory_limit(cuda_image):
    report = in_ci("jit", cuda_image, flags=[XLA], memory="1g", gpu_model="h100")
    assert_only_the_real_gpu_is_open(report)
    row = report.platforms["cuda"]
    assert (row.compiler, row.basis, row.enabled) == ("registered", "simulated", True)
    for check in ("platform.tools", "platform.simulation"):
        assert (finding(report, check).status, finding(report, check).basis) == ("pass", "simulated")


@pytest.mark.parametrize(("model", "missing"), [("affine", "compiler"), ("clusterable", "ptxas")])
def test_what_the_model_does_not_need_may_be_missing(cuda_image_without, model, missing):
    report = in_ci(model, cuda_image_without(missing))
    assert_only_the_real_gpu_is_open(report)
    assert finding(report, "platform.simulation").status == "pass"


def test_made_up_values_raise_no_alarm_and_no_waiver_means_exit_3(cuda_image):
    report = run("steered_by_values", cuda_image, gpu_model="7.5:2g")
    assert (report.exit_code, found(report, "fail")) == (3, [])
    assert {each.status for each in report.checks if each.basis == "simulated"} == {"pass"}
    progress = {
        each.scope.signature: each.summary for each in report.checks if each.id == "platform.simulation"
    }
    assert "assertion failed" in progress["serving_default"]
    assert "memory ran out" in progress["sized_by_a_value"]


def test_a_model_that_runs_only_on_a_gpu_gets_as_far_as_it_can(cuda_image):
    report = in_ci("depthwise_channels_first", cuda_image, env={"TF_ENABLE_ONEDNN_OPTS": "0"})
    assert (report.exit_code, found(report, "fail")) == (3, [])  # no real answer is never exit 0
    assert finding(report, "platform.simulation").status == "pass"


@pytest.mark.parametrize("mishap", ["remove", "pause"])
def test_no_waiver_covers_a_simulation_that_was_cut_short(
    cuda_image_without, docker_client, monkeypatch, mishap
):
    after_start = simulation._after_start

    def disturbed(started):
        record = after_start(started)
        container = docker_client.containers.get(started.server.instance._id)
        container.remove(force=True) if mishap == "remove" else container.pause()
        return record

    monkeypatch.setattr(simulation, "_after_start", disturbed)
    monkeypatch.setattr("validator.features.gpu.steps._MOST_SECONDS", 5 if mishap == "pause" else 300)
    report = in_ci("jit", cuda_image_without("compiler"), flags=[XLA])
    assert report.exit_code == 3 and "cut short" in finding(report, "server.finished").summary


def test_inspect(cuda_image_without):
    report = cli("inspect", "--image", cuda_image_without("compiler"), "--json", "-").report
    assert (report["platforms"]["cuda"]["compiler"], report["platforms"]["cuda"]["basis"]) == (
        "missing",
        "simulated",
    )


def test_stand_ins_of_the_users_own_count_as_a_gpu(cuda_image, tmp_path):
    """Its answers are judged, and `--platform cpu` hides it."""
    stand_ins.lay_out(tmp_path / "gpu", stand_ins.SONAMES)
    env = stand_ins.environment("/gpu", stand_ins.DEFAULT_GPU, {})
    settings = {"mounts": [f"{tmp_path / 'gpu'}:/gpu"], "env": env}
    report = in_ci("affine", cuda_image, reference=True, **settings)
    assert (report.exit_code, report.target.simulated_gpu) == (1, None)
    assert "parity.reference" in found(report, "fail")
    assert run("affine", cuda_image, platform="cpu", **settings).exit_code == 0


def test_the_models_of_one_job_share_the_canaries(cuda_image_without, monkeypatch):
    launches, start_alone = [], simulation.start_alone
    monkeypatch.setattr(
        simulation, "start_alone", lambda *given: launches.append(given) or start_alone(*given)
    )
    models = [model_path("affine"), model_path("jit")]
    options = {"flags": [XLA], "allow_unverified": ["platform"], "reference": False, "verify_fix": False}
    plain, compiled = validate(models, cuda_image_without("compiler"), **options).runs
    assert_only_the_real_gpu_is_open(plain)
    simulated_failure(compiled, "xla.compiler")
    assert (plain.platforms["cuda"].compiler, plain.platforms["cuda"].basis) == ("missing", "simulated")
    assert len(launches) == 1
