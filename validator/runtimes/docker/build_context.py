"""What a Docker build is given."""

import tarfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path

from docker.utils.build import exclude_paths

from validator.core.errors import UnavailableError
from validator.core.text import read_text

DOCKERFILE = ".validate-serving.Dockerfile"


@dataclass(frozen=True)
class BuildContext:
    """A Dockerfile, and the folders that together are its context."""

    text: str
    folder: Path | None = None  # the user's own
    ignore_file: Path | None = None  # filters `folder`, if it exists
    staged: Path | None = None  # files that we put together
    classic: bool = False  # known to need nothing of BuildKit
    arguments: Mapping[str, str] = field(default_factory=dict, repr=False)
    target: str | None = None

    def options(self) -> list[str]:
        """For `docker build` and `podman build`."""
        arguments = [f"--build-arg={name}={value}" for name, value in self.arguments.items()]
        return [*arguments, f"--target={self.target}"] if self.target else arguments

    def ignored(self) -> list[str]:
        if not self.ignore_file or not self.ignore_file.is_file():
            return []
        lines = read_text(self.ignore_file, "the ignore file").split("\n")
        return [line.strip() for line in lines if line.strip() and not line.startswith("#")]


def pack(context: BuildContext, archive: Path) -> None:
    """Write the context, with the Dockerfile in it as DOCKERFILE."""
    text = context.text.encode()
    try:
        # The docker command does not recognise a tar file on its input that begins with a PAX header.
        with tarfile.open(archive, "w", format=tarfile.GNU_FORMAT) as tar:
            if context.folder:
                for name in sorted(exclude_paths(str(context.folder), context.ignored(), DOCKERFILE)):
                    # The context may hold the temporary folder, and .dockerignore has done its work.
                    if not (context.folder / name).is_relative_to(archive.parent) and name != ".dockerignore":
                        tar.add(context.folder / name, name, recursive=False)
            if context.staged:
                for entry in sorted(context.staged.iterdir()):
                    tar.add(entry, entry.name)
            _add(tar, DOCKERFILE, text)
            _add(tar, ".dockerignore", f"{DOCKERFILE}\n.dockerignore\n".encode())  # or `COPY .` takes them
    except OSError as error:
        raise UnavailableError(
            f"Cannot put {error.filename or 'the files'} into the build's context",
            "List what the build does not need in .dockerignore.",
            cause=f"{error.strerror}.",
        ) from error


def with_packed_context(command: tuple[str, ...], context: BuildContext, scratch: Path) -> tuple[str, ...]:
    """A build command, completed so that it reads the context from its standard input."""
    archive = scratch / "context.tar"
    pack(context, archive)
    return ("/bin/sh", "-c", 'exec "$@" < "$0"', str(archive), *command, f"--file={DOCKERFILE}", "-")


def _add(tar: tarfile.TarFile, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(content)
    tar.addfile(member, BytesIO(content))
