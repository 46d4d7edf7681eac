"""Putting an image's files where any builder can take them."""

import shutil
import stat
from collections.abc import Sequence
from pathlib import Path

from validator.core.deployment import Mount
from validator.core.errors import UsageError


def stage(copies: Sequence[Mount], places: Sequence[Path]) -> None:
    """Copy each source to its place, with links followed, readable by whichever user the server runs as."""
    for copy, place in zip(copies, places, strict=True):
        try:
            _copy(copy.source, place, (place.parent.resolve(),))
        except OSError as error:
            raise UsageError(
                f"Cannot copy {error.filename or copy.source} into the image: {error.strerror or error}."
            ) from error


def is_public(path: Path) -> bool:
    """Whether every user can read the file, or list and enter the folder."""
    needed = stat.S_IROTH | stat.S_IXOTH if path.is_dir() else stat.S_IROTH
    return path.exists() and path.stat().st_mode & needed == needed


def _copy(source: Path, place: Path, around: tuple[Path, ...]) -> None:
    mode = source.stat().st_mode
    if stat.S_ISDIR(mode):
        if (real := source.resolve()) in around:
            raise UsageError(
                f"Cannot copy {source} into the image: it links to a folder that is already being copied."
            )
        place.mkdir()
        place.chmod(0o755)
        for entry in source.iterdir():
            _copy(entry, place / entry.name, (*around, real))
    elif stat.S_ISREG(mode):
        shutil.copyfile(source, place)
        place.chmod(0o755 if mode & stat.S_IXUSR else 0o644)
