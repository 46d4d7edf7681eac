"""The engine and the image, made ready for launches."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from validator.core.deadline import Deadline
from validator.core.deployment import Deployment
from validator.core.progress import Progress
from validator.image import cuda
from validator.image.command import ServerCommand, predict_command
from validator.image.facts import ImageFacts, ask_server, scan_server
from validator.image.scan import Scan
from validator.image.view import ImageView
from validator.runtimes.host.scratch import scratch_folder
from validator.runtimes.interface import ImageInfo, Runtime

_SUPPORT = "/validate-serving"


@dataclass(frozen=True)
class Stage:
    runtime: Runtime
    info: ImageInfo
    view: ImageView
    workspace: Path  # removed when the run ends
    deadline: Deadline
    progress: Progress
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    @property
    def support(self) -> Path:
        """The folder of our own files for the server: canaries, and the config that turns metrics on."""
        return self.workspace / "support"

    @property
    def support_inside(self) -> str:
        return str(self.support) if self.runtime.shares_files else _SUPPORT

    def new_folder(self) -> Path:
        folder = self.workspace / str(next(self._numbers))
        folder.mkdir()
        return folder

    def look(self, deployment: Deployment, *, closer_next: bool = False) -> ImageFacts:
        """The quick facts: how the server is started, and what it says of itself.

        With `closer_next`, the scan for `look_closer` is made while the server is being asked.
        """
        self.progress("Reading the image")
        env = {**self.info.env, **deployment.env}
        command = predict_command(self.info, deployment.flags, env, self.view)
        scan = partial(self._scan, command) if closer_next else None
        server = ask_server(self.runtime, self.info, command, self.view, self.deadline, scan)
        # The host's CUDA libraries say nothing of where a program on it is meant to run.
        runtime = None if self.runtime.shares_files else cuda.find_runtime(command.env, self.view)
        return ImageFacts(self.info, command, server, cuda.CudaFiles(runtime))

    def look_closer(self, image: ImageFacts, platform: str) -> ImageFacts:
        """The facts that, at first sight of an image, take reading the whole server."""
        tools = (
            cuda.find_tools(image.cuda.runtime, image.command.env, self.view)
            if platform == "cuda"
            else image.cuda
        )
        return replace(image, cuda=tools, scan=self._scan(image.command))

    def _scan(self, command: ServerCommand) -> Scan:
        self.progress("Looking for XLA's compilers in the server")
        return scan_server(self.info, command, self.view)


def open_stage(
    runtime: Runtime, deployment: Deployment, deadline: Deadline, progress: Progress, stack: ExitStack
) -> Stage:
    """All that it opens is closed with `stack`."""
    stack.callback(runtime.close)
    info = runtime.prepare(deployment.pull, progress, deadline)
    view = stack.enter_context(ImageView(runtime, info, deployment.mounts, deadline))
    return Stage(runtime, info, view, stack.enter_context(scratch_folder()), deadline, progress)


def open_to_all(folder: Path) -> None:
    """Let a container's user, whoever that is, read a tree that we made."""
    for path in (folder, *folder.rglob("*")):
        if not path.is_symlink():
            path.chmod(0o755 if path.is_dir() else 0o644)
