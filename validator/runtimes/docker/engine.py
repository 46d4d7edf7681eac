"""A connection to Docker or Podman."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import docker
import urllib3
from docker.context import ContextAPI
from docker.credentials import StoreError
from docker.errors import APIError, DockerException, InvalidRepository
from docker.utils import kwargs_from_env

from validator.core.background import Task
from validator.core.deadline import Deadline
from validator.core.errors import DeadlineError, UnavailableError, os_errors_as
from validator.core.text import shorten
from validator.runtimes.docker import endpoints
from validator.runtimes.host.child import start_child
from validator.runtimes.host.scratch import record_group, scratch_folder, sweep

T = TypeVar("T")

FAILURES = (DockerException, OSError, urllib3.exceptions.HTTPError)  # requests' errors are OSErrors
# A local socket with no daemon refuses at once, and one that accepts may only now be starting its daemon.
# A distant host that is down says nothing.
_LOCAL_SECONDS, _DISTANT_SECONDS = 30, 4
_CALL_SECONDS = 120
_SOCKETS = Path("/tmp")  # TMPDIR may be too long for a socket's path


class _DirectClient(docker.APIClient):
    """Ignores HTTP_PROXY: a proxy cannot carry an attached stream, and we must reach that host anyway."""

    trust_env = property(lambda _self: False, lambda _self, _value: None)


class DockerEngine:
    """A daemon that has answered. `api` is the SDK's low-level client."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.url: str = settings["base_url"]
        self.resources = ExitStack()
        self.is_private = False
        seconds = _LOCAL_SECONDS if "unix" in self.url.partition(":")[0] else _DISTANT_SECONDS
        self.api: Any = _DirectClient(**settings, timeout=seconds, use_ssh_client=True)
        self.resources.callback(self.api.close)
        self.api.timeout = _CALL_SECONDS
        version = self.api.version()
        self.is_podman = any("Podman" in part.get("Name", "") for part in version.get("Components") or ())
        self.name = "podman" if self.is_podman else "docker"
        self.version: str = version.get("Version", "")
        self.release = tuple(int(part) for part in re.findall(r"\d+", self.version)[:2])
        self.architecture: str | None = version.get("Arch")

    @property
    def title(self) -> str:
        where = "through a service started for this run" if self.is_private else f"at {self.url}"
        return f"{self.name.capitalize()} {self.version} {where}"

    @contextmanager
    def errors(self, doing: str) -> Iterator[None]:
        """Turn whatever the SDK raises into an UnavailableError. `doing` reads: could not <doing>."""
        try:
            yield
        except APIError as error:
            raise UnavailableError(
                f"{self.name.capitalize()} could not {doing}", cause=reason(error)
            ) from error
        except (*FAILURES, StoreError) as error:
            if isinstance(error.__cause__ or error, StoreError):
                raise UnavailableError(
                    f"One of Docker's credential helpers failed, and it is needed to {doing}",
                    "Repair it, or remove it from credsStore or credHelpers in ~/.docker/config.json.",
                    cause=str(error.__cause__ or error),
                ) from error
            raise UnavailableError(
                f"Lost the connection to {self.title} while trying to {doing}",
                "Check that it is running, and try again.",
                cause=reason(error),
            ) from error

    def call(self, doing: str, request: Callable[[], T], deadline: Deadline) -> T:
        """Make a request that ends by the deadline even if the daemon hangs."""
        with self.errors(doing):
            return Task(request).run(deadline)

    def __enter__(self) -> "DockerEngine":
        return self

    def __exit__(self, *_: object) -> None:
        self.resources.close()


def connect(name: str) -> DockerEngine:
    """Reach what the `docker` or the `podman` command would. Raises UnavailableError."""
    return _connect_podman() if name == "podman" else _connect_docker()


def reason(error: BaseException) -> str:
    """The daemon's own words, or else the innermost cause."""
    if isinstance(error, APIError):
        return shorten(str(error.explanation or error), 600)
    while inner := error.__cause__ or error.__context__:
        if isinstance(error, OSError) and error.strerror:
            break
        error = inner
    return shorten(getattr(error, "strerror", None) or str(error) or type(error).__name__) + "."


def with_refusal_as_event(request: Callable[[], Iterator[dict[str, Any]]]) -> Iterator[dict[str, Any]]:
    """A pull's or a build's events. A refusal before the stream begins reads like one within it."""
    try:
        yield from request()
    except (APIError, InvalidRepository) as error:
        yield {"error": reason(error)}


def error_in(event: dict[str, Any]) -> str | None:
    """`error` is deprecated from API 1.48."""
    return (event.get("errorDetail") or {}).get("message") or event.get("error")


def _connect_docker() -> DockerEngine:
    settings: dict[str, Any] = {}
    try:
        settings = _docker_settings()
        return DockerEngine(settings)
    except (*FAILURES, ValueError) as error:
        why = reason(error)
        where = f" at {settings['base_url']}" if settings else ""
        fix = "Start Docker, set DOCKER_HOST, or choose another --runtime."
        if "Permission denied" in why:
            fix = "Add this user to the docker group, or use rootless Docker or Podman."
        raise UnavailableError(f"Cannot reach Docker{where}", fix, cause=why) from error


def _docker_settings() -> dict[str, Any]:
    settings: dict[str, Any] = dict(kwargs_from_env())
    if "base_url" in settings:
        return settings
    context = ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT") or None)
    if context is None:
        raise UnavailableError("The chosen Docker context does not exist.", "See `docker context ls`.")
    if context.Name != "default":
        return {"base_url": context.Host, "tls": context.TLSConfig or False}
    return settings | {"base_url": endpoints.rootless_docker() or f"unix://{endpoints.DEFAULT_SOCKET}"}


def _connect_podman() -> DockerEngine:
    for url in endpoints.podman_endpoints():
        try:
            return DockerEngine({"base_url": url})
        except (*FAILURES, ValueError) as error:
            if os.environ.get("CONTAINER_HOST"):
                raise UnavailableError(
                    f"Cannot reach Podman at {url}", "Start it, or unset CONTAINER_HOST.", cause=reason(error)
                ) from error
    program = shutil.which("podman")
    if program is None:
        raise UnavailableError("Podman is not on PATH.", "Install it, or set CONTAINER_HOST to its socket.")
    sweep(_SOCKETS)
    with ExitStack() as stack:
        engine = _start_service(program, stack)
        engine.is_private = True
        engine.resources.push(stack.pop_all())
        return engine


def _start_service(program: str, stack: ExitStack) -> DockerEngine:
    """Podman needs no daemon, so most machines have none: run one for as long as `stack` lasts."""
    folder = stack.enter_context(scratch_folder(_SOCKETS))
    url = f"unix://{folder}/podman.sock"
    with os_errors_as(UnavailableError, f"Cannot run {program}"):
        service = stack.enter_context(
            start_child([program, "system", "service", "--time=0", url], cwd=folder)
        )
    record_group(folder, service.pid)
    deadline = Deadline(_LOCAL_SECONDS)
    with suppress(DeadlineError):
        while service.exit() is None:
            with suppress(*FAILURES):
                return DockerEngine({"base_url": url})
            deadline.sleep(0.02)
    said = shorten(" ".join(service.new_lines()[-3:])) or "it printed no error."
    raise UnavailableError("Podman's service did not start", "Check that `podman info` works.", cause=said)
