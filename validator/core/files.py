"""Writing files whole or not at all."""

import os
import uuid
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
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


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
