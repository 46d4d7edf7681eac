"""An image's files as a container would see them, remembered by digest.

Every look goes through `remember`, so a run on a known image opens no container just to read it.
"""

import contextlib
import hashlib
import json
import posixpath
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from validator.core.deadline import Deadline
from validator.core.deployment import Mount
from validator.core.files import cache_folder, write_whole
from validator.core.version import __version__
from validator.runtimes.interface import FileInfo, ImageFiles, ImageInfo, Runtime

MAX_TEXT_BYTES = 1 << 20
_CHUNK = 4 << 20


class ImageView(contextlib.AbstractContextManager["ImageView"]):
    """The image under the user's mounts. Only what lies in the image itself is remembered."""

    def __init__(
        self, runtime: Runtime, info: ImageInfo, mounts: Sequence[Mount], deadline: Deadline
    ) -> None:
        self._runtime, self._deadline = runtime, deadline
        self.mounts = sorted(mounts, key=lambda mount: len(mount.target), reverse=True)
        self._changing = (*info.volumes, *(mount.target for mount in mounts))
        # What can be seen depends on who looks.
        self._path = (
            _cache_file(f"{info.digest} {runtime.name} {info.user} {info.volumes}") if info.digest else None
        )
        self._known = _load(self._path) if self._path else {}
        self._learned = False
        self._known_this_run: dict[str, Any] = {}
        self._opened: ImageFiles | None = None
        self._lock = threading.RLock()  # the runs of several models share one view
        self._stack = contextlib.ExitStack()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._stack.close()
        if self._path and self._learned:
            with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
                _store(self._path, dict(self._known))

    def remember(
        self, key: str, find: Callable[[], Any], keep: Callable[[Any], bool] = lambda _: True
    ) -> Any:
        """What `find` gave last time for this image. The value must survive JSON."""
        with self._lock:
            if key in self._known:
                return self._known[key]
            value = self.remember_this_run(key, find)
            if keep(value):
                self._known[key], self._learned = value, True
            return value

    def recall(self, key: str) -> Any:
        """What `remember` has kept, or None."""
        return self._known.get(key)

    def remember_this_run(self, key: str, find: Callable[[], Any]) -> Any:
        """Like `remember`, for what depends on a mount and so may differ in the next run."""
        with self._lock:
            if key not in self._known_this_run:
                self._known_this_run[key] = find()
            return self._known_this_run[key]

    def on_host(self, path: str) -> Path | None:
        """Where a path inside the container lies on this machine, if it does."""
        if self._runtime.shares_files:
            return Path(path)
        inside = PurePosixPath(posixpath.normpath(path))
        mount = next((mount for mount in self.mounts if inside.is_relative_to(mount.target)), None)
        return mount.source / inside.relative_to(mount.target) if mount else None

    def is_mounted(self, path: str) -> bool:
        """Whether the path's content can change while the image's digest stays the same."""
        return any(PurePosixPath(posixpath.normpath(path)).is_relative_to(place) for place in self._changing)

    def stat(self, path: str) -> FileInfo | None:
        if host := self.on_host(path):
            try:
                real = str(host.resolve()) if self._runtime.shares_files else path
                return FileInfo(real, host.is_dir(), host.stat().st_size)
            except (OSError, ValueError):
                return None

        def find() -> list[Any] | None:
            info = self._files().stat(path)
            return [info.path, info.is_dir, info.size] if info else None

        found = self._about(path, "stat", find)
        return FileInfo(*found) if found else None

    def first_file(self, paths: Sequence[str]) -> FileInfo | None:
        return next((info for path in paths if (info := self.stat(path)) and not info.is_dir), None)

    def text(self, path: str) -> str | None:
        """A small text file's content. Of these only scripts are remembered: a config may hold a key."""
        info = self.stat(path)
        if info is None or info.is_dir or info.size > MAX_TEXT_BYTES:
            return None

        def find() -> str | None:
            try:
                content = b"".join(self.read(info.path))
            except OSError:
                return None
            return None if content.startswith(b"\x7fELF") else content.decode(errors="surrogateescape")

        if self.on_host(info.path):
            return find()
        found: str | None = self._about(path, "text", find, lambda text: not text or text[:2] == "#!")
        return found

    def names(self, path: str) -> list[str]:
        info = self.stat(path)
        if info is None or not info.is_dir:
            return []
        if host := self.on_host(path):
            with contextlib.suppress(OSError):
                return sorted(child.name for child in host.iterdir())
            return []
        return list(self._about(path, "names", lambda: sorted(self._files().names(path))))

    def read(self, path: str) -> Generator[bytes, None, None]:
        host = self.on_host(path)
        for chunk in _read_host(host) if host else self._files().read(path):
            self._deadline.remaining()
            yield chunk

    def copy(self, path: str, destination: Path) -> None:
        self._files().copy(path, destination)

    def _about(
        self, path: str, kind: str, find: Callable[[], Any], keep: Callable[[Any], bool] = lambda _: True
    ) -> Any:
        with self._lock:
            return find() if self.is_mounted(path) else self.remember(f"{kind} {path}", find, keep)

    def _files(self) -> ImageFiles:
        with self._lock:
            self._deadline.remaining()
            if self._opened is None:
                self._opened = self._stack.enter_context(self._runtime.files(self._deadline))
            return self._opened


def _read_host(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            yield chunk


def _cache_file(key: str) -> Path:
    return cache_folder() / "facts" / f"{_checksum(f'{__version__} {key}')}.json"


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


def _store(path: Path, known: dict[str, Any]) -> None:
    body = json.dumps(known)
    write_whole(path, f"{_checksum(body)}\n{body}".encode())


def _load(path: Path) -> dict[str, Any]:
    """The first line is a checksum of the rest: a damaged entry is a miss, never a wrong fact."""
    try:
        checksum, _, body = path.read_text().partition("\n")
    except (OSError, ValueError):
        return {}
    return dict(json.loads(body)) if checksum == _checksum(body) else {}
