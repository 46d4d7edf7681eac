"""Files out of a container and into one."""

import posixpath
import shlex
from collections.abc import Iterator
from pathlib import PurePosixPath

from validator.core.deadline import Deadline
from validator.core.deployment import Mount
from validator.core.errors import UnavailableError
from validator.core.text import shorten
from validator.runtimes.archive import END, pack
from validator.runtimes.files import CHUNK
from validator.runtimes.interface import FileInfo
from validator.runtimes.kubernetes.manifest import FILES_FOLDER, RECEIVED, RECEIVER
from validator.runtimes.kubernetes.pod import Pod
from validator.runtimes.kubernetes.shell import Shell
from validator.runtimes.kubernetes.status import refusal
from validator.runtimes.launches import missing_mount_points
from validator.runtimes.shell_files import ShellFiles


class PodFiles(ShellFiles):
    """What a container's user can see, the template's volumes included."""

    def __init__(self, pod: Pod, container: str, deadline: Deadline) -> None:
        self._pod, self._container = pod, container
        self._shell = Shell(pod, container)
        super().__init__(self._shell.ask, deadline)

    def read(self, path: str) -> Iterator[bytes]:
        found = self.require(path, is_dir=False)
        if found.size <= CHUNK:
            content = self._shell.ask(f"cat {shlex.quote(found.path)}", self._deadline)
            if len(content) == found.size:
                yield content
                return
        yield from self._stream(found)

    def close(self) -> None:
        self._shell.close()

    def _stream(self, file: FileInfo) -> Iterator[bytes]:
        # The end of a long output can be lost if the command exits first, so it waits for the end of input.
        script = 'cat "$0" && cat >/dev/null' if file.size > CHUNK else 'cat "$0"'
        with self._pod.execute(self._container, "sh", "-c", script, file.path) as pipe:
            chunk, count = bytearray(), 0
            while data := pipe.receive(self._deadline):
                chunk += data
                count += len(data)
                if count >= file.size:
                    pipe.end_input()
                if len(chunk) >= CHUNK:
                    yield bytes(chunk)
                    chunk.clear()
            code, _, errors = pipe.finish(self._deadline)
        if code or count < file.size:
            why = shorten(errors) or "the connection was lost"
            raise UnavailableError(f"Cannot read {file.path} from the image", cause=why)
        yield bytes(chunk)


def copy_in(pod: Pod, mounts: list[Mount], deadline: Deadline) -> None:
    """Give the waiting init container the mounts, each under its number, and let the Pod go on."""
    # The files become the container's user's: only root could keep their owners, and few Pods are root.
    steps = [
        f"cd {FILES_FOLDER}",
        "tar -xpof -",
        "cat >/dev/null",
        *_mount_points(mounts),
        "echo copied",
        f": >{RECEIVED}",
    ]
    pieces = (piece for index, mount in enumerate(mounts) for piece in pack(mount.source, str(index), {}))
    with pod.execute(RECEIVER, "sh", "-c", " && ".join(steps)) as pipe:
        if all(pipe.send(piece, deadline) for piece in pieces):
            pipe.send(END, deadline)
        pipe.end_input()
        code, output, errors = pipe.finish(deadline)
    # The container ends as soon as the files are there, which can kill the command before it has exited.
    if code and "copied" not in output:
        if "command terminated" not in errors:
            raise refusal(errors)
        raise UnavailableError("Cannot copy the files into the Pod", cause=shorten(errors))


def _mount_points(mounts: list[Mount]) -> Iterator[str]:
    """Commands that make the places for inner mounts, which the node cannot make in a read-only one."""
    for index, outer in enumerate(mounts):
        for inner in missing_mount_points(outer, mounts):
            place = PurePosixPath(inner.target).relative_to(outer.target)
            above = next((part for part in place.parents if (outer.source / part).is_dir()), PurePosixPath())
            folder, path = (shlex.quote(posixpath.join(str(index), part)) for part in (above, place))
            make = f"mkdir -p {path}"
            if not inner.source.is_dir():
                make = f"mkdir -p {shlex.quote(posixpath.join(str(index), place.parent))} && : >{path}"
            yield f"mode=$(stat -c %a {folder}) && chmod u+w {folder} && {make} && chmod $mode {folder}"
