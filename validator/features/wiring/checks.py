"""Whether the ports, health probes and mounts of a Compose file or manifest fit the server that it starts."""

import posixpath
import re
from collections.abc import Iterator

from validator.core.declared import Declared, Exec, GrpcHealth, HealthProbe, HttpGet, Port, Role
from validator.core.deployment import Change
from validator.core.findings import SERVER, Basis, Finding, Status
from validator.core.text import listing
from validator.features.check import Check, Remedy, failure, passed, problem, skipped, unverified
from validator.features.facts import Facts
from validator.features.wiring.facts import HealthResult, Outcome, Wiring
from validator.image.facts import ImageFacts

_HEALTH_FLAG = "enable_grpc_healthcheck_service"
_CONSEQUENCES = {
    Role.READINESS: "The Pod would never become ready, and would get no traffic.",
    Role.LIVENESS: "Kubernetes would restart the container again and again.",
    Role.STARTUP: "The Pod would never become ready, and Kubernetes would keep restarting the container.",
    Role.HEALTHCHECK: "Docker would mark the container unhealthy.",
}


@Check("wiring.ports", "Something listens on each port that the deployment file declares.", ("server.ports",))
def ports(declared: Declared, wiring: Wiring) -> Iterator[Finding]:
    listening = [str(port.port) for port in declared.ports if _listens(port.port, wiring)]
    if listening:
        yield passed("ports", f"The container listens on {listing(listening)}")
    # A range of ports is one line, and so one finding.
    by_line: dict[object, list[Port]] = {}
    for port in declared.ports:
        if not _listens(port.port, wiring):
            by_line.setdefault((port.place, port.kind, port.unused, type(port.port)), []).append(port)
    for closed in by_line.values():
        yield _closed_ports(closed, declared, wiring)


def _listens(port: int | str, wiring: Wiring) -> bool | None:
    return wiring.listening.get(port) if isinstance(port, int) else False


def _closed_ports(closed: list[Port], declared: Declared, wiring: Wiring) -> Finding:
    first, numbers = closed[0], listing(str(port.port) for port in closed)
    subject = f"port {first.port}"
    if isinstance(first.port, str):
        return failure(
            subject,
            f"The Pod has no port named {first.port}",
            Basis.MODEL,
            cause="The Service finds its target by that name, so it would send the Pod no traffic there.",
            fix=f"On {first.place}, use the name or number of one of the container's ports.",
        )
    if _listens(first.port, wiring) is None:
        return _cannot_try(subject, f"Port {numbers} was not checked")
    cause = _server_ports(wiring)
    if declared.sidecars:
        cause += f" It may be served by {listing(declared.sidecars)}, which was not started."
    elif first.unused:
        cause += " No Service of this file uses that port."
    return problem(
        Status.WARN if first.unused or declared.sidecars else Status.FAIL,
        subject,
        f"Nothing listens on {first.kind.value} {numbers}",
        cause=cause,
        fix=f"On {first.place}, use one of the server's ports or remove this one. "
        "Or make the server listen on it, with --port for gRPC or --rest_api_port for REST.",
    )


def _server_ports(wiring: Wiring) -> str:
    named = {"gRPC": wiring.grpc_port, "REST": wiring.rest_port}
    parts = (f"{name} on port {port}" if port else f"no {name} port" for name, port in named.items())
    return f"The server has {listing(parts)}."


def _cannot_try(subject: str, summary: str) -> Finding:
    return unverified(
        subject,
        summary,
        None,
        cause="This check must run a command inside a container that has its own network, "
        "which this run could not do.",
        fix="Use --runtime docker or podman, or pass --allow-unverified wiring.",
    )


@Check(
    "wiring.health",
    "Each readiness, liveness, startup or health probe succeeds once the model has loaded.",
    ("server.ports",),
)
def health(facts: Facts, declared: Declared, wiring: Wiring) -> Iterator[Finding]:
    return (_health(result, declared, wiring, facts) for result in wiring.results)


def _health(result: HealthResult, declared: Declared, wiring: Wiring, facts: Facts) -> Finding:
    probe, name = result.probe, result.probe.role.value
    asked = _describe(probe)
    evidence = [f"{asked}: {result.status}" if result.status else None, result.output]
    if result.outcome is Outcome.SUCCEEDED:
        return passed(name, f"The {name} succeeds", evidence=[evidence[0] or asked])
    if result.outcome is Outcome.CANNOT_TRY:
        return _cannot_try(name, f"The {name} was not tried")
    if doubt := _doubt(result, declared):
        fix = (
            "Supply what it needs with --env or --mount, validate on a cluster, "
            "or pass --allow-unverified wiring."
        )
        summary = f"The {name} does not succeed here"
        return unverified(name, summary, cause=doubt, fix=fix, evidence=evidence)
    if result.outcome is Outcome.PORT_CLOSED and not isinstance(probe.action, Exec):
        reported = [port.port for port in declared.ports if not port.unused and isinstance(port.port, int)]
        if probe.action.port in reported:
            return skipped(name, f"The {name} uses a port on which nothing listens", "wiring.ports")
    advice = _advice(result, wiring, facts)
    # The kubelet discards a probe that it cannot even try, so that one restarts nothing.
    is_tried = isinstance(probe.action, Exec) or isinstance(probe.action.port, int)
    consequence = _CONSEQUENCES[probe.role] if is_tried else "The probe would never succeed."
    return failure(
        name,
        f"The {name} fails on a server that is ready",
        cause=f"{advice.cause} {consequence}",
        fix=advice.fix,
        evidence=evidence,
        change=advice.change,
    )


def _describe(probe: HealthProbe) -> str:
    """Never a command's arguments or a query, which may hold a token."""
    action = probe.action
    if isinstance(action, Exec):
        return f"the command on {probe.place}"
    if isinstance(action, HttpGet):
        return f"GET {action.path.partition('?')[0]} on port {action.port}"
    return (
        f"{'gRPC health check' if isinstance(action, GrpcHealth) else 'TCP connection'} on port {action.port}"
    )


def _doubt(result: HealthResult, declared: Declared) -> str | None:
    """Why production might not fail as this run did."""
    action = result.probe.action
    if result.outcome is Outcome.NO_ANSWER:
        return "It did not end in the time that it was given."
    if result.outcome is Outcome.NEEDS_OUR_METRICS:
        return None
    text = " ".join(action.command) if isinstance(action, Exec) else ""
    if lack := declared.missing_here(text):
        return lack
    names_model = "/v1/models/" in (action.path if isinstance(action, HttpGet) else text)
    if names_model and result.outcome is Outcome.FAILED and {"*", "MODEL_NAME"} & set(declared.unknown_env):
        return "It names a model, and MODEL_NAME may have a value in production that the file does not hold."
    if declared.unreachable and "Could not find version" in result.output:
        return "It names a version that this copy of the model lacks, and that production's volume may have."
    has_number = not isinstance(action, Exec) and isinstance(action.port, int)
    if result.outcome is Outcome.PORT_CLOSED and has_number and declared.sidecars:
        return f"Its port may be served by {listing(declared.sidecars)}, which was not started."
    return None


def _advice(result: HealthResult, wiring: Wiring, facts: Facts) -> Remedy:
    action, probe = result.probe.action, f"the probe on {result.probe.place}"
    status_path = f"/v1/models/{facts.models[0].name if facts.models else 'NAME'}"
    if result.outcome is Outcome.NEEDS_OUR_METRICS:
        return Remedy(
            "It asks for the metrics page, which the server has only with --monitoring_config_file.",
            f"In {probe}, ask for {status_path}. Or add that flag.",
        )
    if isinstance(action, Exec):
        return _command_advice(result, wiring, status_path)
    if isinstance(action.port, str):
        return Remedy(
            f"The container has no port named {action.port}.",
            f"In {probe}, use the name or number of one of the container's ports.",
        )
    is_grpc = isinstance(action, GrpcHealth)
    right_port = wiring.grpc_port if is_grpc else wiring.rest_port
    is_the_servers = action.port in (wiring.grpc_port, wiring.rest_port)
    if result.outcome is Outcome.PORT_CLOSED or (is_the_servers and action.port != right_port):
        flag = f"{'--port' if is_grpc else '--rest_api_port'}={action.port}"
        fix = (
            f"In {probe}, use port {right_port}." if right_port else f"Use a tcpSocket probe, or add {flag}."
        )
        return Remedy(f"It connects to port {action.port}. {_server_ports(wiring)}", fix)
    if not is_the_servers:
        return Remedy(f"Another program in the container listens on port {action.port}.", f"Correct {probe}.")
    if is_grpc:
        return _grpc_advice(result.status, probe, facts)
    if isinstance(action, HttpGet) and action.https:
        return Remedy("TF Serving's REST port has no TLS.", f"In {probe}, remove the scheme.")
    cause = "TF Serving has no health page. It answers only under /v1/models/, for the models that it serves."
    if "Could not find" in result.output:
        cause = "The server has no such model or version."
    return Remedy(cause, f"In {probe}, set `path: {status_path}`.")


def _command_advice(result: HealthResult, wiring: Wiring, status_path: str) -> Remedy:
    place = result.probe.place
    if result.outcome is not Outcome.NO_PROGRAM:
        return Remedy(
            f"Its command ended with {result.status}.",
            f"Correct the command on {place}. {_server_ports(wiring)} The status page is {status_path}.",
        )
    words = f'bash, -c, "echo > /dev/tcp/127.0.0.1/{wiring.rest_port or wiring.grpc_port}"'
    line = f"test: [CMD, {words}]" if result.probe.role is Role.HEALTHCHECK else f"command: [{words}]"
    return Remedy(
        "The image lacks a program that it runs. Official CPU images have no curl or grpc_health_probe.",
        f"Install the program in the image. Or, at {place}, use `{line}`: "
        "the port opens only once the model has loaded.",
    )


def _grpc_advice(status: str, probe: str, facts: Facts) -> Remedy:
    if status == "NOT_FOUND":
        cause = "The health service knows only the names ModelService and PredictionService."
        return Remedy(cause, f"In {probe}, remove `service`.")
    if status != "UNIMPLEMENTED":
        return Remedy(
            "The kubelet speaks gRPC without TLS, and gets no answer.", f"In {probe}, use tcpSocket."
        )
    if facts.image and _HEALTH_FLAG in facts.image.server.known_flags:
        flag = f"--{_HEALTH_FLAG}=true"
        return Remedy("The server's gRPC health service is off.", f"Add {flag}.", Change((flag,)))
    fix = f"In {probe}, use tcpSocket. Or use release 2.15.1 or later, with --{_HEALTH_FLAG}=true."
    return Remedy("This release has no gRPC health service.", fix)


@Check(
    "wiring.startup",
    "No liveness, startup or health probe gives up before the model has loaded.",
)
def startup(facts: Facts, wiring: Wiring) -> Iterator[Finding]:
    """A readiness probe never gives up: it retries until the model has loaded."""
    seconds = facts.launch and facts.launch.load_seconds
    if not seconds:
        return
    for result in wiring.results:
        probe = result.probe
        can_give_up = probe.role is not Role.READINESS and not probe.held_back
        if can_give_up and result.outcome is Outcome.SUCCEEDED and _waits_for_the_server(probe, wiring):
            yield _in_time(probe, seconds, on_cluster=facts.deployment.cluster.pod is not None)


def _in_time(probe: HealthProbe, seconds: float, on_cluster: bool) -> Finding:
    name, patience = probe.role.value, probe.delay + (probe.failures - 1) * probe.period
    times = (
        f"The server opened its ports after {seconds:.1f} s, and the {name} can give up after {patience:g} s"
    )
    if seconds <= patience:
        return passed(name, times)
    # Only a cluster's load time is production's. The first try may come up to a period late.
    proven = on_cluster and seconds > patience + 2 * probe.period
    fixes = {
        Role.STARTUP: f"Raise failureThreshold of the probe on {probe.place}",
        Role.LIVENESS: f"Add a startupProbe like the probe on {probe.place}, with a failureThreshold",
        Role.HEALTHCHECK: f"Give the healthcheck on {probe.place} a start_period",
    }
    return problem(
        Status.FAIL if proven else Status.WARN,
        name,
        f"The {name} {'gives' if proven else 'may give'} up before the model has loaded",
        cause=f"{times}. {_CONSEQUENCES[probe.role]}"
        + ("" if proven else " The load time in production may differ from this one."),
        fix=f"{fixes[probe.role]}, to allow at least {round(3 * seconds + 0.5)} s, "
        "which is three times the load time in this run.",
    )


def _waits_for_the_server(probe: HealthProbe, wiring: Wiring) -> bool:
    """TF Serving opens its ports only once every model has loaded."""
    own = [port for port in (wiring.grpc_port, wiring.rest_port) if port]
    if isinstance(probe.action, Exec):
        return any(re.search(rf"\b{port}\b", " ".join(probe.action.command)) for port in own)
    return probe.action.port in own


@Check(
    "wiring.model", "The deployment file or the image has something at the model's base path.", ("env.model",)
)
def model(facts: Facts, declared: Declared, wiring: Wiring) -> Iterator[Finding]:
    if facts.deployment.cluster.model_claim:
        return
    # A script may fetch the model, and a setting that was not applied may mount it.
    is_certain = facts.image and facts.image.command.certain and not declared.unapplied
    for base in wiring.unmounted:
        yield problem(
            Status.FAIL if is_certain else Status.WARN,
            base,
            f"The deployment file mounts no model at {base}; this run mounted --model there",
            cause=f"The image has nothing there, and {declared.name} mounts nothing there. "
            + ("The" if is_certain else "Unless the model is fetched at start-up, the")
            + " server would wait for the model for ever.",
            fix=f"Mount the model's volume at {base} or {posixpath.dirname(base)}, "
            "or make the server's base path the place where it is mounted.",
            evidence=[f"{what} is at {target}" for target, what in declared.unreachable.items()],
        )


@Check("wiring.user", "A container with runAsNonRoot has a numeric user id that is not 0.")
def user(facts: Facts, declared: Declared, image: ImageFacts) -> Iterator[Finding]:
    name = (facts.deployment.resources.user or image.info.user or "0").partition(":")[0]
    if declared.non_root and (not name.isdecimal() or int(name) == 0):
        who = "root" if name == "root" or name.isdecimal() else f"{name}, which is not a numeric id"
        yield failure(
            SERVER,
            "Kubernetes would not start the container",
            Basis.BINARY,
            cause=f"It has runAsNonRoot, and its user is {who}.",
            fix=f"Beside runAsNonRoot on {declared.non_root}, set a user such as `runAsUser: 10001`.",
        )


@Check("wiring.restrictions", "The server runs under each setting that restricts its container.")
def restrictions(facts: Facts, image: ImageFacts) -> Iterator[Finding]:
    for restriction, why in image.info.unapplied.items():
        yield unverified(
            str(restriction),
            f"`{restriction}` was not applied",
            None,
            cause=f"It is left out under {facts.runtime.name}, because {why}.",
            fix="Remove it if the server does not need it, use another --runtime, "
            "or pass --allow-unverified wiring.restrictions.",
        )


@Check("wiring.settings", "Each setting of the deployment file is applied, or is known not to matter.")
def settings(declared: Declared) -> Iterator[Finding]:
    for key in {key.name: key for key in declared.unapplied}.values():
        yield unverified(
            key.name,
            f"`{key.name}` was not applied",
            None,
            cause=f"This run cannot apply that setting ({key.place}), or must not because it would loosen "
            "the container's isolation. The server may behave differently with it.",
            fix="Remove it if the server does not need it, or pass --allow-unverified wiring.settings.",
        )
