"""The platform table, the flag table and verified fixes, on a real engine."""

import shlex

import pytest

from tests.support.gpu_images import pose_as
from tests.support.running import XLA, assert_passes, finding, run, the_failure, words
from validator.image.scan import Scan

pytestmark = pytest.mark.engine

CLUSTER = "--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit"


def row(report, flag):
    return next(row for row in report.flags if row.flag == flag)


def test_the_flag_is_proved_with_and_without_it_even_with_the_log_silenced(image):
    report = run("jit", image, flags=[XLA], env={"TF_CPP_MIN_LOG_LEVEL": "3"})
    assert_passes(report, ["performance.recompile"])
    cpu = report.platforms["cpu"]
    assert (cpu.compiler, cpu.basis, cpu.enabled) == ("registered", "live", True)
    assert row(report, XLA).effect == "effective"
    assert "without it: XLA compilation disabled" in row(report, XLA).evidence


def test_a_branch_that_no_probe_takes_still_fails(image):
    report = run("xla_in_untaken_branch", image)
    the_failure(report, "xla.enabled")


def test_a_mistyped_flag_is_the_cause_and_its_fix_is_verified(image):
    env = {"TF_CPP_VMODULE": "a b'c=1", "NOTE": "private"}
    report = run("jit", image, flags=["--xla_cpu_compilation_enable=true"], env=env, verify_fix=True)
    failure = the_failure(report, "flags.effect")
    assert (failure.fix, failure.fix_verified) == (f"Write {XLA}.", True)
    command = shlex.split(failure.fix_command)
    assert command[:2] == ["docker", "run"] and command[-2:] == [image, XLA]
    assert "TF_CPP_VMODULE=a b'c=1" in command and "NOTE" in command and "private" not in failure.fix_command
    assert finding(report, "xla.enabled").blocked_by == "flags.effect"


def test_one_fix_may_uncover_another(image):
    report = run(
        "jit",
        image,
        env={"TF_XLA_FLAGS": "--tf_xla_nope=1"},
        flags=["--enable_batching=yes"],
        verify_fix=True,
    )
    assert report.exit_code == 1
    failure = finding(report, "flags.effect")
    assert failure.fix_verified is True
    assert "--tf_xla_nope" not in failure.fix_command and "--enable_batching=true" in failure.fix_command


def test_bad_xla_flags_abort_at_the_first_request(image):
    report = run("jit", image, flags=[XLA], env={"XLA_FLAGS": "--xla_nope=1"})
    assert "--xla_nope=1" in the_failure(report, "env.xla_flags").fix


def test_auto_clustering_without_the_flag_breaks_an_ordinary_model(image):
    report = run("clusterable", image, env={"TF_XLA_FLAGS": CLUSTER})
    assert the_failure(report, "xla.enabled").basis == "live"


def test_settings_that_do_nothing_warn(image):
    report = run(
        "clusterable", image, flags=[XLA], env={"TF_XLA_FLAGS": "--tf_xla_auto_jit=2", "PJRT_DEVICE": "CUDA"}
    )
    assert_passes(report, ["xla.unused", "env.xla_flags", "env.unread"])


def test_an_op_pinned_to_a_gpu_that_ran_on_the_cpu(image):
    report = run("jit_on_gpu", image, flags=[XLA], fail_fast=True)
    assert (finding(report, "platform.pinned").status, report.exit_code) == ("warn", 0)
    assert report.platforms["cuda"].compiler == "missing"


def test_a_cpu_build_fails_a_cuda_target_for_any_model(image):
    report = run("affine", image, platform="cuda")
    assert the_failure(report, "platform.device").basis == "binary"
    assert (report.platforms["cuda"].compiler, report.platforms["cuda"].basis) == ("missing", "binary")


def test_fail_fast_does_not_load_a_model_that_the_files_convict(image):
    report = run("jit", image, fail_fast=True, verify_fix=True)
    failure = the_failure(report, "xla.enabled")
    assert (failure.basis, failure.fix_verified, report.performance.load_seconds) == ("model", None, None)


def test_canaries_get_a_launch_of_their_own_where_the_server_does_not_poll(image):
    report = run("affine", image, flags=["--file_system_poll_wait_seconds=0"])
    assert_passes(report)
    assert (report.platforms["cpu"].basis, report.platforms["cpu"].enabled) == ("live", False)


def test_without_a_simulation_the_release_fails_bart(image, recordings, monkeypatch):
    pose_as("2.14.0-gpu", monkeypatch)
    report = run(recordings / "models" / "bart_generate", image, flags=[XLA], simulate_gpu=False)
    text = words(the_failure(report, "xla.compiler"))
    for phrase in (
        "XlaDynamicUpdateSlice",
        "no XLA compiler for CUDA",
        "cannot help",
        "2.18",
        "on the CPU",
        "without XLA",
    ):
        assert phrase in text
    assert (report.target.platform, report.platforms["cuda"].compiler) == ("cuda", "missing")
    assert row(report, XLA).effect == "inert"


def test_the_canaries_are_remembered_only_where_they_cannot_change_the_verdict(image, tmp_path, monkeypatch):
    monkeypatch.setenv("VALIDATE_SERVING_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("validator.features.image.steps.scan_server", lambda *_: Scan())
    first, second = (run("affine", image).platforms["cpu"] for _ in range(2))
    assert (second.compiler, second.enabled) == (first.compiler, first.enabled) == ("registered", False)
    other_flags = run("affine", image, flags=["--max_num_load_retries=1"]).platforms["cpu"]
    needs_xla = run("jit", image).platforms["cpu"]
    rows = (first, second, other_flags, needs_xla)
    assert ["earlier run" in " ".join(row.evidence) for row in rows] == [False, True, False, False]
