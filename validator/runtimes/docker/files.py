"""A container's files, read by the daemon. An image's are those of a container that is never started."""

import posixpath
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any

import requests
from docker.utils import decode_json_header

from validator.core.deadline import Deadline
from validator.core.errors import UnavailableError
from validator.runtimes.archive import chunks, inner_path, unpack
from validator.runtimes.docker.engine import DockerEngine
from validator.runtimes.files import MOST_ENTRIES, Extraction, TreeFiles
from validator.runtimes.interface import FileInfo
from validator.runtimes.shell_files import ShellFiles

_DIRECTORY, _LINK = 1 << 31, 1 << 27  # bits of Go's os.FileMode
_SPECIAL = 1 << 26 | 1 << 25 | 1 << 24  # device, pipe, socket
_LISTING_BYTES = 64 << 20  # the API lists a folder only by sending all that is in it


def path_stat(engine: DockerEngine, container: str, path: str, deadline: Deadline) -> dict[str, Any] | None:
    """Name, size, mode, mtime and link target, with none of the content."""
    url, timeout = _archive_url(engine, container), engine.api.timeout
    reply = engine.call(
        f"look at {path}", lambda: engine.api.head(url, params={"path": path}, timeout=timeout), deadline
    )
    header = reply.headers.get("X-Docker-Container-Path-Stat")
    return dict(decode_json_header(header)) if reply.ok and header else None


def can_show_files(engine: DockerEngine, container: str, deadline: Deadline) -> bool:
    """Some releases from Docker 29.5.1 show none if a file is mounted inside a read-only mount."""
    return engine.is_podman or path_stat(engine, container, "/", deadline) is not None


class ContainerFiles(TreeFiles):
    """Docker locks a container while it sends a file: finish or close one `read` before the next call."""

    def __init__(self, engine: DockerEngine, container: str, deadline: Deadline) -> None:
        super().__init__(deadline)
        self._engine = engine
        self._container = container
        self._entries: dict[str, FileInfo | str | None] = {}
        self._replies: set[requests.Response] = set()

    def entry(self, path: str) -> FileInfo | str | None:
        if path not in self._entries:
            self._entries[path] = self._look(path)
        return self._entries[path]

    def read(self, path: str) -> Iterator[bytes]:
        found = self.require(path, is_dir=False)
        # Block by block, tarfile reads the headers and no more. The content then bypasses its buffers.
        with self._archive(found.path, tarfile.BLOCKSIZE) as (archive, stream):
            member = archive.next()
            yield from chunks(stream, member.size if member else 0)

    def list_folder(self, folder: str) -> Iterator[str]:
        with self._archive(folder) as (archive, _):
            for count, member in enumerate(archive):
                yield from inner_path(member)[:1]
                if member.offset_data + member.size > _LISTING_BYTES or count > MOST_ENTRIES:
                    break

    def copy_folder(
        self, folder: str, extraction: Extraction, parts: tuple[str, ...], above: tuple[str, ...]
    ) -> None:
        with self._archive(folder) as (archive, _):
            links = unpack(archive, extraction, parts)
        for link in links:
            self.copy_entry(posixpath.join(folder, *link), extraction, (*parts, *link), (*above, folder))

    def close(self) -> None:
        """Drop unfinished reads, which would hold up the container's removal."""
        for reply in list(self._replies):
            reply.close()

    def _look(self, path: str) -> FileInfo | str | None:
        found = path_stat(self._engine, self._container, path, self._deadline)
        if found is None or found["mode"] & _SPECIAL:
            return None
        # Docker describes a link itself. Podman describes its target, and names that for plain files too.
        target = found.get("linkTarget") or path
        if found["mode"] & _LINK or posixpath.normpath(target) != path:
            return str(target)
        return FileInfo(path, bool(found["mode"] & _DIRECTORY), found["size"])

    @contextmanager
    def _archive(self, path: str, buffer: int = 1 << 16) -> Iterator[tuple[tarfile.TarFile, Any]]:
        api, doing = self._engine.api, f"read {path} from the image"
        options = {"params": {"path": path}, "headers": {"Accept-Encoding": "identity"}, "stream": True}
        url = _archive_url(self._engine, self._container)
        timeout = min(api.timeout, self._deadline.remaining())
        reply = self._engine.call(doing, lambda: api.get(url, timeout=timeout, **options), self._deadline)
        self._replies.add(reply)
        try:
            with self._engine.errors(doing), reply:
                if not reply.ok:
                    raise UnavailableError(f"Cannot {doing}", cause=reply.text.strip())
                stream: Any = _Watched(reply.raw, self._deadline)
                with tarfile.open(fileobj=stream, mode="r|", bufsize=buffer) as archive:
                    yield archive, stream
        except tarfile.TarError as error:
            raise UnavailableError(f"Cannot {doing}", cause=f"{error}.") from error
        finally:
            self._replies.discard(reply)


class RunningFiles(ContainerFiles):
    """The daemon shows a tmpfs as empty, so the folders in `hidden` are read by a shell in the container."""

    def __init__(
        self, engine: DockerEngine, container: str, shell: ShellFiles, hidden: list[str], deadline: Deadline
    ) -> None:
        super().__init__(engine, container, deadline)
        self._shell = shell
        self._hidden = hidden if can_show_files(engine, container, deadline) else ["/"]

    def entry(self, path: str) -> FileInfo | str | None:
        leads_to_hidden = any(PurePosixPath(folder).is_relative_to(path) for folder in self._hidden)
        found = self._shell.entry(path) if self._is_hidden(path) else None
        return found or super().entry(path) or (FileInfo(path, True, 0) if leads_to_hidden else None)

    def read(self, path: str) -> Iterator[bytes]:
        path = self.require(path, is_dir=False).path
        return self._shell.read(path) if self._is_hidden(path) else super().read(path)

    def list_folder(self, folder: str) -> Iterator[str]:
        return (
            iter(self._shell.list_folder(folder)) if self._is_hidden(folder) else super().list_folder(folder)
        )

    def copy_folder(
        self, folder: str, extraction: Extraction, parts: tuple[str, ...], above: tuple[str, ...]
    ) -> None:
        copy = self._shell.copy_folder if self._is_hidden(folder) else super().copy_folder
        copy(folder, extraction, parts, above)

    def _is_hidden(self, path: str) -> bool:
        return any(map(PurePosixPath(path).is_relative_to, self._hidden))


class _Watched:
    """A stream that ends with the deadline."""

    def __init__(self, stream: Any, deadline: Deadline) -> None:
        self._stream = stream
        self._deadline = deadline

    def read(self, count: int) -> bytes:
        self._deadline.remaining()
        return bytes(self._stream.read(count))


def _archive_url(engine: DockerEngine, container: str) -> str:
    return f"{engine.api.base_url}/v{engine.api.api_version}/containers/{container}/archive"
