"""Where the daemon is, seen from here, and so how a container's ports can be reached."""

import ipaddress
import os
import re
import socket
import struct
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from docker.errors import APIError

from validator.core.errors import UnavailableError
from validator.runtimes.docker.engine import DockerEngine
from validator.runtimes.host import procfs
from validator.runtimes.host.machine import LOOPBACK

OVERRIDE = "VALIDATE_SERVING_DOCKER_ADDRESS"


@dataclass(frozen=True)
class DaemonAccess:
    may_share_files: bool  # a bind mount is worth trying
    host: str = LOOPBACK  # where we connect to published ports
    bind: str = LOOPBACK  # the daemon's address on which they are published
    network: str | None = None  # of the container that we run in; on it nothing needs publishing
    loopback_may_differ: bool = False  # the daemon's loopback may not be ours

    @property
    def notes(self) -> tuple[str, ...]:
        notes = (
            [] if self.may_share_files else ["The daemon cannot read local files, so mounts are copied in."]
        )
        if self.network:
            notes.append(
                f"validate-serving runs in a container, and reaches the server on network {self.network}."
            )
        elif self.host != LOOPBACK:
            notes.append(f"The server's ports are published on {self.host}, where others can reach them.")
        return tuple(notes)

    def on_every_interface(self) -> "DaemonAccess":
        """For a daemon behind address translation, which does not own the address that we know it by."""
        return replace(self, bind="")


def find_access(engine: DockerEngine) -> DaemonAccess:
    url = urlsplit(engine.url)
    if "unix" in url.scheme:
        access = _access_by_socket(engine, "/" + f"{url.netloc}{url.path}".lstrip("/"))
    else:
        access = _access_to(url.hostname or LOOPBACK, may_share_files=False)
    chosen = os.environ.get(OVERRIDE)
    return _access_to(chosen, access.may_share_files) if chosen else access


def container_around(pid: int | str) -> str | None:
    """The container whose network a process is in: /etc/hostname comes from a folder named after it."""
    mounts = procfs.read(pid, "mountinfo")
    found = re.search(r"/([0-9a-f]{64})/(userdata/)?hostname /etc/hostname ", mounts)
    return found[1] if found else None


def _access_to(name: str, may_share_files: bool) -> DaemonAccess:
    try:
        found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise UnavailableError(
            f"Cannot find the address of the daemon's machine, {name}.",
            f"Set {OVERRIDE} to that machine's address.",
        ) from error
    address = str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])
    if ipaddress.ip_address(address).is_loopback or ipaddress.ip_address(address).is_unspecified:
        return DaemonAccess(may_share_files, loopback_may_differ=True)
    return DaemonAccess(may_share_files, address, address)


def _access_by_socket(engine: DockerEngine, path: str) -> DaemonAccess:
    peer = _peer(path)
    if peer is None or (peer and procfs.network_of(peer) == procfs.network_of("self")):
        return DaemonAccess(may_share_files=True)
    # A peer of 0 is outside our PID namespace: we are in a container, perhaps one of this very daemon's.
    networks = _own_container(engine).get("NetworkSettings", {}).get("Networks") or {}
    usable = [name for name, network in networks.items() if network.get("IPAddress")]
    return DaemonAccess(
        may_share_files=peer != 0, network=next(iter(usable), None), loopback_may_differ=not usable
    )


def _peer(path: str) -> int | None:
    """The process that listens on a Unix socket; None where the system does not tell."""
    with suppress(OSError, AttributeError), socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(2)
        probe.connect(path)
        return int(struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0])
    return None


def _own_container(engine: DockerEngine) -> dict[str, Any]:
    if container := container_around("self"):
        with suppress(APIError):
            return dict(engine.api.inspect_container(container))
    return {}
