"""Where Docker and Podman may be listening. Quick to import: it does not load the SDK."""

import os
import shutil
from pathlib import Path

DEFAULT_SOCKET = "/var/run/docker.sock"


def docker_is_installed() -> bool:
    if os.environ.get("DOCKER_HOST") or os.environ.get("DOCKER_CONTEXT"):
        return True
    if _is_socket(DEFAULT_SOCKET) or rootless_docker():
        return True
    # The podman-docker package installs a `docker` that is a script around Podman.
    program = shutil.which("docker")
    return program is not None and not (podman_is_installed() and Path(program).stat().st_size < 1 << 16)


def podman_is_installed() -> bool:
    return bool(shutil.which("podman") or podman_endpoints())


def rootless_docker() -> str | None:
    """The user's own daemon, if the machine's is not there."""
    path = f"{_runtime_folder()}/docker.sock"
    return f"unix://{path}" if _is_socket(path) and not os.access(DEFAULT_SOCKET, os.W_OK) else None


def podman_endpoints() -> list[str]:
    """The service that shows what this user's `podman` command shows, if one is set up."""
    if chosen := os.environ.get("CONTAINER_HOST"):
        return [chosen]
    path = f"{_runtime_folder() if os.getuid() else '/run'}/podman/podman.sock"
    return [f"unix://{path}"] if _is_socket(path) else []


def _runtime_folder() -> str:
    return os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"


def _is_socket(path: str) -> bool:
    try:
        return Path(path).is_socket()
    except OSError:
        return False
