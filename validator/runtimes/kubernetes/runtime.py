"""The runtime for Kubernetes: a Pod for each launch, and one small Pod in which the image is read."""

import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from validator.core.deadline import Deadline
from validator.core.deployment import Cluster, Resources
from validator.core.errors import UnavailableError, UsageError
from validator.core.progress import Progress
from validator.runtimes.interface import Completed, ImageFiles, ImageInfo, Instance, Launch, Runtime
from validator.runtimes.kubernetes.files import PodFiles, copy_in
from validator.runtimes.kubernetes.inspection import await_reader, image_id, inspect
from validator.runtimes.kubernetes.instance import PodInstance
from validator.runtimes.kubernetes.kubectl import Kubectl
from validator.runtimes.kubernetes.manifest import CAN_RESTRICT, RECEIVER, PodFactory
from validator.runtimes.kubernetes.pod import Pod, lifetime, run_pod, sweep
from validator.runtimes.kubernetes.shell import run_program
from validator.runtimes.kubernetes.spec import Json
from validator.runtimes.kubernetes.status import RootUserError
from validator.runtimes.kubernetes.template import PodTemplate, cut_down
from validator.runtimes.launches import check_launch, command_of, mounts_of

_PULL_SECONDS = 1800  # seconds, apart from the run's own
_NOBODY = "65534"


class KubernetesRuntime(Runtime):
    name = "kubernetes"
    shares_network = False
    shares_files = False
    can_restrict = CAN_RESTRICT
    image: str

    _info: ImageInfo

    def __init__(self, image: str | None, cluster: Cluster) -> None:
        template = cut_down(cluster.pod) if cluster.pod else PodTemplate()
        self.image = image or template.container.get("image", "")
        if not self.image:
            raise UsageError(
                "--runtime kubernetes needs an image.", "Give --image, or a --deployment with one."
            )
        self._kubectl = Kubectl(cluster)
        self._factory = PodFactory(template, self.image)
        self._lock = threading.Lock()
        self._resources = ExitStack()
        self._reader: tuple[Pod, float] | None = None  # with the time at which it ends
        self._reader_user: str | None = None
        self._image_id: str | None = None

    def prepare(self, pull: str, progress: Progress, deadline: Deadline) -> ImageInfo:
        if not shutil.which("kubectl"):
            raise UnavailableError("kubectl is not on PATH.", "Install kubectl.")
        self._factory = replace(self._factory, pull=pull)
        sweep(self._kubectl, deadline)
        progress(f"Starting a Pod to read {self.image}")
        try:
            pod = self._first_reader(progress, deadline)
            self._info = inspect(pod, self._factory, deadline)
        except BaseException:
            self.close()
            raise
        self._image_id = image_id(pod.current(), self._factory.container)
        return self._info

    @contextmanager
    def start(self, launch: Launch, deadline: Deadline) -> Iterator[Instance]:
        launch, container = self._checked(launch), self._factory.container
        with ExitStack() as stack:
            pod = stack.enter_context(self._pod(self._factory.serving(launch), launch, deadline))
            yield PodInstance(stack, pod, container, launch.ports, deadline)

    def run_once(self, launch: Launch, deadline: Deadline) -> Completed:
        """Run by `exec`, which unlike a Pod's log keeps the two streams apart."""
        launch, container = self._checked(launch), self._factory.container
        argv = command_of(launch, self._info)
        if not launch.mounts and not launch.claims and launch.resources == Resources():
            return run_program(self._reading_pod(deadline), container, argv, launch.env, deadline)
        with self._pod(self._factory.idle(launch, lifetime(deadline)), launch, deadline) as pod:
            return run_program(pod, container, argv, {}, deadline)

    @contextmanager
    def files(self, deadline: Deadline) -> Iterator[ImageFiles]:
        with closing(PodFiles(self._reading_pod(deadline), self._factory.container, deadline)) as files:
            yield files

    def command_line(self, launch: Launch) -> str:
        return self._factory.command_line(launch, self._kubectl.command)

    def close(self) -> None:
        self._reader = None
        self._resources.close()

    def _checked(self, launch: Launch) -> Launch:
        check_launch(replace(launch, claims=()), self.name)
        command = command_of(launch, self._info)
        if launch.args == () and self._info.cmd:  # to a Pod, no arguments mean the image's CMD
            launch = replace(launch, entrypoint=command)
        return replace(launch, mounts=tuple(mounts_of(launch)))

    @contextmanager
    def _pod(self, spec: Json, launch: Launch, deadline: Deadline) -> Iterator[Pod]:
        """A Pod whose program has started, with the launch's files in place."""
        container = self._factory.container
        with run_pod(self._kubectl, self._factory, spec, lifetime(deadline), deadline) as pod:
            if launch.mounts:
                pod.wait_for(RECEIVER, deadline)
                copy_in(pod, list(launch.mounts), deadline)
            pod.wait_for(container, deadline)
            found = image_id(pod.current(), container)
            if found and self._image_id and found != self._image_id:
                raise UnavailableError(
                    f"{self.image} was {self._image_id} when it was read, but the server's node has {found}.",
                    "Name the image by its digest, or use --pull always.",
                )
            yield pod

    def _first_reader(self, progress: Progress, deadline: Deadline) -> Pod:
        seconds, hold = lifetime(deadline), not self._factory.template.container.get("command")
        try:
            return self._start_reader(seconds, hold, progress, deadline)
        except RootUserError:  # A launch may yet name a user. If not, its own Pod fails in the same way.
            self._reader_user = _NOBODY
            return self._start_reader(seconds, hold, progress, deadline)

    def _reading_pod(self, deadline: Deadline) -> Pod:
        with self._lock:
            if self._reader and time.monotonic() + deadline.remaining() < self._reader[1]:
                return self._reader[0]
            return self._start_reader(lifetime(deadline), False, None, deadline)

    def _start_reader(self, seconds: int, hold: bool, progress: Progress | None, deadline: Deadline) -> Pod:
        spec = self._factory.inspection(seconds, hold, self._reader_user)
        with ExitStack() as stack:
            allowed = seconds + _PULL_SECONDS  # it sleeps for `seconds`, but this limit counts the pull too
            pod = stack.enter_context(
                run_pod(self._kubectl, self._factory, spec, allowed, deadline, idle=True)
            )
            await_reader(pod, self._factory.container, deadline, progress)
            self._resources.push(stack.pop_all())
        self._reader = pod, time.monotonic() + seconds
        return pod
