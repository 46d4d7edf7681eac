"""The runtime for Apptainer and SingularityCE."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from validator.core.deadline import Deadline
from validator.core.errors import BrokenError, UnavailableError
from validator.core.progress import Progress
from validator.runtimes.apptainer import command
from validator.runtimes.apptainer.engine import ApptainerEngine, engine_settings, find_engine
from validator.runtimes.apptainer.images import Fetcher, LocalImage
from validator.runtimes.apptainer.instance import ApptainerInstance
from validator.runtimes.apptainer.messages import SifMountError
from validator.runtimes.apptainer.metadata import read_command, read_environment, read_text
from validator.runtimes.apptainer.reference import TRANSPORTS, is_path
from validator.runtimes.apptainer.sif import Sif, SifFiles, find_unsquashfs, read_sif
from validator.runtimes.files import FolderFiles
from validator.runtimes.host import machine
from validator.runtimes.host.child import start_child
from validator.runtimes.host.scratch import record_group, scratch_folder, sweep
from validator.runtimes.interface import ImageFiles, ImageInfo, Launch
from validator.runtimes.launches import check_launch, command_of, mounts_of
from validator.runtimes.output import Output
from validator.runtimes.streaming import StreamingRuntime

NETWORK = "VALIDATE_SERVING_APPTAINER_NETWORK"
_TEST_LAUNCH = Launch(entrypoint=("/bin/sh", "-c", "echo started; kill -STOP $$"))


class ApptainerRuntime(StreamingRuntime):
    name = "apptainer"
    shares_network = True  # until `prepare` has found that the container can have a network of its own
    shares_files = False
    can_restrict = command.CAN_RESTRICT
    image: str

    _engine: ApptainerEngine
    _local: LocalImage
    _info = ImageInfo(None)

    def __init__(
        self, image: str, prefer: str, withheld: Callable[[], tuple[str, ...]], notes: tuple[str, ...]
    ) -> None:
        """`withheld` names the variables of ours to report if a plain run would let them in."""
        self._withheld = withheld
        self.image = image
        self._prefer = prefer
        self._notes = notes
        self._sif: tuple[str, Sif] | None = None  # with the unsquashfs that reads it
        self._resources = ExitStack()

    def prepare(self, pull: str, progress: Progress, deadline: Deadline) -> ImageInfo:
        self._engine = find_engine(deadline, self._prefer)
        sweep()
        fetcher = Fetcher(self._engine, pull, progress, deadline)
        with ExitStack() as stack:
            self._local = stack.enter_context(fetcher.get(self.image))
            if not self._local.path.is_dir() and not self._open_sif(deadline):
                self._local = stack.enter_context(fetcher.unpacked(self._local))
            try:
                self._choose_network(deadline)
            except SifMountError:
                if self._local.path.is_dir():
                    raise
                self._local, self._sif = stack.enter_context(fetcher.unpacked(self._local)), None
                self._choose_network(deadline)
            self._info = self._describe(deadline)
            self._resources = stack.pop_all()
        return self._info

    @contextmanager
    def files(self, deadline: Deadline) -> Iterator[ImageFiles]:
        yield SifFiles(*self._sif, deadline) if self._sif else FolderFiles(self._local.path, deadline)

    def command_line(self, launch: Launch) -> str:
        named = is_path(self.image) or self.image.startswith(TRANSPORTS)
        return command.typed_command(self._engine, self.image if named else f"docker://{self.image}", launch)

    def close(self) -> None:
        self._resources.close()

    @contextmanager
    def _running(
        self, launch: Launch, deadline: Deadline, output: Output | None
    ) -> Iterator[ApptainerInstance]:
        """Always by `exec`: the runscript made from a Docker image evaluates its arguments as shell."""
        argv = command_of(launch, self._info)
        check_launch(launch, self.name)
        engine, isolated = self._engine, not self.shares_network
        deadline.remaining()
        with scratch_folder() as scratch:
            mounts = command.with_mount_points(mounts_of(launch), scratch)
            options = ["--pwd", "/", "--workdir", str(scratch)]  # or /tmp would hold only 64 MiB
            options += command.options(engine, mounts, launch)
            if isolated:
                options += ["--net", "--network", "none"]
            env = engine.environment(scratch) | command.variables(engine, launch)
            if launch.resources.gpus is not None:
                command.require_gpu()
            words = [engine.path, "--silent", "--nocolor", "exec", *options, str(self._local.path), *argv]
            with start_child(words, env, output=output) as child:
                record_group(scratch, child.pid)
                instance = ApptainerInstance(child, launch, engine.title, isolated, deadline)
                with closing(instance):
                    yield instance

    def _open_sif(self, deadline: Deadline) -> bool:
        """Whether the image can be run and read as it is."""
        sif = read_sif(self._local.path)
        usable = sif.offset is not None and self._engine.can_mount_sif
        if usable and (unsquashfs := find_unsquashfs(self._engine, deadline)):
            self._sif = (unsquashfs, sif)
        return self._sif is not None

    def _choose_network(self, deadline: Deadline) -> None:
        """The server listens on every interface, so it gets its own network if we can reach into that."""
        if os.environ.get(NETWORK) != "host":
            self.shares_network = False
            with suppress(UnavailableError):
                if self._can_reach_container(deadline):
                    return
        self.shares_network = True
        self._can_reach_container(deadline)

    def _can_reach_container(self, deadline: Deadline) -> bool:
        """Whether a container's ports could be reached. Raises UnavailableError if none can start."""
        with (
            suppress(BrokenError),
            self._running(_TEST_LAUNCH, deadline, None) as instance,
        ):
            while instance.exit() is None:
                if "started" in instance.new_lines():
                    return self.shares_network or instance.can_be_entered()
                deadline.sleep(0.01)
        return os.getuid() == 0  # the image has no working shell; root can enter any network

    def _describe(self, deadline: Deadline) -> ImageInfo:
        with self.files(deadline) as files:
            entrypoint, cmd = read_command(files)
            env = read_environment(files)
            architecture = (self._sif and self._sif[1].architecture) or _labelled_architecture(files)
        notes = []
        if self.shares_network:
            notes.append("The server shares this machine's network, where others can reach its ports.")
        # A plain run lets the host's variables in, but the image's own win.
        leaked = [name for name in self._withheld() if name not in env]
        leaked += [name for name in engine_settings() if re.search("ENV_|_BIND|_MOUNT|_OVERLAY", name)]
        return ImageInfo(
            digest=self._local.digest,
            entrypoint=entrypoint,
            cmd=cmd,
            env=env | machine.gpu_variables(),
            user=f"{os.getuid()}:{os.getgid()}" if os.getuid() else None,
            architecture=architecture,
            host_architecture=machine.architecture(),
            leaked_env=tuple(leaked),
            engine_notes=(*self._notes, f"Using {self._engine.title} at {self._engine.path}."),
            notes=tuple(notes),
        )


def _labelled_architecture(files: ImageFiles) -> str | None:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        labels = json.loads(read_text(files, "/.singularity.d/labels.json"))
        return str(labels["org.label-schema.build-arch"])
    return None
