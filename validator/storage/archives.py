"""Unpacking a .tar.gz, .tar or .zip file, within limits, and writing nothing outside one folder."""

import gzip
import lzma
import os
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, cast

from validator.core.errors import UsageError
from validator.runtimes.files import CHUNK, Extraction
from validator.savedmodel import formats

SUFFIXES = (".tar.gz", ".tgz", ".tar", ".zip")

_MOST_HEADER_BYTES = 4 * CHUNK
_MOST_LINK_BYTES = 4096
_MOST_PADDING_CHUNKS = 64
_PACK_AGAIN = "Download or pack it again."
# What the standard library raises for content that makes no sense. gzip's and bz2's are OSErrors.
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(EOFError, OSError, ValueError, OverflowError, IndexError, RuntimeError),
)

Parts = tuple[str, ...]


def is_archive(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def unpack(archive: Path, destination: Path, shown: str) -> None:
    """`shown` is the archive's name for the user.

    Raises UsageError if it is damaged or leads out of `destination`, and UnavailableError beyond a limit.
    """
    try:
        start, kind = formats.head(archive), formats.identify_content(archive)
    except OSError as error:
        raise UsageError(f"Cannot read {shown}: {error.strerror}.") from error
    if kind not in (None, formats.ARCHIVE):
        raise UsageError(f"{shown} is {kind.what}.", kind.fix)
    unpacking = _Unpacking(destination, shown)
    try:
        if start.startswith(b"PK"):
            _unpack_zip(archive, unpacking)
        else:
            _unpack_tar(archive, unpacking, is_gzipped=start.startswith(b"\x1f\x8b"))
        unpacking.make_links()
    except _DAMAGE as error:
        raise _damaged(shown, error) from error


class _Unpacking:
    """Links are made last, so that nothing is ever written through one."""

    def __init__(self, destination: Path, shown: str) -> None:
        self._destination, self._shown = destination, shown
        self._extraction = Extraction(destination, shown)
        self._links: dict[Parts, str] = {}
        self._extraction.folder(())

    def folder(self, name: str) -> None:
        self._extraction.folder(self._parts(name))

    def file(self, name: str, length: int, content: IO[bytes]) -> None:
        self._extraction.file(self._parts(name), length, self._chunks(content))

    def hard_link(self, name: str, original: str) -> None:
        parts = self._leaf(name)
        if not self._destination.joinpath(*parts).exists():
            os.link(self._destination.joinpath(*self._parts(original)), self._destination.joinpath(*parts))

    def symbolic_link(self, name: str, target: str) -> None:
        self._links[self._leaf(name)] = target

    def skip(self, name: str) -> None:
        self._extraction.count(self._parts(name))

    def make_links(self) -> None:
        for parts, target in self._links.items():
            self._destination.joinpath(*parts).symlink_to(target)
        root = self._destination.resolve()
        for parts, target in self._links.items():
            if not Path(os.path.realpath(root.joinpath(*parts))).is_relative_to(root):
                raise UsageError(
                    f"{self._shown} has a link that points outside it: {'/'.join(parts)} -> {target}.",
                    "Pack the files themselves, with tar --dereference.",
                )

    def _leaf(self, name: str) -> Parts:
        parts = self._parts(name)
        self._extraction.folder(parts[:-1])
        return parts

    def _parts(self, name: str) -> Parts:
        """As tar does, take an absolute name as a relative one."""
        parts = tuple(part for part in name.split("/") if part not in ("", "."))
        if ".." in parts:
            raise UsageError(
                f"{self._shown} has a path that points outside it: {name}.",
                "Pack it from inside the model's folder: tar -czf model.tar.gz -C FOLDER .",
            )
        return parts

    def _chunks(self, content: IO[bytes]) -> Iterator[bytes]:
        try:
            while chunk := content.read(CHUNK):
                yield chunk
        except OSError as error:  # the archive's fault, which Extraction would take for the disk's
            raise _damaged(self._shown, error) from error


def _unpack_zip(path: Path, unpacking: _Unpacking) -> None:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            name = member.filename.replace("\\", "/")  # as Windows PowerShell writes them
            if name.endswith("/"):
                unpacking.folder(name)
                continue
            with archive.open(member) as content:
                if stat.S_ISLNK(member.external_attr >> 16):
                    unpacking.symbolic_link(name, os.fsdecode(content.read(_MOST_LINK_BYTES)))
                else:
                    unpacking.file(name, member.file_size, content)


def _unpack_tar(path: Path, unpacking: _Unpacking, is_gzipped: bool) -> None:
    with gzip.open(path) if is_gzipped else path.open("rb") as file, ExitStack() as stack:
        stream = _TarStream(cast(IO[bytes], file))
        archive = stack.enter_context(tarfile.open(fileobj=cast(IO[bytes], stream), mode="r:"))
        for member in archive:
            if member.isdir():
                unpacking.folder(member.name)
            elif member.issym():
                unpacking.symbolic_link(member.name, member.linkname)
            elif member.islnk():
                unpacking.hard_link(member.name, member.linkname)
            elif member.isreg() and member.size >= 0 and (content := archive.extractfile(member)):
                unpacking.file(member.name, member.size, content)
            else:
                unpacking.skip(member.name)
        stream.require_end()


class _TarStream:
    """What tarfile does not check: the size of a header, the end mark, and gzip's checksum after it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._last = b""
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable

    def read(self, length: int) -> bytes:
        if not 0 <= length <= _MOST_HEADER_BYTES:
            raise tarfile.ReadError(f"a header of {length:,} bytes")
        self._last = self._file.read(length)
        return self._last

    def require_end(self) -> None:
        if self._last != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it ends before the end-of-archive marker")
        for _ in range(_MOST_PADDING_CHUNKS):
            if not self._file.read(CHUNK):
                return


def _damaged(shown: str, error: Exception) -> UsageError:
    reason = str(getattr(error, "strerror", None) or error).rstrip(".")
    return UsageError(f"{shown} is damaged, and cannot be unpacked", _PACK_AGAIN, cause=f"{reason}.")
