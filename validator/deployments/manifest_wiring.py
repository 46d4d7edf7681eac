"""A container's ports and health probes, and the Services that send traffic to it."""

from dataclasses import dataclass, field

from validator.core.declared import (
    Action,
    Exec,
    GrpcHealth,
    HealthProbe,
    HttpGet,
    Port,
    PortKind,
    Role,
    TcpConnect,
)
from validator.deployments.manifest_objects import Pod, name_of, string
from validator.deployments.manifest_traffic import services_of
from validator.deployments.nodes import Node
from validator.runtimes.kubernetes.spec import expand


@dataclass
class Wiring:
    ports: list[Port] = field(default_factory=list)
    health_probes: list[HealthProbe] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def wiring_of(pod: Pod, container: Node) -> Wiring:
    wiring = Wiring()
    sidecar_ports = {
        spelling: name_of(sidecar)
        for sidecar in pod.sidecars(container)
        for port in sidecar.get("ports").items()
        for spelling in (_number(port.required("containerPort")), port.get("name").text())
    }
    _add_ports(wiring, pod, container, sidecar_ports)
    for role in (Role.STARTUP, Role.READINESS, Role.LIVENESS):
        if probe := container.get(role.value):
            _add_probe(wiring, role, probe, container, sidecar_ports)
    return wiring


def _add_ports(wiring: Wiring, pod: Pod, container: Node, sidecar_ports: dict[int | str, str]) -> None:
    services = services_of(pod)
    routed = [port for service in services for port in service.get("spec", "ports").items()]
    own = container.get("ports").items()
    if not all(map(_is_tcp, (*routed, *own))):
        wiring.notes.append("Ports that are not TCP are not checked.")
    ports: dict[int | str, Port] = {}
    for entry in filter(_is_tcp, routed):
        node = entry.get("targetPort") if entry.get("targetPort").text("0") != "0" else entry.required("port")
        target = _resolved(node, container)
        if target in sidecar_ports:
            wiring.notes.append(
                f"Port {target} belongs to container {sidecar_ports[target]}, and is not checked."
            )
        else:
            ports[target] = Port(target, PortKind.SERVICE, node.place)
    for entry in filter(_is_tcp, own):
        node = entry.required("containerPort")
        unused = bool(services) and _number(node) not in ports and not entry.get("hostPort")
        # A Service that goes by the port's name follows this line, so this is the line to correct.
        by_name = entry.get("name") and any(
            one.get("targetPort").value == entry.get("name").value for one in routed
        )
        if by_name or _number(node) not in ports:
            ports[_number(node)] = Port(_number(node), PortKind.CONTAINER, node.place, unused)
    wiring.ports += ports.values()


def _add_probe(
    wiring: Wiring, role: Role, probe: Node, container: Node, sidecar_ports: dict[int | str, str]
) -> None:
    handlers = [node for key in ("httpGet", "tcpSocket", "grpc", "exec") if (node := probe.get(key))]
    if len(handlers) != 1:
        raise probe.error("must have exactly one of httpGet, tcpSocket, grpc and exec")
    action = _action(handlers[0], container)
    if handlers[0].get("host").text():
        wiring.notes.append(f"The {role.value} is not tried, because it sets `host`.")
    elif not isinstance(action, Exec) and action.port in sidecar_ports:
        wiring.notes.append(
            f"The {role.value} is not tried: it calls container {sidecar_ports[action.port]}."
        )
    else:
        wiring.health_probes.append(
            HealthProbe(
                role,
                action,
                handlers[0].place,
                delay=probe.get("initialDelaySeconds").integer(),
                period=probe.get("periodSeconds").integer() or 10,
                failures=probe.get("failureThreshold").integer() or 3,
                held_back=role is not Role.STARTUP and bool(container.get(Role.STARTUP.value)),
            )
        )


def _action(handler: Node, container: Node) -> Action:
    if handler.name == "exec":
        # The kubelet expands only variables that have a `value`, and those as they are written.
        written = {name_of(entry): entry.get("value").text() for entry in container.get("env").items()}
        if not (words := handler.get("command").items()):
            raise handler.error("has no command")
        return Exec(tuple(expand(string(word), written) for word in words))
    if handler.name == "grpc":
        return GrpcHealth(_number(handler.required("port")), handler.get("service").text())
    port = _resolved(handler.required("port"), container)
    if handler.name == "tcpSocket":
        return TcpConnect(port)
    headers = {name_of(header): header.get("value").text() for header in handler.get("httpHeaders").items()}
    path = handler.get("path").text("/")
    return HttpGet(
        port, path if path.startswith("/") else f"/{path}", handler.get("scheme").text() == "HTTPS", headers
    )


def _resolved(port: Node, container: Node) -> int | str:
    """A port's number; its name, if the container has no port of that name."""
    if port.text().lstrip("-").isdecimal():
        return _number(port)
    named = [one for one in container.get("ports").items() if one.get("name").text() == port.text()]
    return _number(named[0].required("containerPort")) if named else port.text()


def _number(port: Node) -> int:
    if not 0 < port.integer() < 1 << 16:
        raise port.error("must be between 1 and 65535")
    return port.integer()


def _is_tcp(port: Node) -> bool:
    return port.get("protocol").text("TCP") == "TCP"
