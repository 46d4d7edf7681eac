"""What a real server did on a simulated GPU, judged as a simulation, and as if that GPU had been real."""

from dataclasses import replace
from functools import reduce

import pytest

from tests.support import replay
from tests.support.models import model_path
from tests.support.running import finding, found, words
from validator.calls.canary import Canary, Route
from validator.calls.served import ServedModel
from validator.calls.trial import Exchange
from validator.core.findings import Platform, Subject
from validator.core.gpus import gpu_model
from validator.core.options import Options
from validator.diagnosis.triage import Triage
from validator.features.facts import Facts, Models, PlatformChoice
from validator.features.gpu.platform_table import platform_table
from validator.features.gpu.simulation import Simulation
from validator.image.cuda import CudaFiles
from validator.image.scan import Scan
from validator.launch.simulated_gpu.stand_ins import DEFAULT_GPU
from validator.run.assemble import assemble
from validator.run.judge import judge
from validator.savedmodel.gpu_work import Kernel, gpu_work
from validator.savedmodel.reader import read_model
from validator.serving.gpu_log import GpuLog
from validator.serving.markers import find_marker
from validator.serving.reply import NO_CONNECTION, Reply

SUBJECT = Subject("model", 1, "serving_default")
NO_CUDNN = "Could not load dynamic library 'libcudnn.so.9'; dlerror: libcudnn.so.9: cannot open shared object"
NO_DRIVER = "Could not load dynamic library 'libcuda.so.1'; dlerror: libcuda.so.1: cannot open shared object"
NO_LIBDEVICE = "libdevice not found at ./libdevice.10.bc"

# recording -> the checks that fail when the GPU is simulated
FAILS = {
    "autocluster_off": ["xla.enabled"],
    "autocluster_on": [],
    "big_activation": ["platform.memory"],
    "capability_12_jit": ["platform.tools"],
    "capability_12_plain": [],
    "capability_3": ["platform.capability"],
    "depthwise_nchw": [],
    "hidden": ["env.devices"],
    "jax_cpu": ["xla.module"],
    "jax_cuda": [],
    "jit_cpu_flag": [],
    "jit_dense": [],
    "jit_determinant": ["xla.compiles"],
    "jit_off": ["xla.enabled"],
    "jit_on": [],
    "no_compiler_jit": ["xla.compiler"],
    "no_compiler_on_demand": ["xla.compiler"],
    "no_compiler_plain": [],
    "no_cudnn": ["platform.libraries"],
    "no_libdevice": ["platform.tools"],
    "no_libdevice_plain": ["platform.tools"],
    "no_ptxas": ["platform.tools"],
    "no_ptxas_plain": [],
    "on_demand_on": [],
    "plain": [],
    "artefact_asserts": [],
    "artefact_bart_generate": [],
    "artefact_conv_nchw": [],
    "artefact_loop_until": [],
}
FAILS_IF_REAL = FAILS | {
    "capability_3": ["platform.device"],
    "no_cudnn": ["platform.device"],
    "artefact_conv_nchw": ["server.alive"],
}


def on_a_real_gpu(recordings, name, more_log=()):
    """The image's files seem whole, so that only what the server did can fail it."""
    recorded = replay.load(recordings, name, replay.CUDA)
    facts = replay.facts_of(recordings, name, replay.CUDA)
    scan = Scan(cpu_compiler=True, cuda_compiler=True, cuda_device=True, binary="/server")
    image = replace(facts.image, scan=scan, cuda=CudaFiles("/libcudart.so.12", "/ptxas", "/libdevice"))
    # The recordings were made without the logging that names a library.
    log = [*recorded["stderr"], *([NO_CUDNN] if recorded["image_lacks"] == "cudnn" else []), *more_log]
    triage = Triage()
    for line in log:
        triage.feed(line)
    run = replace(
        facts.launch,
        log=tuple(triage.entries()),
        tail=tuple(log[-40:]),
        markers=dict(filter(None, map(find_marker, log))),
        gpu_log=reduce(GpuLog.with_line, log, GpuLog()),
    )
    return facts.including(PlatformChoice(Platform.CUDA, gpus_requested=True), image, run)


def simulated(recordings, name, named=True, more_log=(), model=None):
    """With `model`, what happened to the recording's model happens to that one."""
    facts = on_a_real_gpu(recordings, name, more_log)
    if model:
        saved = read_model(model_path(model) / "1", frozenset({"serve"}))
        facts = facts.including(Models((ServedModel("model", 1, saved),)))
    run = replace(
        facts.launch, trials=tuple(replace(t, finished=not facts.launch.exit) for t in facts.trials)
    )
    work = {subject: gpu_work(served.model, signature) for subject, served, signature in facts.signatures()}
    gpu = gpu_model("t4") if named else None
    return Facts(
        replace(facts.deployment, gpu_model=gpu),
        facts.image,
        Models(facts.models),
        PlatformChoice(Platform.CUDA),
        Simulation(gpu or DEFAULT_GPU, None, frozenset({"libcuda.so.1"}), run, work),
    )


def with_simulation(facts, **changes):
    return facts.including(replace(facts.get(Simulation), **changes))


def with_reply(facts, reply, finished=True):
    run = facts.get(Simulation).launch
    (trial,) = run.trials
    call = replace(trial.exchanges[0].first, reply=reply)
    trial = replace(trial, exchanges=(Exchange(call),), finished=finished)
    return with_simulation(facts, launch=replace(run, trials=(trial,)))


def with_canary(facts, route, error):
    canary = Canary(route, Platform.CUDA, Reply("INTERNAL", error=error), None, (error,))
    return with_simulation(
        facts, canary_launch=replace(facts.get(Simulation).launch, trials=(), canaries=(canary,))
    )


def test_no_recording_is_left_out(recordings):
    assert replay.load_all(recordings, replay.CUDA).keys() == FAILS.keys()


@pytest.mark.parametrize("name", FAILS)
def test_the_failures_on_a_simulated_gpu(recordings, name):
    findings = judge(simulated(recordings, name))
    assert found(findings, "fail") == FAILS[name]
    if name != "hidden":
        assert finding(findings, "platform.device").status == "unverified"
        for failure in (each for each in findings if each.status == "fail"):
            assert failure.basis == "simulated" and "simulated GPU" in words(failure)


@pytest.mark.parametrize("name", FAILS)
def test_the_failures_on_a_real_gpu(recordings, name):
    assert found(judge(on_a_real_gpu(recordings, name)), "fail") == FAILS_IF_REAL[name]


@pytest.mark.parametrize("name", ["big_activation", "capability_12_jit", "capability_3"])
def test_a_gpu_of_our_choice_fails_nothing(recordings, name):
    assert found(judge(simulated(recordings, name, named=False)), "fail") == []


def test_the_waiver_covers_no_failure(recordings):
    facts = simulated(recordings, "no_cudnn").including(Options(allow_unverified=("platform",)))
    report = assemble(facts, judge(facts))
    assert report.exit_code == 1 and "libcudnn.so.9" in report.failures[0].summary


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("artefact_asserts", "assertion failed"),
        ("artefact_conv_nchw", "the server crashed"),
    ],
)
def test_the_report_says_how_far_it_got(recordings, name, reason):
    facts = simulated(recordings, name)
    report = assemble(facts, judge(facts))
    assert finding(report, "platform.simulation").status == "skip"
    assert reason in report.target.notes[-1] and "simulated GPU" in report.target.notes[-1]


def test_a_hang_is_ours(recordings):
    facts = with_reply(simulated(recordings, "plain"), Reply("DEADLINE_EXCEEDED"), finished=False)
    findings = judge(facts)
    assert found(findings, "fail") == [] and "time limit" in finding(findings, "platform.simulation").summary


@pytest.mark.parametrize(("level", "fails"), [("W", []), ("F", ["platform.tools"])])
def test_a_crash_counts_only_by_the_line_that_aborted_the_server(recordings, level, fails):
    line = f"2025-01-01 00:00:00.000000: {level} xla/gpu_backend_lib.cc:1] {NO_LIBDEVICE}"
    facts = simulated(recordings, "artefact_conv_nchw", more_log=[line])
    assert found(judge(with_reply(facts, Reply(NO_CONNECTION), finished=False)), "fail") == fails


@pytest.mark.parametrize(
    ("model", "fails"), [("sized_by_its_shape", ["platform.memory"]), ("exp_in_a_branch", [])]
)
def test_memory_counts_only_where_no_value_decides_it(recordings, model, fails):
    assert found(judge(simulated(recordings, "big_activation", model=model)), "fail") == fails


@pytest.mark.parametrize(
    ("model", "recording", "fails"),
    [
        ("exp_after_assertion", "artefact_asserts", True),
        ("exp_after_assertion", "plain", False),  # its own request got past the Exp
        ("exp_in_a_branch", "plain", True),
        ("constant_exp_after_assertion", "artefact_asserts", False),
        ("cpu_exp_after_assertion", "artefact_asserts", False),
    ],
)
def test_a_failed_kernel_counts_only_if_the_model_would_meet_it(recordings, model, recording, fails):
    error = "JIT compilation failed."
    kernels = {Kernel("Exp", "float32"): Reply("UNKNOWN", error=error)}
    facts = simulated(recordings, recording, more_log=[NO_LIBDEVICE], model=model)
    tools = finding(judge(with_simulation(facts, kernels=kernels)), "platform.tools")
    assert tools.status == ("fail" if fails else "warn") and "libdevice" in tools.summary


@pytest.mark.parametrize(
    ("model", "route", "error", "status"),
    [
        ("jit_maths", Route.MUST_COMPILE, NO_LIBDEVICE, "fail"),
        ("jit_arithmetic", Route.MUST_COMPILE, NO_LIBDEVICE, "warn"),
        ("jit_arithmetic", Route.MUST_COMPILE, "No PTX compilation provider is available", "fail"),
        ("on_demand", Route.MUST_COMPILE, "No PTX compilation provider is available", "warn"),
        ("on_demand", Route.ON_DEMAND, "No PTX compilation provider is available", "fail"),
        ("affine", Route.MUST_COMPILE, NO_LIBDEVICE, "warn"),
    ],
)
def test_a_failed_canary_counts_only_on_a_route_of_the_model(recordings, model, route, error, status):
    facts = with_reply(simulated(recordings, "jit_on", model=model), Reply("INVALID_ARGUMENT", error="odd"))
    assert finding(judge(with_canary(facts, route, error)), "platform.tools").status == status


def test_a_canary_shows_the_missing_compiler_behind_an_artefact(recordings):
    error = "Could not find compiler for platform CUDA: NOT_FOUND"
    facts = with_canary(simulated(recordings, "artefact_bart_generate"), Route.ON_DEMAND, error)
    row = platform_table(facts)[Platform.CUDA]
    assert (row.compiler, row.basis) == ("missing", "simulated")
    assert error in words(finding(judge(facts), "xla.compiler"))


def test_a_cudnn_that_is_too_old_counts_and_one_that_does_not_start_is_ours(recordings):
    refusal = Reply("INTERNAL", error="No DNN in stream executor.")
    too_old = "Loaded runtime CuDNN library: 9.1.0 but source was compiled with: 9.3.0.  CuDNN library needs"
    for log, fails in (([too_old], ["platform.tools"]), ([], [])):
        assert (
            found(judge(with_reply(simulated(recordings, "plain", more_log=log), refusal)), "fail") == fails
        )


def test_stand_ins_that_the_server_never_saw_prove_nothing(recordings):
    findings = judge(simulated(recordings, "no_cudnn", more_log=[NO_DRIVER]))
    assert found(findings, "fail") == []
    assert "No GPU was simulated" in words(finding(findings, "platform.device"))


def test_a_runner_without_cuda_does_not_fail_a_server_on_the_host(recordings):
    facts = simulated(recordings, "no_cudnn")
    facts = facts.including(replace(facts.runtime, on_host=True))
    assert found(judge(facts), "fail") == []
    with_cuda = with_simulation(facts, stood_in=frozenset({"libcuda.so.1", "libcudart.so.12"}))
    assert found(judge(with_cuda), "fail") == ["platform.libraries"]


def test_without_a_simulation_the_report_says_why_and_the_files_decide(recordings):
    facts = simulated(recordings, "jit_on")
    image = replace(facts.image, cuda=replace(facts.image.cuda, ptxas=None))
    facts = facts.including(image, Simulation(DEFAULT_GPU, "The stand-ins were not built."))
    report = assemble(facts, judge(facts))
    assert [(each.id, each.basis) for each in report.failures] == [("platform.tools", "binary")]
    assert "were not built" in report.target.notes[-1] and report.target.simulated_gpu is None
    before = Facts(facts.deployment, facts.image, facts.target, Models(facts.models))
    assert found(judge(before), "fail") == []  # the simulation is yet to decide


def test_auto_clustering_with_xla_off_only_warns_if_the_gpu_answered(recordings):
    for facts in (on_a_real_gpu(recordings, "plain"), simulated(recordings, "plain")):
        command = replace(facts.image.command, env={"TF_XLA_FLAGS": "--tf_xla_auto_jit=2"})
        facts = facts.including(replace(facts.image, command=command))
        assert finding(judge(facts), "xla.enabled").status == "warn"


def test_a_fall_back_to_the_cpu_names_the_library(recordings):
    failure = finding(judge(on_a_real_gpu(recordings, "no_cudnn")), "platform.device")
    assert "libcudnn.so.9" in failure.cause and "cuFFT factory" not in words(failure)


@pytest.mark.parametrize(("platform", "status"), [("auto", "warn"), ("cpu", "unverified")])
def test_a_cpu_target_that_ran_on_a_gpu_says_so(recordings, platform, status):
    facts = on_a_real_gpu(recordings, "plain")
    deployment = replace(facts.deployment, platform=platform)
    facts = facts.including(deployment, PlatformChoice(Platform.CPU, "a reason"))
    assert finding(judge(facts), "platform.device").status == status
