"""How an image starts, learned from a Pod that runs it, since the API does not say."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import closing

from validator.core.deadline import Deadline
from validator.core.errors import BrokenError, UnavailableError
from validator.core.progress import Progress
from validator.core.text import listing, shorten
from validator.runtimes.host.machine import architecture
from validator.runtimes.interface import ImageInfo
from validator.runtimes.kubernetes import status
from validator.runtimes.kubernetes.manifest import (
    HELD,
    MARKER,
    SECRET,
    WITH_CMD,
    WITH_MARKER,
    PodFactory,
)
from validator.runtimes.kubernetes.pod import Pod
from validator.runtimes.kubernetes.shell import Process, Shell
from validator.runtimes.kubernetes.spec import Json, expand, secret_mounts
from validator.runtimes.kubernetes.status import fault_in
from validator.runtimes.kubernetes.template import PodTemplate
from validator.runtimes.shell_files import words

_TOOLS = ("cat", "chmod", "env", "mkdir", "readlink", "sleep", "stat", "tar")
_ADD_TOOLS = "Add them to a copy of the image, or validate it with --runtime docker."
_NOT_THE_IMAGES = re.compile(r"HOSTNAME|HOME|KUBERNETES_(SERVICE_(HOST|PORT\w*)|PORT(_\d+_TCP\w*)?)")


def await_reader(pod: Pod, container: str, deadline: Deadline, progress: Progress | None) -> None:
    """Wait for a container that only sleeps. If that fails, the fault is not the deployment's."""
    pod.wait_for(container, deadline, progress, _has_settled)
    if '"sh"' in (status.start_failure(pod.current(), container) or ""):
        raise UnavailableError(
            f"The Kubernetes runtime needs sh, {listing(_TOOLS, 9)} in the image.", _ADD_TOOLS
        )
    pod.wait_for(container, deadline)
    if ended := status.state_of(pod.current(), container).get("terminated"):
        said = shorten(ended.get("message", "")) or f"exit status {ended['exitCode']}"
        fix = "Choose a node of the image's architecture in a manifest." if "format" in said else None
        raise UnavailableError("The image's shell cannot run on the node", fix, cause=said)


def image_id(pod: Json, container: str) -> str | None:
    found = re.search(r"sha256:[0-9a-f]{64}$", status.container_status(pod, container).get("imageID", ""))
    return found[0] if found else None


def inspect(pod: Pod, factory: PodFactory, deadline: Deadline) -> ImageInfo:
    """Read a Pod made by `PodFactory.inspection`."""
    template = factory.template
    with closing(Shell(pod, factory.container)) as shell:
        script = f"for t in {' '.join(_TOOLS)}; do command -v $t >/dev/null || printf '%s ' $t; done; echo"
        answer = shell.ask(f"{script}; echo $(uname -m); echo $(id -u); pwd", deadline)
        missing, machine, uid, workdir = answer.decode(errors="replace").removesuffix("\n").split("\n", 3)
        if missing:
            raise UnavailableError(
                f"The Kubernetes runtime needs {listing(missing.split(), 9)} in the image.", _ADD_TOOLS
            )
        env = shell.environment("$$", deadline)
        own = ((), ()) if template.container.get("command") else _own_command(pod, shell, deadline)
        secrets = [*_secret_files(shell, template, deadline)]
    secrets += [(name.removeprefix(SECRET), text) for name, text in env.items() if name.startswith(SECRET)]
    env = {
        name: text
        for name, text in env.items()
        if not name.startswith(SECRET) and not _NOT_THE_IMAGES.fullmatch(name)
    }
    entrypoint, cmd = laid_over(*own, template, env)
    current = pod.current()
    digest = image_id(current, factory.container)
    notes = [f"Using Kubernetes namespace {current['metadata']['namespace']}.", *template.notes]
    return ImageInfo(
        digest=digest,
        entrypoint=entrypoint,
        cmd=cmd,
        env=env,
        workdir=workdir,
        user=None if uid in ("", "0") else uid,
        host_architecture=architecture(machine) if machine else None,
        notes=tuple(notes),
        resources=template.resources,
        volumes=tuple(mount["mountPath"] for mount in template.container.get("volumeMounts", [])),
        secrets=tuple(secrets),
    )


def _secret_files(shell: Shell, template: PodTemplate, deadline: Deadline) -> Iterator[tuple[str, str]]:
    for path in secret_mounts(template.pod, template.container):
        show = """show() { if [ -d "$1" ]; then for each in "$1"/* "$1"/.[!.]*; do show "$each"; done
            else cat "$1" && printf '\\0'; fi; }"""
        yield from ((path, text) for text in words(shell.ask(f"{show}; show {shlex.quote(path)}", deadline)))


def laid_over(
    entrypoint: tuple[str, ...], cmd: tuple[str, ...], template: PodTemplate, env: Mapping[str, str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The entrypoint and CMD under a template. Its `args` join the entrypoint: a launch's follow."""
    command, args = (
        tuple(expand(word, env) for word in template.container.get(key, [])) for key in ("command", "args")
    )
    if not command and not args:
        return entrypoint, cmd
    return (*(command or entrypoint), *args), ()


def as_executed(process: Process) -> tuple[str, ...]:
    """A command line less the interpreter, and its one option, that the kernel puts before a script."""
    names = [posixpath.basename(word).encode(errors="surrogateescape")[:15] for word in process.argv[:3]]
    return process.argv[names.index(process.name) :] if process.name in names else process.argv


def _has_settled(pod: Json, container: str) -> bool:
    return status.has_started(pod, container) or status.start_failure(pod, container) is not None


def _own_command(pod: Pod, shell: Shell, deadline: Deadline) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The image's ENTRYPOINT and CMD, from the two containers that are held at their start."""
    for container in (WITH_MARKER, WITH_CMD):
        pod.wait_for(container, deadline, settled=_has_settled)
    firsts = [process for process in shell.processes(deadline) if process.parent == 0]
    held = {shell.environment(process.pid, deadline).get(HELD): process for process in firsts}
    lines = []
    for container in (WITH_MARKER, WITH_CMD):
        failure = status.start_failure(pod.current(), container) or ""
        if container in held:
            lines.append(as_executed(held[container]))
            shell.ask(f"kill -s KILL {held[container].pid}", deadline)
        elif MARKER in failure or "no command specified" in failure:
            lines.append(())
        else:
            raise _unreadable(pod, container, deadline)
    entrypoint = tuple(word for word in lines[0] if word != MARKER)
    return entrypoint, lines[1][len(entrypoint) :]


def _unreadable(pod: Pod, container: str, deadline: Deadline) -> BrokenError | UnavailableError:
    pod.wait_for(container, deadline)  # raises if the engine could not start it
    for _ in range(50):
        if ended := status.state_of(pod.current(), container).get("terminated"):
            if re.match(r"exec \S+: ", said := ended.get("message", "")):
                return fault_in(said)("The container cannot start", cause=shorten(said))
            break
        deadline.sleep(0.1)
    return UnavailableError(
        "Cannot find out the image's entrypoint",
        "Set it as the container's `command` in a manifest, and give that with --deployment.",
        cause="it is a statically linked program, and it exited before its command line could be read.",
    )
