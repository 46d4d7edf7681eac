"""A service's `ports`, `expose` and `healthcheck`."""

import re
from collections.abc import Iterator

from validator.core.declared import Exec, HealthProbe, Port, PortKind, Role
from validator.deployments.compose_project import Merged
from validator.deployments.nodes import Node

_PORTS = re.compile(r"(?:.*:)?([0-9]{1,5})(?:-([0-9]{1,5}))?(?:/(tcp|udp|sctp))?", re.IGNORECASE)
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
_AMOUNT = re.compile(rf"([0-9]{{1,12}}(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_SECONDS)})")


def ports_of(service: Merged) -> Iterator[Port]:
    seen = set()
    for key, kind in (("ports", PortKind.PUBLISHED), ("expose", PortKind.CONTAINER)):
        for item in service.get(key).items():
            numbers, is_tcp = _container_ports(item)
            for number in numbers:
                if is_tcp and number not in seen:
                    seen.add(number)
                    yield Port(number, kind, item.place)


def health_probes_of(service: Merged) -> Iterator[HealthProbe]:
    check = service.get("healthcheck")
    if _is_disabled(check) or not check.get("test") or not (command := _command(check.get("test").last)):
        return
    period = _seconds(check.get("interval")) or 30
    retries = check.get("retries").last.integer() if check.get("retries") else 0
    # The first try comes one interval after the start, and no failure counts in the start period.
    delay = _seconds(check.get("start_period")) or period
    yield HealthProbe(
        Role.HEALTHCHECK, Exec(command), check.get("test").last.key_place, delay, period, retries or 3
    )


def not_checked(service: Merged) -> Iterator[str]:
    if not all(_container_ports(item)[1] for key in ("ports", "expose") for item in service.get(key).items()):
        yield "Ports that are not TCP are not checked."
    check = service.get("healthcheck")
    if check and not check.get("test") and not _is_disabled(check):
        yield "The healthcheck is not run, because its test command comes from the image, not from this file."


def _container_ports(item: Node) -> tuple[range, bool]:
    text = item.required("target").text() if item.is_mapping else item.text()
    found = _PORTS.fullmatch(text)
    first, last = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
    if not found or not 0 < first <= last < 1 << 16:
        raise item.error("must be a port, such as 8501 or 80:8501")
    protocol = item.get("protocol").text("tcp") if item.is_mapping else found[3] or "tcp"
    return range(first, last + 1), protocol.lower() == "tcp"


def _is_disabled(check: Merged) -> bool:
    return bool(check.get("disable")) and check.get("disable").last.boolean()


def _command(test: Node) -> tuple[str, ...]:
    kind, *words = (
        ["CMD-SHELL", test.text()] if test.is_text else [item.text() for item in test.items()] or ["NONE"]
    )
    if kind not in ("CMD", "CMD-SHELL", "NONE"):
        raise test.error("must start with CMD, CMD-SHELL or NONE")
    if kind == "NONE":
        return ()
    return ("/bin/sh", "-c", *words) if kind == "CMD-SHELL" else tuple(words)


def _seconds(duration: Merged) -> float:
    text = duration.text("0")
    if text != "0" and (not text or _AMOUNT.sub("", text)):
        raise duration.last.error("must be a duration such as 10s or 1m30s")
    return sum(float(amount) * _SECONDS[unit] for amount, unit in _AMOUNT.findall(text))
