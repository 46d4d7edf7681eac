"""Record what a TF Serving image does on a local Docker daemon, in one JSON file for each scenario.

Usage: python -m tests.recordings.record IMAGE FOLDER [SCENARIO...]
"""

import json
import re
import sys
import tempfile
import time
from pathlib import Path

import docker
import grpc
import requests
from google.protobuf.json_format import MessageToDict
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from tests.recordings.scenarios import CONFIG_FILES, SCENARIOS, RestCall

MODELS = Path(__file__).resolve().with_name("models")
FLAG_DESCRIPTION = re.compile(r"^(\t--[^\t]*\t\w+)\t.*", re.MULTILINE)
TIMEOUT = 60


def call_rest(call, address):
    entry = {"rest": f"{call.method} {call.path}", "request": call.body}
    try:
        reply = requests.request(call.method, f"http://{address}{call.path}", data=call.body, timeout=TIMEOUT)
    except requests.ConnectionError:
        return entry | {"status": None}
    text = reply.text
    if call.path == "/metrics" and reply.ok:  # most of the page is comments and histogram buckets
        text = "\n".join(line for line in text.splitlines() if "_bucket{" not in line and line[:1] != "#")
    return entry | {"status": reply.status_code, "response": text}


def call_grpc(call, channel):
    entry = {"grpc": call.method, "request": MessageToDict(call.request)}
    methods = vars(PredictionServiceStub(channel)) | vars(ModelServiceStub(channel))
    try:
        reply = methods[call.method](call.request, timeout=TIMEOUT)
    except grpc.RpcError as error:
        return entry | {"status": error.code().name, "response": error.details()}
    return entry | {"status": "OK", "response": MessageToDict(reply)}


def call_each(calls, container):
    addresses = {port: f"127.0.0.1:{bound[0]['HostPort']}" for port, bound in container.ports.items()}
    with grpc.insecure_channel(addresses["8500/tcp"]) as channel:
        return [
            call_rest(call, addresses["8501/tcp"]) if isinstance(call, RestCall) else call_grpc(call, channel)
            for call in calls
        ]


def is_running(container):
    container.reload()
    return container.status == "running"


def logs_ready_line(container):
    deadline = time.monotonic() + 10
    while is_running(container) and time.monotonic() < deadline:
        if b"Entering the event loop" in container.logs():
            return True
        time.sleep(0.1)
    return False


def record(image, scenario, config_folder):
    container = docker.from_env().containers.run(
        image,
        list(scenario.flags),
        environment=scenario.environment,
        volumes=[
            f"{MODELS / scenario.model}:/models/model:ro",
            f"{MODELS}:/all:ro",
            f"{config_folder}:/config:ro",
        ],
        ports=dict.fromkeys((8500, 8501), ("127.0.0.1", None)),
        hostname="serving",
        detach=True,
    )
    try:
        ready = logs_ready_line(container)
        calls = call_each(scenario.calls, container) if is_running(container) else []
        time.sleep(0.3)  # for the last log lines, and for a server that is aborting
        exit_code = None if is_running(container) else container.attrs["State"]["ExitCode"]
        stdout = container.logs(stderr=False).decode(errors="replace")
        stderr = container.logs(stdout=False).decode(errors="replace")
    finally:
        container.remove(force=True)
    flag_values = {flag.partition("=")[2] for flag in scenario.flags}
    config_files = {f"/config/{name}": text for name, text in CONFIG_FILES.items()}
    return {
        "model": scenario.model,
        "flags": scenario.flags,
        "environment": scenario.environment,
        "config_files": {path: text for path, text in config_files.items() if path in flag_values},
        "ready_line_within_10s": ready,
        "exit_code": exit_code,
        "calls": calls,
        "stdout": FLAG_DESCRIPTION.sub(r"\1", stdout).splitlines(),
        "stderr": stderr.splitlines(),
    }


def main(image, folder, *names):
    Path(folder).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as config_folder:
        for name, text in CONFIG_FILES.items():
            Path(config_folder, name).write_text(text)
        for name in names or SCENARIOS:
            recording = record(image, SCENARIOS[name], config_folder)
            text = json.dumps(recording, indent=1, ensure_ascii=False)
            Path(folder, f"{name}.json").write_text(text + "\n", encoding="utf-8")
            print(name, recording["exit_code"], [call["status"] for call in recording["calls"]], flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
