"""Telling the engine's own failures from the program's. Both may exit with 255."""

import re
from collections.abc import Iterable

from validator.core.errors import ArchitectureError, BrokenError, UnavailableError, UsageError, ValidatorError
from validator.core.text import shorten
from validator.runtimes.build_log import plain

# The engine pads the level to a fixed width, which a program's own "FATAL: " does not have.
_COMPLAINT = re.compile(r"(?:FATAL:   |ERROR  : |Error for command \"\w+\": )(\S.*)")
_CANNOT_RUN = re.compile(r"stat /|\".*\": executable file not found|permission denied|is a directory|exec /")
_CANNOT_MOUNT = re.compile(r"fuse|loop device|squashfs", re.IGNORECASE)


class SifMountError(UnavailableError):
    """This machine cannot mount a SIF. The same image may run as a sandbox."""


def complaint(lines: Iterable[str]) -> str | None:
    matches = (_COMPLAINT.match(plain(line)) for line in lines)
    return next((shorten(match[1], 600) for match in matches if match), None)


def engine_failure(code: int, lines: list[str], engine: str) -> ValidatorError | None:
    """The error to raise if the program never ran."""
    why = complaint(lines) if code in (1, 255) else None
    if code in (2, 126, 127) and any("\x7fELF" in line for line in lines[:1]):
        why = "exec format error"  # the engine hands what the kernel rejects to the shell, as a script
    if why is None:
        return None
    if "cgroup" in why or re.search("unknown flag: --(memory|cpus)", why):
        return UsageError(f"{engine} cannot apply limits here: {why}", "Leave out --memory and --cpus.")
    if re.search("exec format error|image targets|image's architecture", why):
        return ArchitectureError(
            "This machine cannot run the image's program",
            "Use an image built for this architecture.",
            cause=why,
        )
    if _CANNOT_RUN.match(why):
        return BrokenError("The image's entrypoint cannot be run", "Check the image's %runscript.", cause=why)
    kind = SifMountError if _CANNOT_MOUNT.search(why) else UnavailableError
    return kind(f"{engine} could not start the container", cause=why)
