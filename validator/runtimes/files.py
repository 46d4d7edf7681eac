"""What all ways of reading an image's files share, and the way for files that lie on this machine."""

import os
import posixpath
import shutil
import stat
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from validator.core.deadline import Deadline
from validator.core.errors import UnavailableError, os_errors_as
from validator.core.text import size
from validator.runtimes.interface import FileInfo, ImageFiles

CHUNK = 1 << 20
MOST_ENTRIES = 100_000
MOST_BYTES = 64 << 30
DEEPEST = 64
_MOST_LINKS = 40  # as in Linux


class Extraction:
    """A folder being copied out of `source`. It holds only files and folders, so no path can lead out."""

    def __init__(self, destination: Path, source: str = "The image's folder") -> None:
        self._destination, self._source = destination, source
        self._entries = self._bytes = 0

    def folder(self, parts: tuple[str, ...]) -> None:
        with self._writing(parts) as path:
            path.mkdir(parents=True, exist_ok=True)

    def file(self, parts: tuple[str, ...], length: int, chunks: Iterable[bytes]) -> None:
        self._bytes += length
        if self._bytes > MOST_BYTES:
            raise UnavailableError(f"{self._source} is larger than the limit of {size(MOST_BYTES)}.")
        with self._writing(parts) as path:
            path.parent.mkdir(parents=True, exist_ok=True)
            if length > shutil.disk_usage(path.parent).free:
                raise UnavailableError(f"There is not enough free space for {size(length)} in {path.parent}.")
            with path.open("wb") as file:
                file.writelines(chunks)

    def count(self, parts: tuple[str, ...]) -> None:
        """Admit one more entry."""
        self._entries += 1
        if any(part in ("", ".", "..") or "/" in part for part in parts):
            raise UnavailableError(
                f"{self._source} has a path that points outside it", cause=f"{'/'.join(parts)!r}."
            )
        if self._entries > MOST_ENTRIES or len(parts) > DEEPEST:
            raise UnavailableError(
                f"{self._source} is over the limit of {MOST_ENTRIES:,} entries or {DEEPEST} folder levels."
            )

    @contextmanager
    def _writing(self, parts: tuple[str, ...]) -> Iterator[Path]:
        self.count(parts)
        path = self._destination.joinpath(*parts)
        with os_errors_as(UnavailableError, f"Cannot write {path}"):
            yield path


class TreeFiles(ImageFiles):
    """Files that can be looked at one by one. Links are resolved here, so that they stay in the image."""

    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline

    @abstractmethod
    def entry(self, path: str) -> FileInfo | str | None:
        """What is at a path with no links among its folders: a link's target, or None if nothing."""

    @abstractmethod
    def list_folder(self, folder: str) -> Iterable[str]:
        """The names in a folder that exists, and whose path has no links."""

    def names(self, path: str) -> list[str]:
        found = self.stat(path)
        return sorted(set(self.list_folder(found.path))) if found and found.is_dir else []

    def stat(self, path: str) -> FileInfo | None:
        found, links = FileInfo("/", True, 0), 0
        pending = path.split("/")[::-1]
        while pending:
            if not found.is_dir:
                return None
            name = pending.pop()
            if name == "..":
                found = FileInfo(posixpath.dirname(found.path), True, 0)
            if name in ("", ".", ".."):
                continue
            entry = self.entry(posixpath.join(found.path, name))
            if entry is None or links > _MOST_LINKS:
                return None
            if isinstance(entry, str):
                links += 1
                pending += entry.split("/")[::-1]
                entry = FileInfo("/", True, 0) if entry.startswith("/") else found
            found = entry
        return found

    def copy(self, path: str, destination: Path) -> None:
        self.copy_folder(self.require(path, is_dir=True).path, Extraction(destination), (), ())

    def copy_folder(
        self, folder: str, extraction: Extraction, parts: tuple[str, ...], above: tuple[str, ...]
    ) -> None:
        extraction.folder(parts)
        for name in self.names(folder):
            self.copy_entry(posixpath.join(folder, name), extraction, (*parts, name), (*above, folder))

    def copy_entry(
        self, path: str, extraction: Extraction, parts: tuple[str, ...], above: tuple[str, ...]
    ) -> None:
        """Copy what `path` leads to. Links to nothing, and back up to a folder in hand, are left out."""
        self._deadline.remaining()
        found = self.stat(path)
        if found is None:
            return
        if not found.is_dir:
            extraction.file(parts, found.size, self.read(found.path) if found.size else ())
        elif not any(Path(folder).is_relative_to(found.path) for folder in (*above, posixpath.dirname(path))):
            self.copy_folder(found.path, extraction, parts, above)

    def require(self, path: str, is_dir: bool) -> FileInfo:
        found = self.stat(path)
        if found is None or found.is_dir != is_dir:
            raise UnavailableError(f"The image has no {'folder' if is_dir else 'file'} {path}.")
        return found


class FolderFiles(TreeFiles):
    """An image that is a folder of this machine; with `/`, the machine itself."""

    def __init__(self, root: Path, deadline: Deadline) -> None:
        super().__init__(deadline)
        self._root = root

    def entry(self, path: str) -> FileInfo | str | None:
        try:
            found = self._real(path).lstat()
            if stat.S_ISLNK(found.st_mode):
                return os.readlink(self._real(path))  # noqa: PTH115
        except (OSError, ValueError):
            return None
        is_dir = stat.S_ISDIR(found.st_mode)
        return FileInfo(path, is_dir, found.st_size) if is_dir or stat.S_ISREG(found.st_mode) else None

    def read(self, path: str) -> Iterator[bytes]:
        real = self._real(self.require(path, is_dir=False).path)
        with os_errors_as(UnavailableError, f"Cannot read {path}"), real.open("rb", buffering=0) as file:
            while chunk := file.read(CHUNK):
                self._deadline.remaining()
                yield chunk

    def list_folder(self, folder: str) -> Iterable[str]:
        try:
            return [entry.name for entry in self._real(folder).iterdir()]
        except OSError:
            return []

    def _real(self, path: str) -> Path:
        return self._root / path.lstrip("/")
