"""Temporary folders that do not outlive the run, however it ends."""

import os
import shutil
import signal
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from validator.core.errors import UnavailableError, os_errors_as
from validator.runtimes.host import owner, procfs
from validator.runtimes.host.watchdog import Watchdog

_PREFIX = "validate-serving."
# The pause lets other watchdogs first end the programs that write there.
_REMOVE = ("/bin/sh", "-c", 'sleep 1; chmod -R u+rwX "$1"; rm -rf "$1"', "sh")


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A private folder, named after this process so that `sweep` can tell when it is abandoned."""
    folder = _home(parent) / f"{_PREFIX}{owner.mark()}.{uuid.uuid4().hex[:6]}"
    watchdog = Watchdog([*_REMOVE, str(folder)])
    try:
        with os_errors_as(UnavailableError, f"Cannot make a folder in {folder.parent}"):
            folder.mkdir(mode=0o700, parents=True)
        yield folder
    finally:
        remove_tree(folder)
        watchdog.release()


def record_group(folder: Path, leader: int) -> None:
    """Note a process group in a scratch folder, for `sweep` to end if we and our watchdog both die."""
    if status := procfs.status(leader):
        (folder / f"group.{leader}.{status.started}").touch()


def sweep(parent: Path | None = None) -> None:
    """Remove the scratch folders of this user's dead runs, and end the programs recorded in them."""
    for folder in _home(parent).glob(f"{_PREFIX}*.*"):
        with suppress(OSError, ValueError):  # another run may be sweeping too
            ours = folder.lstat().st_uid == os.getuid() and not folder.is_symlink()
            if ours and owner.is_alive(folder.name.split(".")[1]) is False:
                _end_groups(folder)
                remove_tree(folder)


def remove_tree(folder: Path) -> None:
    """Remove a folder, even one unpacked from an image with read-only folders in it."""
    shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        return
    for parent, names, _ in os.walk(folder):
        for inner in (Path(parent, name) for name in names):
            if not inner.is_symlink():
                with suppress(OSError):
                    inner.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def _end_groups(folder: Path) -> None:
    for record in folder.glob("group.*"):
        leader, started = map(int, record.name.split(".")[1:])
        status = procfs.status(leader)
        if status and status.started == started:
            os.killpg(leader, signal.SIGKILL)


def _home(parent: Path | None) -> Path:
    return (parent or Path(tempfile.gettempdir())).absolute()
