"""What every launch of one run shares: the runtime, its image, a scratch folder and the deadline."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import TypeVar

from validator.core.deadline import Deadline
from validator.core.declared import Declared
from validator.core.deployment import Deployment, Restriction, Restricts
from validator.core.errors import UnavailableError, UsageError
from validator.core.once import Once
from validator.core.progress import Progress
from validator.image.view import ImageView
from validator.launch.file_access import ContainerAccess, FileAccess, HostAccess
from validator.runtimes.host.scratch import scratch_folder
from validator.runtimes.interface import ImageInfo, Runtime
from validator.runtimes.restrictions import why_not

T = TypeVar("T")

SUPPORT_TARGET = "/validate-serving"


@dataclass(frozen=True)
class Workspace:
    runtime: Runtime
    info: ImageInfo
    view: ImageView
    files: FileAccess
    scratch: Path  # removed when the run ends
    deadline: Deadline
    progress: Progress
    declared: Declared | None = None
    image_workdir: str = "/"  # `info` has the deployment's
    left_out: frozenset[str] = frozenset()  # models to take out of the config file
    _once: Once = field(default_factory=Once)
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    @property
    def support(self) -> Path:
        """The folder of our own files for the server: canaries, and the config that turns metrics on."""
        return self.scratch / "support"

    def under(self, restrictions: tuple[Restriction, ...]) -> "Workspace":
        unapplied = {one: why for one in restrictions if (why := why_not(one, self.runtime.can_restrict))}
        workdir = next(
            (one.value for one in restrictions if one.kind is Restricts.WORKDIR), self.image_workdir
        )
        return replace(self, info=replace(self.info, workdir=workdir, unapplied=unapplied))

    def support_path(self, name: str) -> str:
        """Where the server finds a file of the support folder."""
        return self.files.path_of(self.support / name, f"{SUPPORT_TARGET}/{name}")

    def may_mount(self, path: str) -> bool:
        """Whether a flag's value is a file of this machine. In a deployment file, it never means one."""
        return Path(path).is_file() and not (self.declared and path in self.declared.flag_values)

    def require_reachable(self, path: str, fix: str) -> None:
        """Raises UnavailableError if production has `path` on a volume that this run does not."""
        for target, what in self.declared.unreachable.items() if self.declared else ():
            if PurePosixPath(path).is_relative_to(target):
                raise UnavailableError(f"{path} cannot be read here.", fix, cause=f"It comes from {what}.")

    def once(self, what: str, deployment: Deployment, find: Callable[[], T]) -> T:
        """What holds for this image under these settings, whichever model of the job asks first."""
        return self._once.get((what, repr(replace(deployment, model=None))), find, self.deadline)

    def is_first_to(self, what: str) -> bool:
        """True for one of the job's runs on this image: the first that asks."""
        me = object()
        return self._once.get(what, lambda: me, self.deadline) is me

    def new_folder(self) -> Path:
        folder = self.scratch / str(next(self._numbers))
        folder.mkdir()
        return folder


@contextmanager
def open_workspace(
    runtime: Runtime, deployment: Deployment, deadline: Deadline, progress: Progress
) -> Iterator[Workspace]:
    if deployment.entrypoint is not None and runtime.shares_files:
        raise UsageError("--entrypoint applies only to an image.", "Give --image, or leave --entrypoint out.")
    with closing(runtime):
        info = started_as(runtime.prepare(deployment.pull, progress, deadline), deployment)
        files: FileAccess = HostAccess() if runtime.shares_files else ContainerAccess(deployment.mounts)
        with ImageView(runtime, info, deployment.mounts, deadline) as view, scratch_folder() as scratch:
            workspace = Workspace(
                runtime, info, view, files, scratch, deadline, progress, deployment.declared
            )
            yield replace(workspace, image_workdir=info.workdir).under(deployment.restrictions)


def started_as(info: ImageInfo, deployment: Deployment) -> ImageInfo:
    """The image under the deployment's entrypoint. As in Docker, a new one drops the image's CMD."""
    drops_cmd = deployment.entrypoint or (deployment.declared and deployment.declared.replaces_cmd)
    if deployment.entrypoint is not None:
        info = replace(info, entrypoint=deployment.entrypoint, overridden=True)
    return replace(info, cmd=()) if drops_cmd else info
