"""Running the canary models, and noting where each one ran."""

import itertools
from dataclasses import replace

import numpy as np

from validator.calls.canary import Canary, Route
from validator.canaries.models import INPUT, expected, signature_name
from validator.core.findings import Platform
from validator.diagnosis.diagnosis import Diagnosis
from validator.launch.record import LaunchRecord
from validator.launch.server import Server
from validator.launch.start import Started
from validator.serving import rest
from validator.serving.markers import Marker
from validator.serving.metrics import Metrics
from validator.serving.reply import MALFORMED, NO_CONNECTION, Address, Reply

CLUSTER_CALLS = 3  # a cluster is compiled lazily, once it has run more than once


def run_canaries(
    started: Started, model: str, *, clustering: bool, try_gpu: bool = True, simulated: bool = False
) -> LaunchRecord:
    """The GPU is tried before the CPU, since a compilation may abort the server.

    With a `simulated` GPU, the CPU is not tried, and answers are not checked.
    """
    if not started.ready:
        return started.snapshot()
    held_on_cpu = ([False] if try_gpu else []) + ([] if simulated else [True])
    routes = [route for route in Route if clustering or route is not Route.CLUSTER]
    canaries: list[Canary] = []
    placed = None  # the server puts every route on the same device
    for on_cpu, route in itertools.product(held_on_cpu, routes):
        platform = Platform.CPU if on_cpu else placed
        canaries.append(_run(started.server, model, route, on_cpu, platform, check_answer=not simulated))
        placed = canaries[-1].platform
        if canaries[-1].reply.status == NO_CONNECTION:
            started.server.wait_for_exit(3)  # for the end of its log
            break
    return replace(started.snapshot(), canaries=tuple(canaries))


def _run(
    server: Server, model: str, route: Route, on_cpu: bool, platform: Platform | None, check_answer: bool
) -> Canary:
    before = server.metrics()
    announced = Marker.XLA_COMPILED in server.markers
    for _ in range(CLUSTER_CALLS if route is Route.CLUSTER else 1):
        reply = ask_canary(server, model, signature_name(route, on_cpu))
        if not reply.ok:
            break
    after = server.metrics()
    if reply.ok and check_answer and not _is_right(reply, route):
        reply = Reply(MALFORMED, error="the test model's answer is wrong")
    compiled, proof = None, ""
    if before and after and after.compilations:
        compiled = after.compilations > before.compilations
        proof = "the server's count of compilations rose" if compiled else "no compilation was counted"
    elif not announced and Marker.XLA_COMPILED in server.markers:
        compiled, proof = True, "the log says so"
    if reply.ok and route is Route.ON_DEMAND:  # the op has no kernel but XLA's
        compiled, proof = True, ""
    outcome = ("compiled" if compiled else "answered") if reply.ok else reply.root_error.partition("\n")[0]
    evidence = [f"{route.test_model}: {outcome}" + (f" ({proof})" if proof and reply.ok else "")]
    if platform is None and (found := _placement(server, reply.diagnosis, before, after)):
        platform = found[0]
        evidence.append(found[1])
    return Canary(route, platform, reply, compiled, tuple(evidence))


def ask_canary(server: Server, model: str, signature: str) -> Reply:
    grpc, web, address = server.grpc, server.rest, Address(model)
    if grpc:
        return server.call(lambda timeout: grpc.predict(address, signature, {"x": INPUT}, timeout))
    if web:
        body = rest.encode_request(signature, {"x": INPUT})
        return server.call(lambda timeout: web.predict(address, body, {"y": "float32"}, timeout))
    return Reply(NO_CONNECTION, error="neither gRPC nor REST can be reached")


def _is_right(reply: Reply, route: Route) -> bool:
    answer = reply.outputs.get("y")
    right = expected(route)
    return answer is not None and answer.shape == right.shape and bool(np.allclose(answer, right, rtol=0.05))


def _placement(
    server: Server, diagnosis: Diagnosis | None, before: Metrics | None, after: Metrics | None
) -> tuple[Platform, str] | None:
    """Where a canary that was free to run anywhere did run, and how we know. An answer does not show it."""
    if diagnosis and diagnosis.rule == "xla-no-compiler":
        named = diagnosis.details.get("platform", "")
        platform = Platform.CUDA if named.upper() == "CUDA" else Platform.CPU
        return platform, f"the error names platform {named}"
    for platform, device in ((Platform.CUDA, "GPU"), (Platform.CPU, "CPU")):
        if before and after and after.launches(device) > before.launches(device):
            return platform, f'xla_launch_counter{{device="{device}"}} rose'
    if Marker.XLA_ON_CUDA in server.markers:
        return Platform.CUDA, "log: XLA service initialized for platform CUDA"
    if Marker.XLA_ON_CPU in server.markers:
        return Platform.CPU, "log: XLA service initialized for platform Host"
    return None
