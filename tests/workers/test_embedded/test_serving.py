"""What the recordings do not show, on a model of our own."""

import gzip
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from .harness import Server, eventually

MODEL = "/v1/models/m"
X = {"x": {"dtype": "DT_FLOAT", "tensor_shape": {"dim": [{"size": 2}]}, "float_val": [3]}}
AGE = {"example_list": {"examples": [{"features": {"feature": {"age": {"float_list": {"value": [3]}}}}}]}}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    subprocess.run([sys.executable, Path(__file__).with_name("make_models.py"), folder], check=True)
    (folder / "monitoring").write_text('prometheus_config { enable: true path: "/metrics" }')
    (folder / "models").write_text("model_config_list {}")
    return folder


@pytest.fixture(scope="module")
def shared_server(made):
    flags = [f"--model_config_file={made}/models", f"--monitoring_config_file={made}/monitoring"]
    flags += ["--max_num_load_retries=1", "--load_retry_interval_micros=1", "--rest_api_enable_cors_support"]
    with Server(made, *flags) as server:
        yield server.wait_for()


@pytest.fixture
def base(made, tmp_path):
    shutil.copytree(made / "model", tmp_path / "base" / "1")
    return tmp_path / "base"


@pytest.fixture
def empty(shared_server):
    assert shared_server.reload()[0] == "OK"
    return shared_server


@pytest.fixture
def server(empty, base):
    assert empty.reload({"name": "m", "base_path": str(base)})[0] == "OK"
    return empty


def states(server, name):
    listed = server.rest("GET", f"/v1/models/{name}").json()["model_version_status"]
    return {int(each["version"]): (each["state"], each["status"]["error_code"]) for each in listed}


def test_classify_and_regress_over_rest(server):
    body = {"context": {"age": 1.5}, "examples": [{}, {"city": "Oslo", "n": [1, 2]}]}
    classified = server.rest("POST", f"{MODEL}:classify", json={**body, "signature_name": "classify"})
    assert classified.json() == {"results": [[["red", 1.5], ["green", -1.5]]] * 2}
    regressed = server.rest("POST", f"{MODEL}:regress", json={**body, "signature_name": "regress"})
    assert regressed.json() == {"results": [3.0, 3.0]}


def test_classify_and_regress_over_grpc(server):
    def call(api, signature, given=AGE):
        return server.rpc(api, {"model_spec": {"name": "m", "signature_name": signature}, "input": given})

    classes = [{"label": "red", "score": 3.0}, {"label": "green", "score": -3.0}]
    assert call("Classify", "classify")[1]["result"] == {"classifications": [{"classes": classes}]}
    assert call("Regress", "regress")[1]["result"] == {"regressions": [{"value": 6.0}]}
    assert call("Regress", "classify") == ("INVALID_ARGUMENT", "Expected one output Tensor.")
    assert call("Regress", "regress", {}) == ("INVALID_ARGUMENT", "Input is empty.")


def test_predict_fills_short_tensors_and_filters_outputs(server):
    request = {"model_spec": {"name": "m"}, "inputs": X, "output_filter": ["y"]}
    outputs = server.rpc("Predict", request)[1]["outputs"]
    assert {name: tensor["floatVal"] for name, tensor in outputs.items()} == {"y": [6.0, 6.0]}
    assert server.rpc("Predict", {**request, "output_filter": ["z"]})[0] == "INVALID_ARGUMENT"
    assert server.rpc("Predict", {**request, "inputs": {"x": {}}})[0] == "INVALID_ARGUMENT"


def test_http_details(server):
    packed = gzip.compress(b'{"inputs": 1}')
    reply = server.rest("POST", f"{MODEL}:predict", data=iter([packed]), headers={"Content-Encoding": "gzip"})
    assert reply.json() == {"outputs": {"y": 2.0, "same": 1.0}}
    assert reply.headers["Access-Control-Allow-Origin"] == "*"
    assert server.rest("GET", f"{MODEL}:predict").json() == {
        "error": f"Malformed request: GET {MODEL}:predict"
    }


def test_version_policies_and_labels(empty, base):
    for name in ("02", "3", "v4"):
        shutil.copytree(base / "1", base / name)
    model = {"name": "labelled", "base_path": str(base), "model_version_policy": {"all": {}}}
    assert empty.reload({**model, "version_labels": {"old": 2}})[0] == "FAILED_PRECONDITION"
    assert empty.reload(model)[0] == "OK"
    eventually(lambda: states(empty, "labelled") == dict.fromkeys((1, 2, 3), ("AVAILABLE", "OK")))
    assert empty.reload({**model, "version_labels": {"old": 2}})[0] == "OK"
    for choice, version in (({}, "3"), ({"version": 1}, "1"), ({"version_label": "old"}, "2")):
        reply = empty.rpc("Predict", {"model_spec": {"name": "labelled", **choice}, "inputs": X})[1]
        assert reply["modelSpec"]["version"] == version
    assert empty.reload({**model, "model_version_policy": {"specific": {"versions": [1]}}})[0] == "OK"
    eventually(lambda: [states(empty, "labelled")[n][0] for n in (1, 2, 3)] == ["AVAILABLE", "END", "END"])


def test_a_new_version_replaces_the_old_one_unless_it_is_broken(empty, base):
    assert empty.reload({"name": "polled", "base_path": str(base)})[0] == "OK"
    (base / "2").mkdir()
    eventually(lambda: states(empty, "polled") == {1: ("AVAILABLE", "OK"), 2: ("END", "NOT_FOUND")})
    assert "Retrying of Loading servable: {name: polled version: 2} retry: 1" in empty.stderr
    shutil.copytree(base / "1", base / "next").rename(base / "3")
    eventually(lambda: states(empty, "polled")[1] == ("END", "OK"))
    eventually(lambda: states(empty, "polled").get(3) == ("AVAILABLE", "OK"))


@pytest.mark.parametrize(
    ("file", "content", "text"),
    [
        (
            "assets.extra/tf_serving_warmup_requests",
            "bad_warmup",
            "INVALID_ARGUMENT: Signature input alias: x",
        ),
        ("assets.extra/tf_serving_warmup_requests", "monitoring", "DATA_LOSS: corrupted record at 0"),
        ("saved_model.pb", "monitoring", "DATA_LOSS: Can't parse"),
        ("variables/variables.index", "monitoring", "DATA_LOSS"),
    ],
)
def test_a_failed_load_names_its_cause(empty, made, base, file, content, text):
    (base / "1" / file).parent.mkdir(exist_ok=True)
    shutil.copy(made / content, base / "1" / file)
    status, message = empty.reload({"name": base.parent.name, "base_path": str(base)})
    assert status == "UNKNOWN"
    assert message.startswith("1 model(s) did not become available") and text in message


def test_warmup_is_replayed(empty, made, base):
    (base / "1/assets.extra").mkdir()
    shutil.copy(made / "good_warmup", base / "1/assets.extra/tf_serving_warmup_requests")
    assert empty.reload({"name": "warm", "base_path": str(base)})[0] == "OK"
    assert "Number of warmup records read: 2." in empty.stderr
    assert empty.metric('serving:runtime_latency_count{model_name="warm",API="Predict",runtime="TF1"}') == 2


def test_concurrent_requests_are_merged(made, base):
    (base / "batching").write_text("max_batch_size { value: 3 } batch_timeout_micros { value: 100000000 }")
    flags = [f"--model_base_path={base}", "--model_name=m", f"--monitoring_config_file={made}/monitoring"]
    with Server(base, *flags, "--enable_batching", f"--batching_parameters_file={base}/batching") as server:
        server.wait_for()
        with ThreadPoolExecutor(3) as pool:
            sent = pool.map(
                lambda x: server.rest("POST", f"{MODEL}:predict", json={"inputs": [x]}), (1, 2, 3)
            )
            assert [reply.json()["outputs"]["y"] for reply in sent] == [[2], [4], [6]]
        assert server.metric("serving:batching_session:wrapped_run_count{}") == 1


def test_timeout_notice_loopback_and_sigterm(base):
    flags = [f"--model_base_path={base}", "--model_name=m", "--rest_api_timeout_in_ms=50"]
    with Server(base, *flags, "--enable_serialization_as_tensor_content") as server:
        reply = server.wait_for().rest(
            "POST", f"{MODEL}:predict", json={"signature_name": "stuck", "inputs": 1}
        )
        assert reply.status_code == 504
        notice = "Flag --enable_serialization_as_tensor_content is not implemented by this server."
        assert notice in server.stderr.splitlines()
        for port in (server.grpc_port, server.rest_port):  # Taken, had it bound every interface.
            socket.create_server(("127.0.0.2", port)).close()
        server.process.terminate()
        assert server.process.wait(120) == -signal.SIGTERM


def test_a_taken_rest_port_is_not_fatal_and_grpc_can_use_a_socket(base):
    with socket.create_server(("127.0.0.1", 0)) as taken, tempfile.TemporaryDirectory() as short:
        flags = [f"--rest_api_port={taken.getsockname()[1]}", "--port=0", f"--grpc_socket_path={short}/g"]
        with Server(base, f"--model_base_path={base}", *flags) as server:
            server.wait_for("Failed to start HTTP Server at localhost:")
            request = {"model_spec": {"name": "default"}}
            assert server.rpc("GetModelStatus", request, f"unix:{short}/g")[0] == "OK"


def test_a_taken_grpc_port_is_fatal_without_reuseport(shared_server, base):
    flags = [f"--port={shared_server.grpc_port}", "--grpc_channel_arguments=grpc.so_reuseport=0"]
    with Server(base, f"--model_base_path={base}", *flags) as server:
        assert server.process.wait(120) == 255
    assert "Failed to BuildAndStart gRPC server" in server.stdout
