"""Starts the embedded server as a child process and talks to it, with nothing of our own client."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import grpc
import requests
from google.protobuf import json_format

from validator.core.protos import message

COMMAND = [sys.executable, "-m", "validator.workers.embedded"]
ROOT = Path(__file__).resolve().parents[3]
READY = "Entering the event loop"
_RPCS = {  # The service, the module of the messages, and what their names start with.
    "Predict": ("Prediction", "predict", "Predict"),
    "Classify": ("Prediction", "classification", "Classification"),
    "Regress": ("Prediction", "regression", "Regression"),
    "GetModelMetadata": ("Prediction", "get_model_metadata", "GetModelMetadata"),
    "GetModelStatus": ("Model", "get_model_status", "GetModelStatus"),
    "HandleReloadConfigRequest": ("Model", "model_management", "ReloadConfig"),
}


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


class Server:
    def __init__(self, folder, *flags, environment=()):
        self.grpc_port, self.rest_port = free_ports(2)
        self._out, self._err = folder / f"{self.grpc_port}.out", folder / f"{self.grpc_port}.err"
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(("TF_", "XLA_"))}
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [*COMMAND, f"--port={self.grpc_port}", f"--rest_api_port={self.rest_port}", *flags],
                env={**inherited, "CUDA_VISIBLE_DEVICES": "-1", **dict(environment)},
                cwd=ROOT,
                stdout=out,
                stderr=err,
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()

    @property
    def stdout(self):
        return self._out.read_text(errors="replace")

    @property
    def stderr(self):
        return self._err.read_text(errors="replace")

    def wait_for(self, text=READY):
        eventually(lambda: self.process.poll() is not None or text in self.stderr)
        assert text in self.stderr, self.stdout + self.stderr
        return self

    def rest(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False
            return session.request(method, f"http://127.0.0.1:{self.rest_port}{path}", timeout=120, **options)

    def rpc(self, name, request, target=None):
        """The name of the status, and the reply as a dictionary or the text of the error."""
        service, module, stem = _RPCS[name]
        asks, answers = (
            message(f"tensorflow_serving.apis.{module}_pb2", stem + end) for end in ("Request", "Response")
        )
        target = target or f"127.0.0.1:{self.grpc_port}"
        with grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0)]) as channel:
            call = channel.unary_unary(f"/tensorflow.serving.{service}Service/{name}")
            try:
                reply = call(json_format.ParseDict(request, asks()).SerializeToString(), timeout=120)
            except grpc.RpcError as error:
                return error.code().name, error.details()
        pool = answers.DESCRIPTOR.file.pool
        return "OK", json_format.MessageToDict(answers.FromString(reply), descriptor_pool=pool)

    def reload(self, *models):
        configs = [{"model_platform": "tensorflow", **model} for model in models]
        return self.rpc("HandleReloadConfigRequest", {"config": {"model_config_list": {"config": configs}}})

    def metric(self, series):
        return metric(self.rest("GET", "/metrics").text, series)


def metric(page, series):
    lines = (line for line in page.splitlines() if line.startswith(f":tensorflow:{series} "))
    return sum(float(line.split()[-1]) for line in lines)
