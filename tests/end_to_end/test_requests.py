"""The user's inputs, the server's configuration, and the files that a run leaves."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support.models import model_path
from tests.support.running import (
    assert_passes,
    cli,
    copy_of,
    finding,
    run,
    the_failure,
    words,
    write_models_config,
)
from validator import UsageError

pytestmark = pytest.mark.engine


def batching(tmp_path, text):
    (tmp_path / "batching.config").write_text(text)
    return ["--enable_batching", "--batching_parameters_file=batching.config"]


def test_a_request_of_the_users_that_the_model_refuses_fails(image, tmp_path):
    (tmp_path / "ids.jsonl").write_text('{"instances": [[0, 1]]}\n{"instances": [[0, 9999]]}\n')
    failure = the_failure(run("embedding", image, inputs=tmp_path / "ids.jsonl"), "probe.answer")
    assert "line 2" in words(failure) and "9999" in words(failure)


def test_inputs_with_defaults_may_be_left_out_except_from_a_rest_body(image, tmp_path):
    np.savez(tmp_path / "in.npz", np.ones((1, 2)))
    assert_passes(run("defaults", image, inputs=tmp_path / "in.npz"))
    (tmp_path / "body.json").write_text('{"inputs": {"x": [[1, 2]]}}')
    with pytest.raises(UsageError, match="lacks") as refusal:
        run("defaults", image, inputs=tmp_path / "body.json")
    assert "The REST API does not use default values" in refusal.value.fix


def test_url_safe_base64_is_named_before_any_launch(image, tmp_path):
    (tmp_path / "body.json").write_text('{"instances": [{"b64": "-_-_"}]}')
    with pytest.raises(UsageError, match=r"base64|b64"):
        run("image_bytes", image, inputs=tmp_path / "body.json")


def test_a_scalar_output_fails_under_batching(image):
    the_failure(run("scalar_output", image, flags=["--enable_batching"]), "server.batching")


def test_a_sound_model_passes_under_batching(image, tmp_path):
    report = run(
        "affine",
        image,
        flags=batching(tmp_path, "max_batch_size { value: 4 } batch_timeout_micros { value: 20000 }"),
    )
    assert_passes(report)
    assert "merged" in words(finding(report, "server.batching"))
    assert {row.effect for row in report.flags if row.source == "user"} == {"effective"}


def test_mixed_lengths_fail_without_padding(image, tmp_path):
    report = run("variable_length", image, flags=batching(tmp_path, "batch_timeout_micros { value: 50000 }"))
    failure = the_failure(report, "server.batching")
    assert failure.basis == "live" and "pad_variable_length_inputs" in failure.fix


def test_padding_that_changes_the_answer_fails(image, tmp_path):
    flags = batching(tmp_path, "batch_timeout_micros { value: 50000 } pad_variable_length_inputs: true")
    assert "padding" in the_failure(run("variable_length", image, flags=flags), "server.batching").cause


def test_every_version_and_label_is_probed_once_the_labels_are_allowed(image, tmp_path):
    base = copy_of("affine", tmp_path / "store" / "a")
    shutil.copytree(base / "1", base / "2")
    policy = 'model_version_policy { all {} } version_labels { key: "stable" value: 1 }'
    flags = [write_models_config(tmp_path / "models.config", {"a": "/models/a"}, policy)]
    failure = the_failure(run(tmp_path / "store", image, flags=flags), "flags.config")
    report = run(tmp_path / "store", image, flags=[*flags, *failure.change.add_flags])
    assert_passes(report)
    assert "and by label stable" in finding(report, "probe.answer", "a/1/serving_default").evidence
    assert finding(report, "probe.answer", "a/2/serving_default").status == "pass"


def test_the_model_that_was_given_is_the_one_that_is_validated(image, tmp_path):
    mounts = [f"{model_path('affine')}:/models/a"]
    one = write_models_config(tmp_path / "one.config", {"a": "/models/a"})
    the_failure(run("not_finite", image, mounts=mounts, flags=[one]), "probe.finite")
    two = write_models_config(tmp_path / "two.config", {"a": "/models/a", "b": "/models/a"})
    with pytest.raises(UsageError, match="none of the models"):
        run("not_finite", image, mounts=mounts, flags=[two])


def test_waivers_leave_no_signature_unasked_and_every_model_is_compared(image, tmp_path):
    models = {"z": model_path("affine"), "y": model_path("py_function"), "x": model_path("lookup")}
    flags = [write_models_config(tmp_path / "models.config", models)]
    report = run(None, image, flags=flags, fail_fast=True, ignore=["model.python"], reference=True)
    compared = [
        check.subject[0]
        for check in report.checks
        if (check.id, check.status) == ("parity.reference", "pass")
    ]
    assert (report.exit_code, compared) == (0, ["z", "x"])


def test_a_batching_file_beside_the_versions_is_read(image, tmp_path):
    base = copy_of("embedding", tmp_path / "m")
    (base / "batching").write_text("pad_variable_length_inputs: true")
    (tmp_path / "metrics").write_text("prometheus_config { enable: true }")
    flags = [
        "--enable_batching",
        "--batching_parameters_file=/models/model/batching",
        "--monitoring_config_file=/models/model/metrics",
    ]
    report = run(base, image, flags=flags, mounts=[f"{tmp_path / 'metrics'}:/models/model/metrics"])
    assert report.exit_code == 0, report.failures
    assert {row.effect for row in report.flags if "monitoring" in row.flag} == {"effective"}


def test_a_typo_in_the_config_file(image, tmp_path):
    (tmp_path / "models.config").write_text(
        'model_config_list { config { name: "a" basepath: "/models/a" } }'
    )
    the_failure(run("affine", image, flags=["--model_config_file=models.config"]), "flags.config")


@pytest.mark.parametrize("text", ["\n", "model_config_list {\n# config { base_path: '/m' }\n}"])
def test_a_config_file_that_lists_no_model(image, tmp_path, text):
    (tmp_path / "models.config").write_text(text)
    failure = the_failure(run("affine", image, flags=["--model_config_file=models.config"]), "flags.config")
    assert "lists no model" in failure.summary


@pytest.mark.parametrize(
    ("make", "flag", "said"),
    [
        (Path.touch, "--batching_parameters_file", "is empty"),
        (Path.mkdir, "--model_config_file", "is a folder"),
    ],
)
def test_an_empty_file_or_a_folder_in_place_of_a_config_file(image, tmp_path, make, flag, said):
    make(tmp_path / "c")
    report = run("affine", image, mounts=[f"{tmp_path / 'c'}:/c"], flags=["--enable_batching", f"{flag}=/c"])
    assert said in the_failure(report, "flags.config").summary


def test_a_config_file_that_appears_only_at_the_start_is_read_from_the_container(derive):
    start = (
        "#!/bin/sh\n"
        """echo 'model_config_list { config { name: "a" base_path: "/a" model_platform: "tensorflow" } }'"""
        ' >/tmp/c\nexec tensorflow_model_server --model_config_file=/tmp/c "$@"'
    )
    image = derive("COPY start /", 'ENTRYPOINT ["/start"]', files={"start": start})
    report = run(None, image, mounts=[f"{model_path('affine')}:/a"])
    assert (report.exit_code, finding(report, "flags.config").status) == (0, "pass")
    assert finding(report, "probe.answer", "a/1/serving_default").status == "pass"


def test_the_latency_gate_and_the_rest_timeout(image):
    report = run("big_output", image, max_latency=0.001, flags=["--rest_api_timeout_in_ms=1"])
    assert "p95" in the_failure(report, "performance.latency").summary
    assert finding(report, "performance.timeout").status == "warn"
    assert report.performance.latencies[0].samples >= 3 and report.performance.peak_memory_bytes > 10 << 20


def test_the_users_slow_request_fails_both(image, tmp_path):
    (tmp_path / "steps.jsonl").write_text('{"inputs": 1}\n{"inputs": 20000}\n')
    options = {"inputs": tmp_path / "steps.jsonl", "flags": ["--rest_api_timeout_in_ms=5"]}
    report = run("slow_by_value", image, max_latency=5, **options)
    slowest, timeout = finding(report, "performance.latency"), finding(report, "performance.timeout")
    assert (slowest.status, timeout.status) == ("fail", "fail")
    assert "line 2" in slowest.summary and "fewer rows" in timeout.fix


def test_a_warmup_file_is_written_proved_and_then_used(image, tmp_path):
    base = copy_of("examples", tmp_path / "m")
    before = sorted(base.rglob("*"))
    report = run(base, image, write_warmup=tmp_path / "out")
    assert finding(report, "performance.warmup").status == "pass"
    assert report.outputs == (str(tmp_path / "out" / "tf_serving_warmup_requests"),)
    assert sorted(base.rglob("*")) == before
    shutil.copytree(tmp_path / "out", base / "1" / "assets.extra")
    assert "warmup" in words(finding(run(base, image), "probe.answer"))


def test_the_curl_requests_of_inspect_work(image, docker_client):
    names = ["examples", "image_bytes", "lookup", "keras3_export"]
    config = (
        "model_config_list {"
        + " ".join(
            f'config {{ name: "{n}" base_path: "/m/{n}" model_platform: "tensorflow" }}' for n in names
        )
        + "}"
    )
    container = docker_client.containers.run(
        image,
        [
            "-c",
            'echo "$0" >/tmp/c && exec tensorflow_model_server --rest_api_port=8501 '
            "--model_config_file=/tmp/c",
            config,
        ],
        entrypoint="sh",
        volumes=[f"{model_path(name)}:/m/{name}:ro" for name in names],
        ports={8501: ("127.0.0.1", None)},
        detach=True,
    )
    try:
        next(line for line in container.logs(stream=True) if b"Exporting HTTP/REST API" in line)
        container.reload()
        port = container.ports["8501/tcp"][0]["HostPort"]
        for name in names:
            command = cli("inspect", "--model", model_path(name), "--json", "-").report["signatures"][0][
                "curl"
            ]
            command = command.replace("localhost:8501/v1/models/model", f"127.0.0.1:{port}/v1/models/{name}")
            assert "outputs" in json.loads(subprocess.run(command, shell=True, capture_output=True).stdout), (
                command
            )
    finally:
        container.remove(force=True)
