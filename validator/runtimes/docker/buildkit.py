"""Building with BuildKit, which only the `docker` command can drive."""

import os
import re
import shutil
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from validator.core.deadline import Deadline
from validator.core.errors import DeadlineError, UnavailableError
from validator.runtimes.build_log import BuildLog, lines_of
from validator.runtimes.docker.build_context import BuildContext, with_packed_context
from validator.runtimes.docker.endpoints import rootless_docker
from validator.runtimes.docker.engine import DockerEngine
from validator.runtimes.host.child import run_child, start_child
from validator.runtimes.host.scratch import scratch_folder

_LINE = re.compile(r"#(\d+) (?:\d+\.\d+ )?(.*)")
_BOOKKEEPING = re.compile(r"sha256:\w+$|DONE [\d.]+s$|CACHED$|\.\.\.$")


def find_command(engine: DockerEngine) -> tuple[str, ...] | None:
    """The start of a command that builds with BuildKit and leaves the image in the daemon."""
    program = shutil.which("docker")
    if engine.is_podman or not program or os.environ.get("DOCKER_BUILDKIT") == "0":
        return None
    with suppress(OSError, DeadlineError):
        if run_child([program, "buildx", "version"], Deadline(20)).exit.code == 0:
            return (program, "build", "--load")
        version = re.match(r"Docker version (\d+)", run_child([program, "--version"], Deadline(20)).stdout)
        if version and 19 <= int(version[1]) < 23:  # these have BuildKit's client built in
            return (program, "build")
    return None


def build(
    engine: DockerEngine, command: tuple[str, ...], context: BuildContext, tag: str, log: BuildLog
) -> None:
    env = {**os.environ, "DOCKER_BUILDKIT": "1"}
    if engine.url == rootless_docker():  # we found it by ourselves
        env["DOCKER_HOST"] = engine.url
    with scratch_folder() as scratch:
        argv = _with_context(
            (*command, "--progress=plain", f"--tag={tag}", *context.options()), context, scratch
        )
        with start_child(argv, env) as child:
            _follow(lines_of(child), log)
            if child.wait(Deadline(10)).code == 0:
                return
    if re.search(r"load metadata for|resolve image config", log.step or ""):
        raise log.failure("Check the image's name and tag, and log in if it is private.", UnavailableError)
    raise log.failure()


def _with_context(command: tuple[str, ...], context: BuildContext, scratch: Path) -> tuple[str, ...]:
    if context.staged or not context.folder:
        return with_packed_context(command, context, scratch)
    # Given a folder, BuildKit reads only the files that the build uses.
    (scratch / "Dockerfile").write_text(context.text, encoding="utf-8")
    (scratch / "Dockerfile.dockerignore").write_text("\n".join(("#", *context.ignored())), encoding="utf-8")
    return (*command, f"--file={scratch / 'Dockerfile'}", str(context.folder))


def _follow(lines: Iterable[str], log: BuildLog) -> None:
    """Steps run side by side, so each line bears its step's number. Leaves `log` at the one that failed."""
    steps: dict[str, str] = {}
    said: defaultdict[str, deque[str]] = defaultdict(lambda: deque(maxlen=log.output.maxlen))
    failed = None
    for line in lines:
        match = _LINE.match(line)
        number, text = match.groups() if match else ("", line)
        if number and number not in steps:
            steps[number] = text
            log.begin(text)
        elif text != steps.get(number) and not _BOOKKEEPING.match(text) and failed is None:
            said[number].append(text)
            if number and text.startswith("ERROR"):
                failed = number
    log.step = steps.get(failed or "")
    for text in said[failed or ""]:
        log.add(text)
