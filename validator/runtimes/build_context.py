"""What a Docker build is given."""

import tarfile
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from docker.utils.build import exclude_paths

from validator.core.errors import UnavailableError
from validator.core.text import read_text

DOCKERFILE = ".validate-serving.Dockerfile"


@dataclass(frozen=True)
class Recipe:
    """A Dockerfile, and the folders that together are its context."""

    text: str
    context: Path | None = None  # the user's own
    ignore_file: Path | None = None  # filters `context`, if it exists
    staged: Path | None = None  # files that we put together
    classic: bool = False  # known to need nothing of BuildKit

    def ignored(self) -> list[str]:
        if not self.ignore_file or not self.ignore_file.is_file():
            return []
        lines = read_text(self.ignore_file, "the ignore file").split("\n")
        return [line.strip() for line in lines if line.strip() and not line.startswith("#")]


def pack(recipe: Recipe, archive: Path) -> None:
    """Write the context, with the Dockerfile in it as DOCKERFILE."""
    text = recipe.text.encode()
    try:
        # The docker command does not recognise a tar file on its input that begins with a PAX header.
        with tarfile.open(archive, "w", format=tarfile.GNU_FORMAT) as tar:
            if recipe.context:
                for name in sorted(exclude_paths(str(recipe.context), recipe.ignored(), DOCKERFILE)):
                    # The context may hold the temporary folder, and .dockerignore has done its work.
                    if not (recipe.context / name).is_relative_to(archive.parent) and name != ".dockerignore":
                        tar.add(recipe.context / name, name, recursive=False)
            for entry in sorted(recipe.staged.iterdir()) if recipe.staged else ():
                tar.add(entry, entry.name)
            _add(tar, DOCKERFILE, text)
            _add(tar, ".dockerignore", f"{DOCKERFILE}\n.dockerignore\n".encode())  # or `COPY .` takes them
    except OSError as error:
        raise UnavailableError(
            f"Cannot put {error.filename or 'the files'} into the build's context",
            "List what the build does not need in .dockerignore.",
            cause=f"{error.strerror}.",
        ) from error


def with_packed_context(command: tuple[str, ...], recipe: Recipe, scratch: Path) -> tuple[str, ...]:
    """A build command, completed so that it reads the context from its standard input."""
    archive = scratch / "context.tar"
    pack(recipe, archive)
    return ("/bin/sh", "-c", 'exec "$@" < "$0"', str(archive), *command, f"--file={DOCKERFILE}", "-")


def _add(tar: tarfile.TarFile, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(content)
    tar.addfile(member, BytesIO(content))
