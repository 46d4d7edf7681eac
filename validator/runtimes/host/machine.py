"""This machine, as the runtimes that run programs directly on it see it."""

import hashlib
import os
import platform
import socket
from collections.abc import Iterable
from pathlib import Path

from validator.runtimes.host import procfs

LOOPBACK = "127.0.0.1"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "i686": "386", "armv7l": "arm"}
_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")


def architecture() -> str:
    """In OCI spelling."""
    return _ARCHITECTURES.get(platform.machine(), platform.machine())


def gpu_variables() -> dict[str, str]:
    """How a scheduler says which GPUs are ours. These are passed on."""
    return {name: os.environ[name] for name in _GPU_VARIABLES if name in os.environ}


def fingerprint(path: Path) -> str:
    """A digest that changes when the file does, without reading it."""
    found = path.stat()
    facts = (str(path.resolve()), found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    return "file:" + hashlib.sha256(ascii(facts).encode()).hexdigest()


def own_address(pids: Iterable[int], port: int) -> tuple[str, int] | None:
    """The port on loopback, once these processes listen there. Without /proc, once anything does."""
    listening = procfs.sole_listener(pids, port) if procfs.available() else accepts(port)
    return (LOOPBACK, port) if listening else None


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((LOOPBACK, port)) == 0
