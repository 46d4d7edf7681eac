"""Building with the `podman` command. Podman's service runs a step to its end even if we hang up."""

import os
import shutil
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from validator.core.deadline import Deadline
from validator.runtimes.build_log import lines_of
from validator.runtimes.docker.build_context import BuildContext, with_packed_context
from validator.runtimes.docker.endpoints import podman_endpoints
from validator.runtimes.docker.engine import DockerEngine
from validator.runtimes.host import procfs
from validator.runtimes.host.child import Child, start_child
from validator.runtimes.host.scratch import scratch_folder

_WAIT_SECONDS = 10.0


def find_program(engine: DockerEngine) -> str | None:
    """`podman`, if it keeps its images where this engine does."""
    return shutil.which("podman") if engine.is_private or engine.url in podman_endpoints() else None


def build(program: str, context: BuildContext, tag: str, on_line: Callable[[str], None]) -> bool:
    """Whether it succeeded. `on_line` gets each line of output."""
    command = (program, "build", "--format=docker", "--force-rm", f"--tag={tag}", *context.options())
    with scratch_folder() as scratch:
        argv = with_packed_context(command, context, scratch)
        with start_child(argv, {**os.environ, "TMPDIR": str(scratch)}) as child:
            try:
                for line in lines_of(child):
                    on_line(line)
            finally:
                _fail_the_step(child)
            return child.wait(Deadline(_WAIT_SECONDS)).code == 0


def _fail_the_step(child: Child) -> None:
    """Podman removes its working containers after a failed step, but not after a signal."""
    end = time.monotonic() + _WAIT_SECONDS
    while child.exit() is None and time.monotonic() < end:
        for pid in child.pids():
            with suppress(OSError):
                if _pid_namespace(pid) != _pid_namespace(child.pid):
                    os.kill(pid, signal.SIGKILL)
        time.sleep(0.05)


def _pid_namespace(pid: int) -> int:
    return (procfs.PROC / str(pid) / "ns/pid").stat().st_ino
