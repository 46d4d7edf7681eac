"""The lifetime of our containers: each is labelled, and is removed by us, our watchdog or a later run."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from docker.errors import APIError, NotFound

from validator.core.background import Task
from validator.core.deadline import Deadline
from validator.core.errors import DeadlineError
from validator.runtimes.docker.engine import FAILURES, DockerEngine
from validator.runtimes.host import owner
from validator.runtimes.host.child import python_module
from validator.runtimes.host.watchdog import Watchdog

RUN, OWNER, EXPIRES = (f"validate-serving.{name}" for name in ("run", "owner", "expires"))
_GRACE_SECONDS = 900  # past the deadline, for clocks that disagree
_WAIT_SECONDS = 20


class Containers:
    """Makes the containers of one run."""

    def __init__(self, engine: DockerEngine, runtime: str) -> None:
        self._engine = engine
        self._run = uuid.uuid4().hex
        self._unremoved: set[str] = set()
        # A watchdog outside the container leaves the image's entrypoint alone, and needs no shell in it.
        self._watchdog = Watchdog([*python_module("validator.runtimes.docker.reaper"), runtime, self._run])

    @contextmanager
    def created(self, config: dict[str, Any], deadline: Deadline) -> Iterator[dict[str, Any]]:
        """A container, not yet started, for the length of the block. Raises the SDK's errors."""
        name = f"validate-serving-{uuid.uuid4().hex[:12]}"
        expires = time.time() + min(deadline.remaining(), deadline.seconds) + _GRACE_SECONDS
        labels = {RUN: self._run, OWNER: owner.mark(), EXPIRES: f"{expires:.0f}"}
        creation = Task(
            lambda: self._engine.api.create_container_from_config(config | {"Labels": labels}, name)
        )
        self._unremoved.add(name)
        try:
            yield creation.run(deadline)
        finally:
            creation.finish(_WAIT_SECONDS)
            if remove(self._engine, name):
                self._unremoved.discard(name)

    def close(self) -> None:
        """Whatever still cannot be removed is left to the watchdog, which tries again once we have gone."""
        self._unremoved = {name for name in list(self._unremoved) if not remove(self._engine, name, 5)}
        if not self._unremoved:
            self._watchdog.release()


def remove(engine: DockerEngine, container: str, seconds: float = _WAIT_SECONDS) -> bool:
    """Kill and remove a container with its volumes. Says whether it is gone."""
    deadline = Deadline(seconds)

    def request() -> None:
        while True:
            with suppress(APIError):  # it is still starting, or somebody else is removing it
                with suppress(NotFound):
                    engine.api.remove_container(container, v=True, force=True)
                return
            deadline.sleep(0.2)

    try:
        Task(request).run(deadline)
    except (*FAILURES, DeadlineError):
        return False
    return True


def remove_run(engine: DockerEngine, run: str) -> None:
    for container in _labelled(engine, f"{RUN}={run}"):
        remove(engine, container["Id"])


def sweep(engine: DockerEngine) -> None:
    """Remove the containers of runs that are known to be dead, or that are out of sight and long overdue."""
    for container in _labelled(engine, RUN):
        if _is_abandoned(container):
            remove(engine, container["Id"])


def _labelled(engine: DockerEngine, label: str) -> list[dict[str, Any]]:
    for _ in range(5):
        with suppress(APIError):  # Podman's listing fails if another run removes a container meanwhile
            return list(engine.api.containers(all=True, filters={"label": label}))
    return []


def _is_abandoned(container: dict[str, Any]) -> bool:
    # Labels alone would not do: a container inherits them from an image committed from one of ours.
    if not any(name.lstrip("/").startswith("validate-serving-") for name in container.get("Names") or ()):
        return False
    labels = container.get("Labels") or {}
    alive = owner.is_alive(labels.get(OWNER, ""))
    if alive is not None:
        return not alive
    expires = labels.get(EXPIRES, "")
    return bool(expires.isdecimal() and int(expires) < time.time())
