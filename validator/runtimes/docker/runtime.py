"""The runtime for Docker and Podman."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from docker.errors import APIError

from validator.core.background import Task
from validator.core.deadline import Deadline
from validator.core.deployment import Mount
from validator.core.progress import Progress
from validator.runtimes.docker import mounts as mounting
from validator.runtimes.docker.access import DaemonAccess, find_access
from validator.runtimes.docker.config import CAN_RESTRICT, container_config, run_command
from validator.runtimes.docker.containers import Containers, sweep
from validator.runtimes.docker.engine import DockerEngine, connect, reason
from validator.runtimes.docker.files import ContainerFiles
from validator.runtimes.docker.images import get_image
from validator.runtimes.docker.instance import ContainerInstance
from validator.runtimes.docker.refusals import refusal
from validator.runtimes.interface import ImageFiles, ImageInfo, Instance, Launch
from validator.runtimes.launches import check_launch, mounts_of
from validator.runtimes.output import Output
from validator.runtimes.streaming import StreamingRuntime

_NOT_THERE = ("bind source path does not exist", "no such file or directory", "permission denied")
_NOT_SHARED = "mounts denied"  # Docker Desktop may say so as late as the start
_NOT_ITS_ADDRESS = "cannot assign requested address"


class _Retry(Exception):
    """The daemon is further away than it seemed, and `_access` has been corrected."""


class DockerRuntime(StreamingRuntime):
    shares_network = False
    shares_files = False
    can_restrict = CAN_RESTRICT
    image: str

    _engine: DockerEngine
    _containers: Containers
    _info: ImageInfo
    _access: DaemonAccess

    def __init__(self, image: str, name: str = "docker", notes: tuple[str, ...] = ()) -> None:
        self.image = image
        self.name = name
        self._notes = notes
        self._resources = ExitStack()

    def prepare(self, pull: str, progress: Progress, deadline: Deadline) -> ImageInfo:
        with ExitStack() as stack:
            engine = self._engine = stack.enter_context(connect(self.name))
            engine.call("list its containers", lambda: sweep(engine), deadline)
            self._access = engine.call(
                "find the container that validate-serving runs in", lambda: find_access(engine), deadline
            )
            info = get_image(engine, self.image, pull, progress, deadline)
            engine_notes = (*self._notes, f"Using {engine.title}.")
            self._info = replace(info, engine_notes=engine_notes, notes=self._access.notes)
            self._containers = stack.enter_context(closing(Containers(engine, self.name)))
            self._resources = stack.pop_all()
        return self._info

    @contextmanager
    def files(self, deadline: Deadline) -> Iterator[ImageFiles]:
        config = {"Image": self._info.digest, "Entrypoint": ["/never-started"], "User": "0"}
        with ExitStack() as stack:
            with self._engine.errors("open the image"):
                container = stack.enter_context(self._containers.created(config, deadline))["Id"]
            yield stack.enter_context(closing(ContainerFiles(self._engine, container, deadline)))

    def command_line(self, launch: Launch) -> str:
        return run_command(self.name, self.image, launch)

    def close(self) -> None:
        self._resources.close()

    @contextmanager
    def _running(self, launch: Launch, deadline: Deadline, output: Output | None) -> Iterator[Instance]:
        check_launch(launch, self.name)
        mounts = mounts_of(launch)
        while True:
            with ExitStack() as stack:
                try:
                    instance = self._launch(stack, launch, mounts, deadline, output)
                except _Retry:
                    continue
                yield instance
                return

    def _launch(
        self, stack: ExitStack, launch: Launch, mounts: list[Mount], deadline: Deadline, output: Output | None
    ) -> Instance:
        """One attempt, whose clean-up goes on `stack`."""
        engine, access = self._engine, self._access
        bind = bool(mounts) and access.may_share_files and mounting.can_bind(engine, mounts)
        specs = mounting.bound(mounts) if bind else mounting.to_be_copied(engine, mounts)
        config = container_config(engine, self._info, launch, access, specs)
        with engine.errors("start the container"), self._refusals(access, binding=bind):
            container = _accepted(stack.enter_context(self._containers.created(config, deadline)))
            if not bind and specs["Mounts"] and engine.is_podman and engine.release >= (5,):
                holder = Task(partial(engine.api.inspect_container, container)).run(deadline)
                config["HostConfig"] = mounting.without_copy_up(config["HostConfig"], holder)
                container = _accepted(stack.enter_context(self._containers.created(config, deadline)))
        if engine.is_podman:
            _require_limits(engine, container, config["HostConfig"], deadline)
        if not bind:
            mounting.copy_in(engine, container, mounts, launch.restrictions, deadline)
        elif not all(mounting.shows_our_files(engine, container, mount, deadline) for mount in mounts):
            raise self._copy_from_now_on()
        instance = stack.enter_context(
            closing(ContainerInstance(engine, container, launch, access, deadline))
        )
        self._step(stack, lambda: instance.attach(output), access, deadline)
        if not bind:
            mounting.restore_owners(engine, container, mounts, deadline)
        self._step(stack, instance.start, access, deadline)
        return instance

    def _step(
        self, stack: ExitStack, request: Callable[[], None], access: DaemonAccess, deadline: Deadline
    ) -> None:
        task = Task(request)
        stack.callback(task.finish, 10)  # so that the container is not removed while it is being started
        with self._engine.errors("start the container"), self._refusals(access):
            task.run(deadline)

    @contextmanager
    def _refusals(self, access: DaemonAccess, binding: bool = False) -> Iterator[None]:
        try:
            yield
        except APIError as error:
            why = reason(error)
            signs = (*_NOT_THERE, _NOT_SHARED) if binding else (_NOT_SHARED,)
            if access.may_share_files and any(sign in why.lower() for sign in signs):
                raise self._copy_from_now_on() from error
            if _NOT_ITS_ADDRESS in why and access.bind and not access.bind.startswith("127."):
                self._access = self._access.on_every_interface()
                raise _Retry from error
            raise refusal(why) from error

    def _copy_from_now_on(self) -> _Retry:
        access = self._access
        self._access = replace(
            access, may_share_files=False, loopback_may_differ=access.host.startswith("127.")
        )
        return _Retry()


def _require_limits(engine: DockerEngine, container: str, wanted: dict[str, Any], deadline: Deadline) -> None:
    """Where it has no control groups to use, rootless Podman drops limits without telling the client."""
    limits = [name for name in ("Memory", "CpuQuota", "PidsLimit") if name in wanted]
    if not limits:
        return
    details = engine.call("inspect the container", lambda: engine.api.inspect_container(container), deadline)
    if ignored := [name for name in limits if not details["HostConfig"].get(name)]:
        raise refusal(f"{ignored[0]} limitation discarded. Rootless Podman needs cgroup v2 to apply limits.")


def _accepted(created: dict[str, Any]) -> str:
    """The container's id, unless the daemon made it without a limit that we asked for."""
    for warning in created.get("Warnings") or ():
        if re.search("limit(ation)? discarded", warning) and "swap" not in warning.lower():
            raise refusal(warning)
    return str(created["Id"])
