"""Writing files whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path


def write_whole(path: Path, data: bytes) -> None:
    """Replace `path` in one step, so that no reader sees half a file. Raises OSError."""
    if path.exists() and not path.is_file():  # /dev/stdout or a pipe cannot be renamed over
        path.write_bytes(data)
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        draft.touch(0o600 if path.exists() else 0o666)  # the old file's mode may be there to hide the data
        draft.write_bytes(data)
        move_over(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def move_over(draft: Path, path: Path) -> None:
    """In one rename. A file that was there keeps its mode. Raises OSError."""
    if path.exists():
        shutil.copymode(path, draft)
    draft.replace(path)


def is_same_file(one: Path, other: Path) -> bool:
    """Through symbolic and hard links. Neither has to exist."""
    try:
        return one.samefile(other)
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)


def new_answers_file(path: Path, request_files: Iterable[Path]) -> Path:
    """Where `--write-expected` writes: beside its file, if the run's requests come from that one."""
    if path.is_file() and any(is_same_file(path, other) for other in request_files):
        return path.with_name(f"{path.stem}.new{path.suffix}")
    return path


def cache_folder() -> Path:
    """Where facts about images are kept between runs."""
    if chosen := os.environ.get("VALIDATE_SERVING_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "validate-serving"


def open_to_all(folder: Path) -> None:
    """Let a container's user, whoever that is, read a tree that we made."""
    for path in (folder, *folder.rglob("*")):
        if not path.is_symlink():
            path.chmod(0o755 if path.is_dir() else 0o644)


def is_inside(path: Path, model: Path | None) -> bool:
    if model is None:
        return False
    folder = model.parent if model.is_file() else model
    return path.resolve().is_relative_to(folder.resolve())
