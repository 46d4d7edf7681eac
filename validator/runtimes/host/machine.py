"""This machine, as the runtimes that run programs directly on it see it."""

import hashlib
import os
import platform
import socket
from pathlib import Path

from validator.core.devices import hides_gpus

LOOPBACK = "127.0.0.1"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "i686": "386", "armv7l": "arm"}
_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")


def architecture(name: str | None = None) -> str:
    """What `uname -m` calls `name`, or else this machine's, in OCI spelling."""
    name = name or platform.machine()
    return _ARCHITECTURES.get(name, name)


def gpu_variables() -> dict[str, str]:
    """How a scheduler says which GPUs are ours. These are passed on.

    That it gave this job none is a fact about the job, and none about the deployment.
    """
    if hides_gpus(os.environ):
        return {}
    return {name: os.environ[name] for name in _GPU_VARIABLES if name in os.environ}


def fingerprint(path: Path) -> str:
    """A digest that changes when the file does, without reading it."""
    found = path.stat()
    facts = (str(path.resolve()), found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    return "file:" + hashlib.sha256(ascii(facts).encode()).hexdigest()


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((LOOPBACK, port)) == 0
