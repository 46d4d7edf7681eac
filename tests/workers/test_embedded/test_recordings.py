"""The embedded server must give the status, the answer and the kind of error that a real one gave.

Not replayed: `tensor_content`, which records an upstream bug. The `flag_*` recordings that are not
listed here are held against the parser in test_flags.py. It has no GPU, so the CUDA set does not apply.
"""

import contextlib
import json
import re
import signal

import pytest
import requests

from .harness import Server, metric

XLA = "--xla_cpu_compilation_enabled=true"
COMMON = ["--max_num_load_retries=0", "--monitoring_config_file=/config/monitoring"]
SHARING_A_SERVER = """
    bart_generate_off bart_generate_on dropout dtypes embedding examples image_bytes jax_cpu_off jax_cpu_on
    jax_cuda_on_cpu keras3_export keras3_saved_directly lookup missing_op no_signature not_finite protocol
    py_function reload_config scalar_output xla_flag_without_xla_model xla_jit_off xla_jit_on
    xla_on_demand_off xla_on_demand_on xla_pinned_gpu_default_session
"""
TOO_NEW_FOR_2_15 = ("jax_cpu_on", "jax_cuda_on_cpu")
WITH_THEIR_OWN_SERVER = """
    batching batching_scalar_output env_pjrt_device env_quiet_logs flag_typo model_config xla_autocluster_off
    xla_autocluster_on xla_autocluster_no_cpu_global_jit xla_jit_gpu_flag xla_pinned_gpu_without_gpu
"""
REFUSING_TO_START = """
    batching_bad_sizes batching_file_without_switch model_config_label model_config_typo wrong_tags
"""
SERIES = [
    "core:xla_compilations{}",
    'core:xla_launch_counter{device="CPU"}',
    "serving:batching_session:wrapped_run_count{}",
    'serving:batching_session:queuing_latency_count{thread_pool_name=""}',
    'serving:request_count{model_name="model",status="OK"}',
]
WRAPS_AROUND = '{"signature_name": "uint8", "inputs": [256]}'  # Upstream answers 0; we refuse it.


class Scenario:
    """A recording, with the paths of its container moved to this machine."""

    def __init__(self, recordings, name, folder, tag="2.19.1"):
        text = (recordings / tag / f"{name}.json").read_text()
        self.folder = folder
        self.model = recordings / "models" / json.loads(text)["model"]
        places = {"/models/model": self.model, "/all": recordings / "models", "/config": folder}
        text = re.sub(r"""(?<=["'= ])(/models/model|/all|/config)\b""", lambda x: str(places[x[1]]), text)
        self.recorded = json.loads(text)
        for path, content in self.recorded["config_files"].items():
            (folder / path.rpartition("/")[2]).write_text(content)

    def start(self):
        flags = ["--model_name=model", f"--model_base_path={self.model}", *self.recorded["flags"]]
        return Server(self.folder, *flags, environment=self.recorded["environment"])

    def replay(self, server, baseline=""):
        for call in self.recorded["calls"]:
            if "grpc" in call:
                status, reply = server.rpc(call["grpc"], call["request"])
                assert status == call["status"], (call, reply)
                self.compare(reply, call["response"], status == "OK")
            else:
                self.replay_rest(server, call, baseline)

    def replay_rest(self, server, call, baseline):
        reply = server.rest(*call["rest"].split(), data=call["request"])
        assert reply.status_code == (400 if call["request"] == WRAPS_AROUND else call["status"]), reply.text
        if call["rest"] == "GET /metrics":
            risen = {series: metric(reply.text, series) - metric(baseline, series) for series in SERIES}
            assert risen == {series: metric(call["response"], series) for series in SERIES}
        elif call["rest"] == "GET /":
            assert reply.text == call["response"]
        elif call["request"] != WRAPS_AROUND:
            ours, theirs = json.loads(reply.content.decode(errors="replace")), json.loads(call["response"])
            self.compare(ours.get("error", ours), theirs.get("error", theirs), reply.ok)

    def compare(self, ours, theirs, succeeded):
        if not succeeded:
            assert kind_of_error(ours) == kind_of_error(theirs)
        elif self.model.name == "dropout":
            assert leaves(ours).keys() == leaves(theirs).keys()
        else:
            assert leaves(ours) == {path: close_to(leaf) for path, leaf in leaves(theirs).items()}


def leaves(value, path=()):
    if isinstance(value, dict | list) and value:
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {at: leaf for key, item in items for at, leaf in leaves(item, (*path, key)).items()}
    return {path: value}


def close_to(leaf):
    return pytest.approx(leaf, rel=1e-5, abs=0, nan_ok=True) if isinstance(leaf, float) else leaf


def kind_of_error(text):
    """Its first line, less what varies from run to run: the host, and the layout of quoted data."""
    text = re.sub(r"(?s)JSON Value: \{.*\}", "JSON Value:", text)
    text = re.sub(r"\[\d[\d,]*\] vs\. \[\d[\d,]*\]", "shapes", text)
    ends = (
        r"\n| One of | running on | with these attrs|(?<=SignatureDef):|(?<=Parse error):|(?<=find variable) "
    )
    return re.split(ends, text)[0]


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    (folder / "monitoring").write_text('prometheus_config { enable: true path: "/metrics" }')
    (folder / "models").write_text("model_config_list {}")
    flags = [flag.replace("/config", str(folder)) for flag in [*COMMON, "--model_config_file=/config/models"]]
    with Server(folder, *flags) as without_xla, Server(folder, *flags, XLA) as with_xla:
        yield {False: without_xla.wait_for(), True: with_xla.wait_for()}


@pytest.mark.parametrize(
    ("tag", "name"),
    [("2.19.1", name) for name in SHARING_A_SERVER.split()]
    + [("2.15.1", name) for name in SHARING_A_SERVER.split() if name not in TOO_NEW_FOR_2_15],
)
def test_answers_on_a_model_loaded_by_reload(recordings, shared_server, tmp_path, tag, name):
    scenario = Scenario(recordings, name, tmp_path, tag)
    flags = {flag.replace(str(tmp_path), "/config") for flag in scenario.recorded["flags"]}
    assert flags <= {*COMMON, XLA} and not scenario.recorded["environment"]
    server = shared_server[XLA in flags]
    assert server.reload()[0] == "OK"
    assert server.reload({"name": "model", "base_path": str(scenario.model)})[0] == "OK"
    scenario.replay(server, baseline=server.rest("GET", "/metrics").text)


@pytest.mark.parametrize("name", WITH_THEIR_OWN_SERVER.split())
def test_answers_under_flags_and_environment(recordings, tmp_path, name):
    scenario = Scenario(recordings, name, tmp_path)
    with scenario.start() as server:
        scenario.replay(server.wait_for())
    assert server.stdout.startswith("\n".join(scenario.recorded["stdout"][:2]))
    for line in ("Exporting HTTP/REST API", "Running gRPC", "Wrapping session"):
        assert (line in server.stderr) == (line in "\n".join(scenario.recorded["stderr"]))


@pytest.mark.parametrize("name", REFUSING_TO_START.split())
def test_start_up_errors(recordings, tmp_path, name):
    scenario = Scenario(recordings, name, tmp_path)
    with scenario.start() as server:
        assert server.process.wait(120) == scenario.recorded["exit_code"]
    unordered = [line.replace("gpu serve", "serve gpu") for line in scenario.recorded["stdout"]]
    assert server.stdout.splitlines() == unordered


@pytest.mark.parametrize("name", ["no_version_folder", "env_wrong_model_name", "wrong_tags_default_retries"])
def test_neither_listens_nor_exits(recordings, tmp_path, name):
    scenario = Scenario(recordings, name, tmp_path)
    if other := scenario.recorded["environment"].get("MODEL_NAME"):  # The entrypoint's part.
        scenario.recorded["flags"] = [f"--model_name={other}", f"--model_base_path=/models/{other}"]
    complaint = scenario.recorded["stderr"][-1].partition("] ")[2].replace("gpu serve", "serve gpu")
    with scenario.start() as server:
        server.wait_for(complaint)
        with pytest.raises(requests.ConnectionError):
            server.rest("GET", "/v1/models/model")
        assert server.process.poll() is None


@pytest.mark.parametrize("name", ["env_unknown_tf_xla_flag", "env_unknown_xla_flag"])
def test_an_unknown_xla_flag_aborts(recordings, tmp_path, name):
    scenario = Scenario(recordings, name, tmp_path)
    with scenario.start() as server:
        for call in scenario.recorded["calls"][:1]:
            with contextlib.suppress(requests.ConnectionError):
                server.wait_for().rest(*call["rest"].split(), data=call["request"])
        assert scenario.recorded["exit_code"] == 128 + signal.SIGABRT
        assert server.process.wait(120) in (-signal.SIGABRT, 1)  # newer TensorFlow exits without a core dump
    assert "Unknown flag" in server.stderr
