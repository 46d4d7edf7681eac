"""The files inside a SIF, read with unsquashfs: nothing is mounted or run."""

import os
import posixpath
import re
import shutil
import struct
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from validator.core.deadline import Deadline
from validator.core.errors import BrokenError, UnavailableError, UsageError, os_errors_as
from validator.core.text import shorten
from validator.runtimes.apptainer.engine import ApptainerEngine
from validator.runtimes.files import CHUNK, TreeFiles
from validator.runtimes.host.child import run_child
from validator.runtimes.interface import FileInfo

_HEADER = struct.Struct("<32x10s3x2sx40xqq")  # magic, architecture, number of descriptors, their offset
_DESCRIPTOR = struct.Struct("<i?12xqq168xii376x")  # type, used, offset, size, file system, role
_PARTITION, _SQUASHFS, _ROOT = 0x4004, 1, 2
_ARCHITECTURES = {
    b"01": "386",
    b"02": "amd64",
    b"03": "arm",
    b"04": "arm64",
    b"06": "ppc64le",
    b"11": "s390x",
}
_ROW = re.compile(r"([-dl])\S{9} \S+ +(\d+) \d{4}-\d\d-\d\d \d\d:\d\d (/.*)")


@dataclass(frozen=True)
class Sif:
    path: Path
    architecture: str | None
    offset: int | None  # of the root file system, if that is a plain SquashFS


def read_sif(path: Path) -> Sif:
    with os_errors_as(UsageError, f"Cannot read {path}"):
        with path.open("rb") as file:
            start = file.read(1 << 20)
        length = path.stat().st_size
    if start.startswith(b"hsqs"):
        return Sif(path, None, 0)
    if start[32:41] != b"SIF_MAGIC" or len(start) < _HEADER.size:
        what = "a Git LFS pointer" if start.startswith(b"version https://git-lfs") else "not a SIF image"
        raise BrokenError(
            f"{path} is {what if start else 'empty'}.",
            "Fetch the image again. For the output of `docker save`, write docker-archive:FILE.",
        )
    _, architecture, count, first = _HEADER.unpack_from(start)
    table = start[first : first + count * _DESCRIPTOR.size]
    whole = table[: len(table) - len(table) % _DESCRIPTOR.size]
    for kind, used, offset, size, system, role in _DESCRIPTOR.iter_unpack(whole):
        if used and kind == _PARTITION and role == _ROOT and offset + size <= length:
            return Sif(path, _ARCHITECTURES.get(architecture), offset if system == _SQUASHFS else None)
    raise BrokenError(
        f"{path} does not contain a complete root file system",
        "Fetch or build the image again, without --oci.",
        cause="the file is truncated, or is in the OCI-SIF format.",
    )


def find_unsquashfs(engine: ApptainerEngine, deadline: Deadline) -> str | None:
    """One that can print a single file: 4.5 or later. The engine needs one too, and may bring its own."""
    home = Path(engine.path).resolve().parent
    for folder in (str(home), str(home.parent / "libexec/apptainer/bin"), None, "/usr/sbin"):
        if path := shutil.which("unsquashfs", path=folder):
            version = re.search(r"version (\d+)\.(\d+)", run_child([path, "-version"], deadline).stdout)
            if version and (int(version[1]), int(version[2])) >= (4, 5):
                return path
    return None


class SifFiles(TreeFiles):
    def __init__(self, unsquashfs: str, sif: Sif, deadline: Deadline) -> None:
        super().__init__(deadline)
        self._command = [unsquashfs, "-no-wildcards", "-offset", str(sif.offset)]
        self._path = str(sif.path)
        self._folders: dict[str, dict[str, FileInfo | str]] = {}

    def entry(self, path: str) -> FileInfo | str | None:
        folder, name = posixpath.split(path)
        return self.list_folder(folder).get(name)

    def read(self, path: str) -> Iterator[bytes]:
        found, length = self.require(path, is_dir=False), 0
        command = [*self._command, "-cat", self._path, found.path]
        # It needs no watchdog: it dies with the pipe.
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as reader:
            try:
                while reader.stdout and (chunk := reader.stdout.read(CHUNK)):
                    self._deadline.remaining()
                    length += len(chunk)
                    yield chunk
            finally:
                reader.kill()
        if length != found.size:
            raise UnavailableError(f"unsquashfs could not read {path} from {self._path}.")

    def list_folder(self, folder: str) -> dict[str, FileInfo | str]:
        if folder not in self._folders:
            self._folders[folder] = self._list(folder)
        return self._folders[folder]

    def _list(self, folder: str) -> dict[str, FileInfo | str]:
        options = ["-lln", "-dest", "/.", "-max-depth", str(len(Path(folder).parts)), self._path]
        if folder != "/":
            options.append(folder)
        done = run_child([*self._command, *options], self._deadline)
        if done.exit.code:
            raise BrokenError(f"Cannot read the files of {self._path}", cause=shorten(done.stderr))
        entries: dict[str, FileInfo | str] = {}
        for row in filter(None, map(_ROW.fullmatch, done.stdout.split("\n"))):
            kind, size, path = row[1], int(row[2]), row[3].removeprefix("/.")
            entry: FileInfo | str = FileInfo(path, kind == "d", size)
            if kind == "l":  # `NAME -> TARGET`, where the size is the target's length
                raw = os.fsencode(path)
                path, entry = os.fsdecode(raw[: -size - 4]), os.fsdecode(raw[-size:])
            if posixpath.dirname(path) == folder:
                entries[posixpath.basename(path)] = entry
        return entries
