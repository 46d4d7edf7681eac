"""A server that is already running: VALIDATE_SERVING_TEST_BINARY, or else the embedded one."""

import json
import os
import shutil
import socket
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.gateways import TOKEN, grpc_gateway, make_certificates, rest_gateway
from tests.support.models import model_path
from tests.support.running import assert_passes, cli, finding, found, run, the_failure, words
from tests.support.running import write_models_config as config_flag
from tests.workers.test_embedded import harness
from validator import UsageError

BINARY = os.environ.get("VALIDATE_SERVING_TEST_BINARY")
HEADERS = {"Authorization": f"Bearer {TOKEN}"}


@contextmanager
def serving(folder, *flags):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(harness, "COMMAND", [BINARY] if BINARY else harness.COMMAND)
        server = harness.Server(folder, *flags)
    with server:
        yield server.wait_for()


@pytest.fixture(scope="module")
def staging(tmp_path_factory):
    folder = tmp_path_factory.mktemp("staging")
    models = {name: model_path(name) for name in ("affine", "counter", "jit", "sound_rows")}
    certificates, seen = make_certificates(folder), []
    with ExitStack() as stack:
        server = stack.enter_context(serving(folder, config_flag(folder / "models.config", models)))
        https = stack.enter_context(rest_gateway(server.rest_port, certificates, seen))
        grpcs = stack.enter_context(grpc_gateway(server.grpc_port, certificates, seen))
        yield SimpleNamespace(
            http=f"http://127.0.0.1:{server.rest_port}/v1/models",
            grpc=f"grpc://127.0.0.1:{server.grpc_port}",
            https=f"https://localhost:{https}/all/v1/models",
            grpcs=f"grpcs://localhost:{grpcs}",
            secure={"headers": HEADERS, "ca_file": certificates.ca},
            certificates=certificates,
            seen=seen,
        )


def the_gap(report):
    """One clear message, and exit 3."""
    assert (report.exit_code, found(report, "unverified"), found(report, "fail")) == (
        3,
        ["server.reachable"],
        [],
    )
    return words(finding(report, "server.reachable"))


@pytest.mark.parametrize("scheme", ["http", "grpc", "https", "grpcs"])
def test_the_signatures_come_from_the_server(staging, scheme):
    url = f"{getattr(staging, scheme)}/affine"
    report = run(None, url=url, **staging.secure)
    assert_passes(report)
    assert finding(report, "probe.answer", "affine/1/serving_default").status == "pass"
    assert (report.target.url, report.platforms) == (url, {})
    unseen = {check.id for check in report.checks if check.summary.startswith("Not checked")}
    assert unseen >= {"xla.enabled", "flags.effect", "log.errors", "server.alive", "model.format"}


@pytest.mark.parametrize("scheme", ["https", "grpcs"])
def test_a_load_goes_through_a_gateway(staging, scheme):
    url = f"{getattr(staging, scheme)}/affine"
    report = run(None, url=url, concurrency=2, duration=0.3, **staging.secure)
    assert_passes(report)
    (row,) = report.performance.load
    assert row.requests and not row.refused and row.server_cores is None


def test_it_sends_a_few_requests_and_nothing_else(staging):
    staging.seen.clear()
    assert_passes(run("affine", url=f"{staging.grpcs}/affine", **staging.secure))
    assert staging.seen == ["GetModelMetadata", *["Predict"] * 3]


def test_the_model_brings_the_reference(staging, tmp_path):
    report = run("affine", url=f"{staging.http}/affine", reference=True)
    assert finding(report, "parity.reference").status == finding(report, "server.model").status == "pass"
    other = run("jit", url=f"{staging.http}/affine", reference=True)
    assert "other weights" in the_failure(other, "parity.reference").cause


def test_another_model_or_an_older_version(staging, tmp_path):
    assert "input" in words(the_failure(run("lookup", url=f"{staging.grpc}/affine"), "server.model"))
    shutil.copytree(model_path("affine") / "1", tmp_path / "newer/2")
    assert_passes(run(tmp_path / "newer", url=f"{staging.grpc}/affine"), warnings=["server.model"])
    assert_passes(run(tmp_path / "newer", url=f"{staging.grpc}/affine/versions/1"))


def test_a_signature_that_writes_is_called_only_if_it_is_named(staging, tmp_path):
    url, requests = f"{staging.grpcs}/counter", tmp_path / "requests.json"
    requests.write_text('{"instances": [[1, 2, 3]]}')
    staging.seen.clear()
    assert run("counter", url=url, **staging.secure).exit_code == 3
    held = finding(run("counter", url=url, inputs=requests, **staging.secure), "probe.answer")
    assert (held.status, "Predict" in staging.seen) == ("unverified", False)
    assert run("counter", url=url, signatures=["serving_default"], **staging.secure).exit_code == 0
    assert staging.seen.count("Predict") == 1


def test_the_servers_own_error_fails(staging):
    assert (
        "xla_cpu_compilation_enabled" in the_failure(run(None, url=f"{staging.http}/jit"), "xla.enabled").fix
    )


def test_inputs_and_expected_answers(staging, tmp_path):
    requests, expected = tmp_path / "requests.json", tmp_path / "expected.json"
    requests.write_text('{"instances": [[2, 2, 2]]}')
    assert_passes(run(None, url=f"{staging.http}/affine", inputs=requests, write_expected=expected))
    assert (
        finding(run(None, url=f"{staging.grpc}/affine", expect=expected), "parity.expected").status == "pass"
    )
    expected.write_text('{"instances": [[2, 2, 2]], "predictions": [[3, 4, 6.05]]}')
    the_failure(run(None, url=f"{staging.grpc}/affine", expect=expected), "parity.expected")


def test_a_gateway_that_passes_on_predictions_only(staging):
    url = f"{staging.https}/affine".replace("/all/", "/predict/")
    assert "add --model" in the_gap(run(None, url=url, **staging.secure))
    assert_passes(run("affine", url=url, **staging.secure))


@pytest.mark.parametrize("model", [None, "affine"])
@pytest.mark.parametrize(
    ("route", "ending", "check", "message"),
    [
        ("no-rows", "", "probe.outputs", "has shape [0] for"),
        ("more-rows", "", "probe.outputs", "has shape [3, 3] for"),
        ("strings", "", "probe.answer", "a float32 output holds strings"),
        ("nulls", "", "probe.answer", "or nulls"),
        ("any-version", "/versions/7", "server.ready", "Version 1 answers a request for version 7"),
    ],
)
def test_a_gateway_that_changes_the_answer(staging, model, route, ending, check, message):
    url = f"{staging.https}/affine{ending}".replace("/all/", f"/{route}/")
    assert message in words(the_failure(run(model, url=url, **staging.secure), check))


def test_a_model_may_return_more_or_fewer_rows(staging, tmp_path):
    requests, expected = tmp_path / "requests.json", tmp_path / "expected.json"
    body = {"signature_name": "filtered", "inputs": {"x": [[1, 2, 3], [-1, 2, 3]]}}
    requests.write_text(json.dumps(body))
    expected.write_text(json.dumps({**body, "outputs": [[0]]}))
    options = {"url": f"{staging.http}/sound_rows", "signatures": ["filtered"]}
    assert_passes(run("sound_rows", inputs=requests, **options))
    assert_passes(run(None, expect=expected, **options))


def test_a_check_that_cannot_run_does_not_pass_when_selected(staging):
    for selected in ("xla", "env.leak", "model.links"):
        assert run(None, url=f"{staging.grpc}/affine", select=[selected]).exit_code == 3


@pytest.mark.parametrize("model", [None, "affine"])
@pytest.mark.parametrize(
    ("scheme", "old", "new", "message"),
    [
        ("http", "affine", "absent", "no model named absent"),
        ("grpc", "affine", "absent", "no model named absent"),
        ("http", "affine", "affine/versions/7", "no version 7"),
        ("grpc", "affine", "affine/labels/stable", "no label stable"),
        ("https", "/all/", "/other/", "does not answer as TF Serving"),
        ("https", "/all/", "/login/", "redirects"),
        ("https", "/all/", "/down/", "gateway cannot reach it"),
        ("https", "localhost", "127.0.0.1", "is not trusted"),
        ("grpcs", "localhost", "127.0.0.1", "is not trusted"),
        ("grpc", "grpc:", "grpcs:", "write grpc://"),
        ("grpcs", "grpcs:", "grpc:", "scheme"),
        ("https", "https:", "http:", "scheme"),
    ],
)
def test_a_wrong_url(staging, model, scheme, old, new, message):
    url = f"{getattr(staging, scheme)}/affine".replace(old, new)
    assert message in the_gap(run(model, url=url, **staging.secure))


@pytest.mark.parametrize("scheme", ["https", "grpcs"])
def test_an_unknown_authority_and_a_missing_token(staging, scheme):
    url = f"{getattr(staging, scheme)}/affine"
    assert "--ca-file" in the_gap(run(None, url=url, headers=HEADERS))
    assert "no token" in the_gap(run(None, url=url, ca_file=staging.certificates.ca))
    with pytest.raises(UsageError, match="no certificate"):
        run(None, url=url, ca_file=staging.certificates.key)


def test_a_dead_url():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        report = run(None, url=f"grpc://127.0.0.1:{unused.getsockname()[1]}/model")
    assert "Connection refused" in the_gap(report)


def test_a_refused_token_is_never_shown(staging, tmp_path):
    """The gateway quotes it in its reply."""
    config = tmp_path / "settings.toml"
    config.write_text(
        f'url = "{staging.https}/affine"\nca-file = "{staging.certificates.ca}"\n'
        'header = { Authorization = "Bearer ${STAGING}" }\n'
    )
    formats = [
        part for kind in ("json", "junit", "markdown", "html") for part in (f"--{kind}", tmp_path / kind)
    ]
    outcome = cli("--config", config, "--verbose", *formats, env={"STAGING": "wr0ng-t0ken"})
    assert outcome.code == 3 and "refused the header Authorization" in outcome.stdout
    written = [(tmp_path / kind).read_text() for kind in ("json", "junit", "markdown", "html")]
    assert "wr0ng" not in "".join([outcome.stdout, outcome.stderr, *written])


@pytest.mark.skipif(not BINARY, reason="the embedded server has no TLS: set VALIDATE_SERVING_TEST_BINARY")
def test_the_servers_own_tls(staging, tmp_path):
    key, certificate = (
        json.dumps(path.read_text()) for path in (staging.certificates.key, staging.certificates.certificate)
    )
    (tmp_path / "ssl.config").write_text(f"server_key: {key} server_cert: {certificate}")
    flags = [f"--ssl_config_file={tmp_path}/ssl.config", f"--model_base_path={model_path('affine')}"]
    with serving(tmp_path, *flags) as server:
        url = f"grpcs://localhost:{server.grpc_port}/default"
        assert_passes(run("affine", url=url, ca_file=staging.certificates.ca))
        assert "is not trusted" in the_gap(run("affine", url=url))


def test_a_version_that_failed_to_load(tmp_path):
    base = shutil.copytree(model_path("affine"), tmp_path / "base")
    with serving(tmp_path, f"--model_base_path={base}", "--max_num_load_retries=0") as server:
        (tmp_path / "2").mkdir()
        (tmp_path / "2/saved_model.pb").write_text("damaged")
        (tmp_path / "2").rename(base / "2")
        url = f"grpc://127.0.0.1:{server.grpc_port}/default/versions/2"
        harness.eventually(lambda: run(None, url=url).exit_code == 1)
        assert "could not load version 2" in the_failure(run(None, url=url), "server.ready").summary


def test_requests_after_one_that_rest_cannot_carry_are_not_dropped_silently(staging):
    files = [f"{number}.npz" for number in range(3)]
    for name, rows in zip(files, (1, 0, 2), strict=True):
        np.savez(name, x=np.ones((rows, 3), np.float32))
    report = run(None, url=f"{staging.http}/affine", inputs=files)
    assert report.exit_code == 3
    assert "2 of your requests were not sent" in words(finding(report, "probe.answer"))
    assert_passes(run(None, url=f"{staging.http}/affine", inputs=files[::2]))
