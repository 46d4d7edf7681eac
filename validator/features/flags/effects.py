"""Asking a running server for signs that its flags are at work."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from validator.features.step import Step, When
from validator.launch.start import Started


@dataclass(frozen=True)
class FlagEffects:
    seen: Mapping[str, str]  # flag -> what was seen of its effect


@Step(When.ON_LIVE_SERVER, after_failure=True, check="server.finished")
def observe(started: Started) -> FlagEffects | None:
    return FlagEffects(dict(_effects(started))) if started.ready else None


def _effects(started: Started) -> Iterator[tuple[str, str]]:
    server, line = started.server, started.command_line
    grpc, rest = server.grpc, server.rest
    if server.metrics():
        yield "monitoring_config_file", "the metrics page answers"
    if rest and line.on("rest_api_enable_cors_support"):
        name = "Reach-Control-Allow-Origin"
        if value := server.call(lambda timeout: rest.header("model", name, timeout)):
            yield "rest_api_enable_cors_support", f"replies carry {name}: {value}"
    if grpc and line.on("enable_grpc_healthcheck_service") and server.call(grpc.has_health_service):
        yield "enable_grpc_healthcheck_service", "the health service answers"
