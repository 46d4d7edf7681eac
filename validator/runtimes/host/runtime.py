"""The runtime for a plain program on this machine."""

import errno
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from validator.core import shell
from validator.core.deadline import Deadline
from validator.core.errors import ArchitectureError, BrokenError, UsageError
from validator.core.progress import Progress
from validator.runtimes import cgroup
from validator.runtimes.files import FolderFiles
from validator.runtimes.gpus import visible_devices
from validator.runtimes.host import machine, procfs
from validator.runtimes.host.child import Child, python_module, start_child
from validator.runtimes.host.scratch import record_group, scratch_folder, sweep
from validator.runtimes.interface import (
    Exit,
    ImageFiles,
    ImageInfo,
    Instance,
    Launch,
    Meter,
    Surroundings,
    Threads,
)
from validator.runtimes.launches import check_launch, command_of
from validator.runtimes.output import Output
from validator.runtimes.streaming import StreamingRuntime


class HostInstance(Instance):
    def __init__(
        self,
        child: Child,
        deadline: Deadline,
        entrypoint: tuple[str, ...] = (),
        executed: tuple[str, ...] = (),
    ) -> None:
        """A command line that begins with `executed` is shown with `entrypoint` in its place."""
        self._entrypoint, self._executed = entrypoint, executed
        self._child = child
        self._deadline = deadline
        self._peak = 0

    def exit(self) -> Exit | None:
        return self._child.exit()

    def new_lines(self) -> list[str]:
        return self._child.new_lines()

    def address(self, port: int) -> tuple[str, int] | None:
        if procfs.available():  # the first question spares a walk over every process
            listening = bool(procfs.listeners(port)) and procfs.sole_listener(self._child.pids(), port)
        else:
            listening = machine.accepts(port)
        return (machine.LOOPBACK, port) if listening else None

    def processes(self) -> dict[int, tuple[str, ...]]:
        lines = procfs.command_lines(self._program_pids())
        return {pid: _swap(line, self._executed, self._entrypoint) for pid, line in lines.items()}

    def surroundings(self, pid: int) -> Surroundings:
        return procfs.surroundings(pid)

    def threads(self, pid: int) -> Threads | None:
        return procfs.threads(pid)

    @contextmanager
    def files(self) -> Iterator[ImageFiles]:
        eldest = next(iter(self._program_pids()), self._child.pid)
        yield FolderFiles(procfs.PROC / str(eldest) / "root", self._deadline)

    def peak_memory(self) -> int | None:
        self._peak = max(self._peak, procfs.peak_memory(self._program_pids()) or 0)
        return self._peak or None

    def meter(self) -> Meter:
        return partial(cgroup.usage_of, self._program_pids())

    def _program_pids(self) -> list[int]:
        return self._child.pids()


class HostRuntime(StreamingRuntime):
    _entrypoint: tuple[str, ...]  # as people know it
    _executed: tuple[str, ...]  # as it is really run

    shares_network = True
    shares_files = True

    def __init__(
        self, name: str, program: Path | str, withheld: Callable[[], tuple[str, ...]], env: Mapping[str, str]
    ) -> None:
        """`program` is a file, or a Python module's name.

        It gets `env`, and our variables but for those that `withheld` names.
        """
        self.name = name
        self._withheld = withheld
        self._extra_env = env
        if isinstance(program, Path):
            self.image = str(program)
            self._entrypoint = self._executed = (self.image,)
        else:
            self.image = None
            self._entrypoint = (sys.executable, "-m", program)
            self._executed = python_module(program)

    def prepare(self, pull: str, progress: Progress, deadline: Deadline) -> ImageInfo:
        sweep()
        # These two decide which program and which libraries are found.
        search = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
        return ImageInfo(
            digest=machine.fingerprint(Path(self.image)) if self.image else None,
            entrypoint=self._entrypoint,
            env={**search, **machine.gpu_variables()},
            workdir=str(Path.cwd()),
            host_architecture=machine.architecture(),
            leaked_env=self._withheld(),
        )

    @contextmanager
    def files(self, deadline: Deadline) -> Iterator[ImageFiles]:
        yield FolderFiles(Path("/"), deadline)

    def command_line(self, launch: Launch) -> str:
        settings = shell.assignments(self._settings(launch), launch.env_by_name)
        return " ".join([*(["env", *settings] if settings else []), shell.join(self._command(launch))])

    @contextmanager
    def _running(self, launch: Launch, deadline: Deadline, output: Output | None) -> Iterator[Instance]:
        self._check(launch)
        deadline.remaining()
        command = _swap(self._command(launch), self._entrypoint, self._executed)
        with scratch_folder() as scratch, ExitStack() as stack:
            try:
                child = stack.enter_context(start_child(command, self._env(launch, scratch), output=output))
            except OSError as error:
                raise _cannot_run(command[0], error) from error
            record_group(scratch, child.pid)
            yield HostInstance(child, deadline, self._entrypoint, self._executed)

    def _command(self, launch: Launch) -> tuple[str, ...]:
        return command_of(launch, ImageInfo(None, self._entrypoint))

    def _env(self, launch: Launch, scratch: Path) -> dict[str, str]:
        withheld = self._withheld()
        env = {name: value for name, value in os.environ.items() if name not in withheld}
        env |= {**self._extra_env, "TMPDIR": str(scratch)}  # a killed server cannot tidy up
        return env | self._settings(launch)

    def _settings(self, launch: Launch) -> dict[str, str]:
        settings = dict(launch.env)
        if launch.resources.gpus is not None:
            allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
            if (devices := visible_devices(launch.resources.gpus, self.name, allowed)) is not None:
                settings.setdefault("CUDA_VISIBLE_DEVICES", devices)
        return settings

    def _check(self, launch: Launch) -> None:
        check_launch(launch, self.name)
        limits = launch.resources
        given = {
            "--mount": launch.mounts or None,
            "--memory": limits.memory,
            "--cpus": limits.cpus,
            "--user": limits.user,
        }
        for option, value in given.items():
            if value is not None:
                raise UsageError(
                    f"The {self.name} runtime cannot apply {option}, because it runs no container.",
                    f"Leave {option} out, or give --image.",
                )


def _swap(command: tuple[str, ...], old: tuple[str, ...], new: tuple[str, ...]) -> tuple[str, ...]:
    return (*new, *command[len(old) :]) if command[: len(old)] == old else command


def _cannot_run(program: str, error: OSError) -> BrokenError:
    if error.errno == errno.ENOEXEC:
        return ArchitectureError(
            f"Cannot run {program}",
            f"Use a program built for this machine ({machine.architecture()}).",
            cause="exec format error.",
        )
    if error.errno == errno.ENOENT and Path(program).exists():
        return BrokenError(
            f"Cannot run {program}", cause="the interpreter or loader that it names does not exist."
        )
    return BrokenError(f"Cannot run {program}", cause=f"{error.strerror}.")
