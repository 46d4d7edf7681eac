"""Tar streams to and from a daemon, never whole in memory."""

import os
import stat
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from validator.core.errors import UnavailableError
from validator.runtimes.files import CHUNK, Extraction

END = bytes(2 * tarfile.BLOCKSIZE)


def pack(source: Path, name: str, nested: Mapping[str, Path]) -> Iterator[bytes]:
    """`source` as an archive's `name`, with links, modes and owners as a bind mount would show them.

    Of the mounts `nested` in it, by relative path, only the folders that they are mounted on are included.
    Whoever sends the archive adds END.
    """
    try:
        yield from _pack(source, name, {source / inner for inner in nested})
        for inner, path in nested.items():
            if path.is_dir():
                yield header(path, f"{name}/{inner}")
    except OSError as error:
        summary = f"Cannot copy {error.filename or source} into the container"
        raise UnavailableError(summary, cause=f"{error.strerror}.") from error


def unpack(archive: tarfile.TarFile, extraction: Extraction, parts: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Write an archive of one folder at `parts`. Returns its links, hard ones too, to be followed."""
    links = []
    for member in archive:
        inner = inner_path(member)
        if member.isdir():
            extraction.folder((*parts, *inner))
        elif member.isreg() and (content := archive.extractfile(member)):
            extraction.file((*parts, *inner), member.size, chunks(content, member.size))
        else:
            extraction.count((*parts, *inner))
            if member.issym() or member.islnk():
                links.append(inner)
    return links


def inner_path(member: tarfile.TarInfo) -> tuple[str, ...]:
    """A member's path below the folder that was asked for, whose own name comes first."""
    return tuple(member.name.rstrip("/").split("/")[1:])


def chunks(stream: IO[bytes], length: int) -> Iterator[bytes]:
    while length:
        chunk = stream.read(min(length, CHUNK))
        if not chunk:
            raise OSError(0, "the file ended early")
        length -= len(chunk)
        yield chunk


def header(path: Path, name: str) -> bytes:
    """The entry for a file, folder or link, without its content."""
    return _member(path, name).tobuf()


def _pack(path: Path, name: str, covered: set[Path]) -> Iterator[bytes]:
    member = _member(path, name)
    if member.issym():
        yield member.tobuf()
    elif member.isdir():
        yield member.tobuf()
        for entry in sorted(set(path.iterdir()) - covered):
            yield from _pack(entry, f"{name}/{entry.name}", covered)
    elif path.is_file():
        with path.open("rb") as file:
            yield member.tobuf()
            yield from chunks(file, member.size)
        if padding := -member.size % tarfile.BLOCKSIZE:
            yield bytes(padding)


def _member(path: Path, name: str) -> tarfile.TarInfo:
    found = path.lstat()
    member = tarfile.TarInfo(name)
    member.mode, member.mtime = stat.S_IMODE(found.st_mode), int(found.st_mtime)
    member.uid, member.gid = found.st_uid, found.st_gid
    if stat.S_ISLNK(found.st_mode):
        member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)  # noqa: PTH115
    elif stat.S_ISDIR(found.st_mode):
        member.type = tarfile.DIRTYPE
    else:
        member.size = found.st_size
    return member
