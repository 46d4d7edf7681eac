"""A service's `ports`, `expose` and `healthcheck`."""

import re
from collections.abc import Iterator

from validator.core.declared import Exec, HealthProbe, Port, PortKind, Role
from validator.deployments.nodes import Node

_EXPOSED = re.compile(r"([0-9]{1,5})(?:-([0-9]{1,5}))?(?:/(\w+))?")
_SECONDS = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}


def ports_of(service: Node) -> Iterator[Port]:
    seen = set()
    for number, protocol, key in _ports(service):
        if protocol == "tcp" and number not in seen:
            seen.add(number)
            yield Port(number, PortKind.CONTAINER if key.name == "expose" else PortKind.PUBLISHED, key.place)


def health_probes_of(service: Node) -> Iterator[HealthProbe]:
    check = service.get("healthcheck")
    kind, *words = check.get("test").texts() or ["NONE"]
    if kind == "NONE" or check.get("disable").boolean():
        return
    command = ("/bin/sh", "-c", *words) if kind == "CMD-SHELL" else tuple(words)
    period = _seconds(check.get("interval")) or 30
    # The first try comes one interval after the start, and no failure counts in the start period.
    delay = _seconds(check.get("start_period")) or period
    retries = check.get("retries").integer() or 3
    yield HealthProbe(Role.HEALTHCHECK, Exec(command), check.get("test").place, delay, period, retries)


def not_checked(service: Node) -> Iterator[str]:
    if any(protocol != "tcp" for _, protocol, _ in _ports(service)):
        yield "Ports that are not TCP are not checked."
    check = service.get("healthcheck")
    if check and not check.get("test") and not check.get("disable").boolean():
        yield "The healthcheck is not run, because its test command comes from the image, not from this file."


def _ports(service: Node) -> Iterator[tuple[int, str, Node]]:
    for port in (key := service.get("ports")).items():
        yield port.required("target").integer(), port.get("protocol").text("tcp").lower(), key
    for port in (key := service.get("expose")).items():
        if not (found := _EXPOSED.fullmatch(port.text())):
            raise port.error("must be a port, such as 8501")
        for number in range(int(found[1]), int(found[2] or found[1]) + 1):
            yield number, (found[3] or "tcp").lower(), key


def _seconds(duration: Node) -> float:
    amounts = re.findall(rf"([0-9.]+)({'|'.join(_SECONDS)})", duration.text())
    return sum(float(amount) * _SECONDS[unit] for amount, unit in amounts)
