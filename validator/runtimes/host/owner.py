"""Marks on what a run makes, by which a later run can tell whether the maker is still alive."""

import hashlib
import os
import re
from contextlib import suppress

from validator.runtimes.host import procfs


def mark() -> str:
    """This process, in a form that no other process on any machine shares."""
    status = procfs.status(os.getpid())
    return f"{_place()}-{os.getpid()}-{status.started}" if status else "unknown"


def is_alive(owner: str) -> bool | None:
    """None if it cannot be seen from here: on another machine, in another container, or another user's."""
    parts = re.fullmatch(r"(\w+)-(\d+)-(\d+)", owner, re.ASCII)
    if not parts or parts[1] != _place():
        return None
    status = procfs.status(int(parts[2]))
    return status is not None and status.started == int(parts[3])


def _place() -> str:
    """The boot, the PID namespace and the user: /proc may be set to hide other users' processes."""
    namespace = 0
    with suppress(OSError):
        namespace = (procfs.PROC / "self/ns/pid").stat().st_ino
    boot = procfs.read("sys", "kernel/random/boot_id")
    return hashlib.sha256(f"{boot} {namespace} {os.getuid()}".encode()).hexdigest()[:12]
