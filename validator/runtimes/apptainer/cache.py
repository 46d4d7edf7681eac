"""Images converted for Apptainer, kept between runs.

images/SOURCE/lock              held while looking or converting, so that parallel runs convert once
images/SOURCE/VERSION/image     never changed once it is there
images/SOURCE/VERSION/lock      shared by the runs that use it; an old version goes when nobody does
"""

import fcntl
import hashlib
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from validator.core.deadline import Deadline
from validator.core.errors import UnavailableError, os_errors_as
from validator.core.files import cache_folder
from validator.runtimes.host.scratch import remove_tree, scratch_folder, sweep

MORE_SPACE = (
    "Set VALIDATE_SERVING_CACHE, and APPTAINER_TMPDIR if you use it, to a folder with enough free space."
)


def images_folder(site_cache: Path | None) -> Path:
    """An image takes gigabytes, so the place that a site has chosen for them goes before the home folder."""
    if site_cache and not os.environ.get("VALIDATE_SERVING_CACHE"):
        return site_cache / "validate-serving/images"
    return cache_folder().absolute() / "images"


@contextmanager
def cached_image(
    home: Path,
    source: str,
    version: str | None,
    refresh: bool,
    make: Callable[[Path], None],
    deadline: Deadline,
) -> Iterator[Path]:
    """The converted image, safe from removal during the block. `make` writes one, in a folder of its own.

    `version` is None where it cannot be known without fetching; the newest is then used, unless `refresh`.
    """
    slot = home / _short(source)
    with ExitStack() as held:
        with os_errors_as(UnavailableError, f"Cannot keep the converted image in {home}", MORE_SPACE):
            sweep(home)
            slot.mkdir(parents=True, exist_ok=True)
            with (slot / "lock").open("a") as turn:
                while not _try_lock(turn, fcntl.LOCK_EX):
                    deadline.sleep(0.1)
                entry = None if refresh else _find(slot, version)
                entry = entry or _add(slot / _short(version or uuid.uuid4().hex), make)
                _try_lock(held.enter_context((entry / "lock").open("a+")), fcntl.LOCK_SH)
                _prune(slot, entry)
        yield entry / "image"


def _find(slot: Path, version: str | None) -> Path | None:
    images = slot.glob(f"{_short(version) if version else '*'}/image")
    whole = [image.parent for image in images if image.is_file() or (image / ".singularity.d").is_dir()]
    return max(whole, key=lambda entry: entry.stat().st_mtime_ns, default=None)


def _add(entry: Path, make: Callable[[Path], None]) -> Path:
    with scratch_folder(entry.parent.parent) as scratch:
        draft = scratch / "draft"
        draft.mkdir()
        make(draft / "image")
        (draft / "lock").touch()
        if entry.exists():  # damaged, or it would have been found
            entry.rename(scratch / "damaged")
        return draft.rename(entry)


def _prune(slot: Path, kept: Path) -> None:
    for entry in slot.iterdir():
        if entry != kept and entry.is_dir():
            with (entry / "lock").open("a") as lock:
                if _try_lock(lock, fcntl.LOCK_EX, otherwise=False):
                    with scratch_folder(slot.parent) as scratch:
                        remove_tree(entry.rename(scratch / "old"))  # so that half of it is never found


def _try_lock(file: IO[str], kind: int, otherwise: bool = True) -> bool:
    """`otherwise` is the answer on a file system that has no locks, as on some clusters."""
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return otherwise
    return True


def _short(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:24]
