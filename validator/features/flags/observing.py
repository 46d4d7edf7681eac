"""Asking the deployment's own server for signs that its settings are at work."""

import re
from dataclasses import dataclass
from functools import partial

import numpy as np

from validator.calls.trial import Trial
from validator.features.step import Step, When
from validator.launch.process import find_server
from validator.launch.record import LaunchRecord
from validator.launch.server import Server
from validator.launch.start import Started
from validator.runtimes.interface import Threads

CORS_HEADER = "Access-Control-Allow-Origin"
_BATCH_LIMIT = re.compile(r"is larger than maximum (?:input )?batch size (\d+)")


@dataclass(frozen=True)
class Observed:
    has_metrics: bool = False
    allowed_origin: str | None = None
    has_health_service: bool = False
    cores: int | None = None  # by which the server sizes its thread pools
    batch_limit: int | None = None  # that it names when it refuses a larger request


@Step(When.ON_LIVE_SERVER, after_failure=True, check="server.finished")
def observe(started: Started, launch: LaunchRecord) -> Observed | None:
    if not started.ready:
        return None
    server, line = started.server, started.command_line
    grpc, rest = server.grpc, server.rest
    origin, is_healthy = None, False
    if rest and line.on("rest_api_enable_cors_support"):
        origin = server.call(lambda timeout: rest.header("model", CORS_HEADER, timeout))
    if grpc and line.on("enable_grpc_healthcheck_service"):
        is_healthy = server.call(partial(grpc.health, "")).ok
    threads = threads_of(server)
    batched = next((trial for trial in launch.trials if trial.batching), None)
    limit = _batch_limit(server, batched) if batched and line.text("batching_parameters_file") else None
    return Observed(bool(server.metrics()), origin, is_healthy, threads.cores if threads else None, limit)


def _batch_limit(server: Server, trial: Trial) -> int | None:
    """The server counts a request's rows before the model sees it, so they can be empty."""
    if not (server.grpc and trial.chosen and trial.batching):
        return None
    shape = (min(trial.batching.settings.max_batch_size + 1, 1 << 31), 0)
    inputs = {name: np.empty(shape, value.dtype) for name, value in trial.chosen.request.inputs.items()}
    reply = server.call(partial(server.grpc.predict, trial.address, trial.signature.name, inputs))
    named = _BATCH_LIMIT.search(reply.error)
    return int(named[1]) if named else None


def threads_of(server: Server) -> Threads | None:
    process = None if server.exit() else find_server(server.instance.processes(), by_flags=True)
    return server.instance.threads(process.pid) if process else None
