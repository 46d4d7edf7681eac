"""A running container's files, read by a shell inside it."""

import shlex
from collections.abc import Callable, Iterator

from validator.core.deadline import Deadline
from validator.core.errors import UnavailableError
from validator.runtimes.files import TreeFiles
from validator.runtimes.interface import FileInfo
from validator.runtimes.output import KEPT_BYTES


class ShellFiles(TreeFiles):
    """What the container's user can see. `ask` runs a script, and gives what it printed."""

    def __init__(self, ask: Callable[[str, Deadline], bytes], deadline: Deadline) -> None:
        super().__init__(deadline)
        self._ask = ask
        self._entries: dict[str, FileInfo | str | None] = {}

    def entry(self, path: str) -> FileInfo | str | None:
        if path not in self._entries:
            self._entries[path] = None if "\0" in path else self._look(path)
        return self._entries[path]

    def read(self, path: str) -> Iterator[bytes]:
        found = self.require(path, is_dir=False)
        for block, start in enumerate(range(0, found.size, KEPT_BYTES)):
            script = f"dd if={shlex.quote(found.path)} bs={KEPT_BYTES} skip={block} count=1"
            content = self._ask(script, self._deadline)
            if len(content) != min(KEPT_BYTES, found.size - start):
                raise UnavailableError(f"Cannot read {found.path} from the container.")
            yield content

    def list_folder(self, folder: str) -> tuple[str, ...]:
        script = """for n in * .[!.]* ..?*; do [ -e "./$n" ] || [ -L "./$n" ] && printf '%s\\0' "$n"; done"""
        return words(self._ask(f"cd {shlex.quote(folder)} && {script}", self._deadline))

    def _look(self, path: str) -> FileInfo | str | None:
        answer = self._ask(
            f'p={shlex.quote(path)}; if [ -L "$p" ]; then printf l; readlink "$p"; '
            f'elif [ -d "$p" ]; then printf d; elif [ -f "$p" ]; then printf f; stat -c %s "$p"; fi',
            self._deadline,
        ).decode(errors="surrogateescape")
        kind, detail = answer[:1], answer[1:].removesuffix("\n")
        if kind == "d":
            return FileInfo(path, True, 0)
        if not detail:
            return None
        return detail if kind == "l" else FileInfo(path, False, int(detail))


def words(data: bytes) -> tuple[str, ...]:
    """The parts of a NUL-terminated list."""
    return tuple(data.decode(errors="surrogateescape").removesuffix("\0").split("\0")) if data else ()
