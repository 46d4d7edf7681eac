"""Whatever goes wrong around a run, it ends with the right verdict and a whole report."""

import json
import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.runtimes.support import eventually
from tests.support.models import model_path
from tests.support.running import assert_passes, cli, finding, found, run, the_failure, words
from tests.support.runtimes import containers, on_engine
from validator import format_report
from validator.core.files import cache_folder
from validator.runtimes.host import owner
from validator.runtimes.host.child import start_child

NO_REST = ["--rest_api_port=0"]


def misbehave(server, mischief, flags=NO_REST, model="affine", **options):
    return run(model, server_binary=server, env={"MISCHIEF": mischief}, flags=flags, **options)


@pytest.mark.parametrize("mischief", ["hang", "never-ready"])
def test_a_server_that_hangs_is_unverified_at_the_deadline(bad_server, mischief):
    report = misbehave(bad_server, mischief, timeout=5, allow_unverified=["server"])
    assert (report.verdict, report.exit_code) == ("unverified", 3)
    assert "within 5 s" in finding(report, "server.finished").summary


def test_a_server_that_dies_is_reported_with_the_request(bad_server):
    text = words(the_failure(misbehave(bad_server, "die"), "server.alive"))
    assert "SIGKILL" in text and "x float32 [1, 3]" in text


def test_garbage_over_grpc(bad_server):
    assert "no usable reply" in the_failure(misbehave(bad_server, "garbage"), "probe.answer").summary


def test_garbage_over_rest(bad_server):
    assert "It works!" in words(the_failure(misbehave(bad_server, "none", flags=()), "probe.rest"))


def test_a_flooded_log_leaves_a_small_report(bad_server):
    outcome = cli(
        "--model",
        model_path("affine"),
        "--server-binary",
        bad_server,
        "--env",
        "MISCHIEF=flood",
        "--no-reference",
        "--json",
        "-",
        "--",
        *NO_REST,
    )
    assert outcome.code == 0 and len(outcome.stdout) < 200_000


def test_a_wrong_answer_shows_the_worst_element_and_offers_no_tolerance(bad_server):
    failure = the_failure(misbehave(bad_server, "none", reference=True), "parity.reference")
    assert "y[0, " in failure.evidence[0] and "tol" not in failure.fix


def test_the_server_is_blamed_for_refusing_what_python_answers(bad_server):
    assert (
        "Python answers" in the_failure(misbehave(bad_server, "refuse", reference=True), "probe.answer").cause
    )


def test_with_no_accepted_request_there_is_a_file_to_edit(bad_server):
    report = misbehave(bad_server, "refuse", ignore=["probe"])
    assert (found(report, "unverified"), report.exit_code) == (["probe.answer"], 3)
    (path,) = map(Path, report.outputs)
    assert str(path) in finding(report, "probe.answer").fix
    assert list(json.loads(path.read_text())["inputs"]) == ["x"]
    assert misbehave(bad_server, "none", inputs=path).exit_code == 0


@pytest.mark.parametrize(("ending", "reason"), [("abort()", "code 134"), ("kill(os.getpid(), 9)", "memory")])
def test_a_reference_that_dies_is_a_skip(bad_server, monkeypatch, ending, reason):
    command = (sys.executable, "-c", f"import os; os.{ending}")
    monkeypatch.setattr("validator.features.reference.process.python_module", lambda _: command)
    report = misbehave(bad_server, "none", reference=True)
    assert_passes(report)
    assert reason in finding(report, "parity.reference").summary


def test_a_model_that_touches_files_does_not_run_on_the_host(bad_server):
    report = misbehave(bad_server, "none", model="reads_file", allow_unverified=["model"])
    assert (found(report, "unverified"), report.exit_code, report.performance.load_seconds) == (
        ["model.files"],
        3,
        None,
    )


def test_a_rest_port_that_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        report = run("affine", flags=[f"--rest_api_port={holder.getsockname()[1]}"])
    assert the_failure(report, "server.ports").subject == "REST"


def test_a_flag_that_the_embedded_server_lacks_is_unverified():
    report = run("affine", flags=["--enable_serialization_as_tensor_content=true"])
    assert (found(report, "unverified"), report.exit_code) == (["flags.effect"], 3)
    assert "No image was checked" in report.target.notes[0]


def test_no_daemon(tmp_path):
    outcome = cli(
        "--model",
        model_path("affine"),
        "--image",
        "x",
        "--runtime",
        "docker",
        "--json",
        "-",
        env={"DOCKER_HOST": f"unix://{tmp_path}/none"},
    )
    assert outcome.code == 3
    assert [check["id"] for check in outcome.report["checks"] if check["status"] == "unverified"] == [
        "image.available"
    ]


@pytest.mark.engine
def test_no_such_image(docker_client):
    report = run("affine", "validate-serving-absent:1", pull="never")
    assert (found(report, "unverified"), report.exit_code) == (["image.available"], 3)


@pytest.mark.engine
def test_a_proxy_and_secrets_in_the_environment(image):
    proxy = dict.fromkeys(("HTTP_PROXY", "http_proxy", "https_proxy", "grpc_proxy"), "http://127.0.0.1:9")
    secret = "hunter2-hunter2"
    outcome = cli(
        "--model",
        model_path("jit"),
        "--image",
        image,
        "--env",
        f"API_TOKEN={secret}",
        "--no-verify-fix",
        "--json",
        "-",
        env=proxy | {"NO_PROXY": "", "no_proxy": ""},
    )
    assert (outcome.failed, outcome.report["platforms"]["cpu"]["basis"]) == (["xla.enabled"], "live")
    assert "API_TOKEN" in outcome.stdout and secret not in outcome.stdout + outcome.stderr


@pytest.mark.parametrize("damage", [b"\xff\xfe\x00", b'0\n{"server []": {"version": "1.0"}}'])
def test_a_damaged_cache_is_a_miss(bad_server, tmp_path, monkeypatch, damage):
    monkeypatch.setenv("VALIDATE_SERVING_CACHE", str(tmp_path / "cache"))
    misbehave(bad_server, "none")
    (entry,) = cache_folder().rglob("*.json")
    entry.write_bytes(damage)
    assert misbehave(bad_server, "none").target.server_version == "2.99.1"
    assert entry.read_bytes() != damage


def test_parallel_runs_share_a_cache(bad_server, tmp_path, monkeypatch):
    monkeypatch.setenv("VALIDATE_SERVING_CACHE", str(tmp_path / "cache"))
    with ThreadPoolExecutor(4) as pool:
        reports = list(pool.map(lambda _: misbehave(bad_server, "none"), range(4)))
    assert [report.exit_code for report in reports] == [0] * 4
    assert [path.suffix for path in cache_folder().rglob("*") if path.is_file()] == [".json"]


def test_a_fix_that_cannot_be_tried_leaves_the_verdict(bad_server):
    report = misbehave(
        bad_server, "none", flags=[*NO_REST, "--model_base_path", "gs://bucket/m"], verify_fix=True
    )
    assert the_failure(report, "flags.effect").fix_verified is None


def test_rows_that_affect_each_other_fail_whether_or_not_requests_meet(bad_server):
    report = misbehave(bad_server, "mix-rows", flags=[*NO_REST, "--enable_batching"])
    assert "two requests as one batch" in words(the_failure(report, "server.batching"))


def test_answers_that_change_only_on_the_server_are_wrong(bad_server):
    report = misbehave(bad_server, "noise", flags=NO_REST, reference=True)
    assert "the server against Python" in words(the_failure(report, "parity.reference"))


def test_secrets_in_a_pasted_log_are_masked():
    log = (
        "E0000 00:00:1 1 a.cc:1] cannot fetch https://h/m?X-Amz-Signature=0badc0de with API_KEY=hunter2222\n"
    )
    outcome = cli("explain", "--json", "-", input=log)
    assert (
        "cannot fetch" in outcome.stdout
        and "0badc0de" not in outcome.stdout
        and "hunter2" not in outcome.stdout
    )


@pytest.mark.engine
def test_an_engine_that_goes_away_is_never_a_pass(image, tmp_path_factory, monkeypatch):
    target, path = on_engine("podman", image), tmp_path_factory.mktemp("p") / "s"
    mark = f"label=validate-serving.owner={owner.mark()}"
    monkeypatch.setenv("VALIDATE_SERVING_CACHE", str(path.parent / "cache"))  # so that the test models run
    local = dict(os.environ)
    monkeypatch.setenv("CONTAINER_HOST", f"unix://{path}")
    with start_child(["podman", "system", "service", "-t0", f"unix://{path}"], local) as service:
        eventually(path.exists)

        def stop_the_engine(step):
            if step == "Running test models":
                service.kill()

        report = run(
            "affine", image, runtime="podman", progress=stop_the_engine, allow_unverified=["image", "server"]
        )
    monkeypatch.delenv("CONTAINER_HOST")
    subprocess.run(["podman", "rm", "--force", "--time=0", *containers(target, mark)], capture_output=True)
    assert (report.verdict, report.exit_code) == ("unverified", 3)
    assert finding(report, "probe.answer").status == "pass" and "Podman" in words(
        finding(report, "image.available")
    )


def test_a_very_long_timeout_is_no_trouble(bad_server):
    assert_passes(misbehave(bad_server, "none", timeout=1e12))


@pytest.mark.engine
def test_the_printed_command_runs_with_hidden_variables_taken_from_the_shell(image, tmp_path):
    env = {"INNOCENT": "hunter2", "TF_CPP_NOTE": "it's two\nlines ##[a]"}
    report = run("jit", image, env=env, fail_fast=True)
    assert "hunter2" not in format_report(report, "json")
    (printed,) = re.findall(r"Run +(docker run .*)", format_report(report))
    shown = printed.replace("docker run", "docker run --entrypoint /bin/sh").partition(f" {image}")[0]
    script = f"""{re.sub(r" -p [^ ]+", "", shown)} {image} -c 'printf %s "$INNOCENT/$TF_CPP_NOTE"'"""
    done = subprocess.run(
        ["bash", "-c", script], env=os.environ | {"INNOCENT": "mine"}, capture_output=True, text=True
    )
    assert done.stdout == f"mine/{env['TF_CPP_NOTE']}"


@pytest.mark.engine
def test_a_container_that_something_else_removes(image):
    def remove(step):
        if step.startswith("Calling"):
            ours = containers(on_engine("docker", image), f"label=validate-serving.owner={owner.mark()}")
            subprocess.run(["docker", "rm", "--force", *ours], check=True, capture_output=True)

    report = run("affine", image, progress=remove)
    assert (found(report, "fail"), found(report, "unverified")) == ([], ["server.finished"])
    assert "removed during the run" in finding(report, "server.finished").summary
