"""Proving flags on a running server. The embedded server has no thread pools like the real one's."""

import os

import pytest

from tests.support.running import copy_of, finding, run, the_failure
from validator.features.flags import comparison, experiments, turns, undoing
from validator.serving.flag_table import Kind, rows_of
from validator.serving.usage import parse_flags

CORES = len(os.sched_getaffinity(0))
ON_ANY_SERVER = ["--rest_api_timeout_in_ms=700", "--max_num_load_retries=2", "--rest_api_enable_cors_support"]
MEASURED = [
    f"--tensorflow_intra_op_parallelism={CORES + 9}",
    f"--tensorflow_inter_op_parallelism={CORES + 11}",
    f"--rest_api_num_threads={4 * CORES + 9}",
    "--num_load_threads=5",
    "--num_unload_threads=3",
    f"--grpc_max_threads={4 * CORES + 24}",
    "--file_system_poll_wait_seconds=2",
    "--rest_api_timeout_in_ms=700",
    "--max_num_load_retries=2",
    "--load_retry_interval_micros=500000",
    "--enable_signature_method_name_check",
]


@pytest.fixture
def real_image(image):
    if image.startswith("validate-serving-test"):
        pytest.skip("VALIDATE_SERVING_TEST_IMAGE is not a real TF Serving")
    return image


def effects(report):
    return {row.flag: str(row.effect) for row in report.flags if row.source == "user"}


def test_a_test_model_proves_flags(image):
    report = run("affine", image, flags=ON_ANY_SERVER)
    assert effects(report) == dict.fromkeys(ON_ANY_SERVER, "effective")


def test_a_real_server_proves_each_flag(real_image):
    report = run("affine", real_image, flags=MEASURED)
    assert effects(report) == dict.fromkeys(MEASURED, "effective")


def test_no_flag_is_proved_that_does_not_reach_the_server(real_image, monkeypatch):
    measured = [row for row in rows_of(Kind.FLAG) if row.experiment]
    monkeypatch.setattr(experiments, "without", lambda facts, _: undoing.without(facts, measured))
    assert effects(run("affine", real_image, flags=MEASURED)) == dict.fromkeys(MEASURED, "accepted")


def test_each_flag_of_the_servers_help_has_a_row(image, docker_client):
    script = "tensorflow_model_server --help || true"
    usage = docker_client.containers.run(image, ["-c", script], entrypoint="sh", remove=True, stderr=True)
    listed = parse_flags(usage.decode())
    assert listed and listed.keys() <= {row.name for row in rows_of(Kind.FLAG)}


def test_a_server_that_would_wait_for_ever_fails_with_a_fix_that_works(image):
    report = run("affine", image, flags=["--file_system_poll_wait_seconds=-1"], verify_fix=True)
    assert the_failure(report, "flags.effect").fix_verified


def test_a_monitoring_file_that_is_not_there(real_image):
    report = run("affine", real_image, flags=["--monitoring_config_file=absent.config"], verify_fix=True)
    failure = the_failure(report, "flags.effect")
    assert failure.fix_verified and "absent.config" in failure.cause


def test_a_long_wait_for_batches_warns_and_is_worse_than_no_batching(image, tmp_path, monkeypatch):
    for module in (turns, comparison):
        monkeypatch.setattr(module, "TURNS", 2)
    base = copy_of("affine", tmp_path / "m")
    (base / "1" / "assets").mkdir(exist_ok=True)
    (base / "1" / "assets" / "tf_serving_warmup_requests").touch()
    (tmp_path / "b").write_text("max_batch_size { value: 512 } batch_timeout_micros { value: 400000 }")
    flags = ["--enable_batching", f"--batching_parameters_file={tmp_path / 'b'}"]
    report = run(base, image, flags=flags, compare_flags=True, concurrency=2, duration=1)
    assert "batch_timeout_micros" in finding(report, "flags.effect").summary
    assert "assets/tf_serving_warmup_requests" in finding(report, "model.warmup").summary
    assert finding(report, "flags.compare").status == "warn"
    ((setting, result, changed),) = ((c.setting, c.result, c.changed_answer) for c in report.flag_comparisons)
    assert (setting, result, changed) == ("batching", "worse", None)
