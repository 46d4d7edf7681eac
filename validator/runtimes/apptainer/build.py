"""Building a SIF file or a sandbox with Apptainer or SingularityCE."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from validator.core.deadline import Deadline
from validator.core.errors import UnavailableError, UsageError, ValidatorError, os_errors_as
from validator.core.files import move_over
from validator.core.progress import Progress
from validator.runtimes.apptainer.engine import ApptainerEngine
from validator.runtimes.build_log import BuildLog, lines_of
from validator.runtimes.docker.engine import connect
from validator.runtimes.host.child import start_child
from validator.runtimes.host.scratch import record_group, scratch_folder, sweep

_STEP = re.compile(r"INFO: +(?P<stage>.*?)\.*$|\+ (?P<command>.*)")
_NOT_THE_DEFINITION = {
    r"Requesting capability set": (
        "Building as root needs every Linux capability, and this process lacks one. "
        "Build as an ordinary user, or in a privileged container."
    ),
    r"could not use fakeroot|must be the root user|user namespace": (
        "Ask an administrator to add your user to /etc/subuid and to enable user namespaces. "
        "Or build on another machine."
    ),
    r"(?i)no space left on device": "Set APPTAINER_TMPDIR to a folder with more free space.",
    r"conveyor failed to get": "Check the base image's name and tag, and log in if it is private.",
}


def build_sif(engine: ApptainerEngine, text: str, folder: Path, output: Path, progress: Progress) -> None:
    """Replace `output` in one step. `folder` is where the definition's relative paths start."""
    output = output.resolve()
    sweep(output.parent)
    with scratch_folder(output.parent) as beside, engine.workspace() as workspace:
        _build(engine, text, folder, (str(beside / "image.sif"),), workspace, progress)
        with os_errors_as(UsageError, f"Cannot write {output}"):
            move_over(beside / "image.sif", output)


@contextmanager
def temporary_sandbox(
    engine: ApptainerEngine, text: str, folder: Path, arguments: Mapping[str, str], progress: Progress
) -> Iterator[Path]:
    """An image as a folder, which spares the minutes that compressing a SIF takes."""
    options = [f"--build-arg={name}={value}" for name, value in arguments.items()]
    with engine.workspace() as workspace:
        _build(engine, text, folder, (*options, "--sandbox", str(workspace / "image")), workspace, progress)
        yield workspace / "image"


def _build(
    engine: ApptainerEngine,
    text: str,
    folder: Path,
    target: tuple[str, ...],
    workspace: Path,
    progress: Progress,
) -> None:
    definition = workspace / "image.def"
    definition.write_text(text, encoding="utf-8")
    env = engine.environment(workspace)
    options = []
    if not engine.is_apptainer and os.geteuid():  # Apptainer implies it
        options.append("--fakeroot")
    if re.search(r"^\s*bootstrap\s*:\s*docker-daemon", text, re.IGNORECASE | re.MULTILINE):
        options.append("--disable-cache")  # or else it keeps a second copy of a local image for good
        if "DOCKER_HOST" not in env:  # it knows nothing of contexts or of rootless Docker
            with connect("docker") as docker:
                env["DOCKER_HOST"] = docker.url
    log = BuildLog(progress)
    with start_child([engine.path, "build", *options, *target, str(definition)], env, folder) as child:
        record_group(workspace, child.pid)
        for line in lines_of(child):
            if step := _STEP.match(line):
                log.begin(step["stage"] or f"`{step['command']}`")
            else:
                log.add(line.replace(str(definition), "the definition"))
        if child.wait(Deadline(10)).code:
            raise _failure(log)


def _failure(log: BuildLog) -> ValidatorError:
    own_words = "\n".join(line for line in log.output if line.startswith(("FATAL", "ERROR")))
    for sign, fix in _NOT_THE_DEFINITION.items():
        if re.search(sign, own_words):
            return log.failure(fix, UnavailableError)
    return log.failure()
