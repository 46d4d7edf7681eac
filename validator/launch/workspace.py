"""What every launch of one run shares: the runtime, its image, a scratch folder and the deadline."""

import itertools
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from validator.core.deadline import Deadline
from validator.core.deployment import Deployment
from validator.core.progress import Progress
from validator.image.view import ImageView
from validator.launch.file_access import ContainerAccess, FileAccess, HostAccess
from validator.runtimes.host.scratch import scratch_folder
from validator.runtimes.interface import ImageInfo, Runtime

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
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    @property
    def support(self) -> Path:
        """The folder of our own files for the server: canaries, and the config that turns metrics on."""
        return self.scratch / "support"

    def support_path(self, name: str) -> str:
        """Where the server finds a file of the support folder."""
        return self.files.path_of(self.support / name, f"{SUPPORT_TARGET}/{name}")

    def new_folder(self) -> Path:
        folder = self.scratch / str(next(self._numbers))
        folder.mkdir()
        return folder


@contextmanager
def open_workspace(
    runtime: Runtime, deployment: Deployment, deadline: Deadline, progress: Progress
) -> Iterator[Workspace]:
    with closing(runtime):
        info = runtime.prepare(deployment.pull, progress, deadline)
        files = HostAccess() if runtime.shares_files else ContainerAccess(deployment.mounts)
        with ImageView(runtime, info, deployment.mounts, deadline) as view, scratch_folder() as scratch:
            yield Workspace(runtime, info, view, files, scratch, deadline, progress)


def open_to_all(folder: Path) -> None:
    """Let a container's user, whoever that is, read a tree that we made."""
    for path in (folder, *folder.rglob("*")):
        if not path.is_symlink():
            path.chmod(0o755 if path.is_dir() else 0o644)
