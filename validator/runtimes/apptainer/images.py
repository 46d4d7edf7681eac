"""From the name of an image to a SIF or a sandbox on this machine."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from validator.core.deadline import Deadline
from validator.core.errors import UnavailableError, UsageError, os_errors_as
from validator.core.progress import Progress
from validator.core.text import shorten
from validator.runtimes.apptainer.cache import MORE_SPACE, cached_image, images_folder
from validator.runtimes.apptainer.engine import ApptainerEngine
from validator.runtimes.apptainer.messages import complaint
from validator.runtimes.apptainer.reference import ARCHIVES, DAEMON, TRANSPORTS, is_path, with_tag
from validator.runtimes.apptainer.sif import find_unsquashfs, read_sif
from validator.runtimes.host.child import start_child
from validator.runtimes.host.machine import fingerprint


@dataclass(frozen=True)
class LocalImage:
    path: Path
    digest: str


@dataclass(frozen=True)
class Fetcher:
    engine: ApptainerEngine
    pull: str
    progress: Progress
    deadline: Deadline

    @contextmanager
    def get(self, image: str) -> Iterator[LocalImage]:
        if is_path(image):
            yield _on_disk(Path(image))
            return
        source = image if image.startswith(TRANSPORTS) else f"docker://{image}"
        version = None
        if source.startswith(DAEMON):
            source, version = self._in_daemon(source.removeprefix(DAEMON).removeprefix("//"))
        elif source.startswith(ARCHIVES):
            source, version = _in_archive(source)
        with self._converted(source, version) as path:
            yield LocalImage(path, f"apptainer:{path.parent.name}")

    @contextmanager
    def unpacked(self, sif: LocalImage) -> Iterator[LocalImage]:
        """A SIF as a sandbox, for a machine that cannot mount or read it as it is."""
        with self._converted(str(sif.path), sif.digest) as path:
            yield LocalImage(path, sif.digest)

    @contextmanager
    def _converted(self, source: str, version: str | None) -> Iterator[Path]:
        def make(destination: Path) -> None:
            if version is None and self.pull == "never":
                raise UnavailableError(
                    f"{source} has not been fetched before, and --pull is never.",
                    "Use --pull missing, or name a SIF file.",
                )
            with self.engine.workspace(otherwise=destination.parent.parent) as scratch:
                self._convert(source, destination, scratch)

        refresh = version is None and self.pull == "always"
        home = images_folder(self.engine.site_folder("CACHEDIR"))
        with ExitStack() as stack:
            with self.deadline.paused():
                path = stack.enter_context(cached_image(home, source, version, refresh, make, self.deadline))
            yield path

    def _convert(self, source: str, destination: Path, scratch: Path) -> None:
        """To a sandbox: it takes no time to compress, starts sooner, and needs no FUSE or loop device."""
        self.progress(f"Converting {source} for {self.engine.title}")
        env = self.engine.environment(scratch) | {f"{self.engine.prefix}_CACHEDIR": str(scratch)}
        last: list[str] = []
        with start_child(self._command(source, destination), env) as child:
            for line in child.lines(self.deadline):
                last = [*last[-19:], line]
                if line.startswith(("INFO:", "Copying", "Writing")):
                    self.progress(f"Converting {source}: {shorten(line.removeprefix('INFO:'), 60)}")
            ended = child.wait(self.deadline)
        if ended.code:
            why = complaint(last) or shorten(" ".join(last[-3:]))
            is_full = re.search("no space left|quota exceeded", " ".join(last), re.IGNORECASE)
            fix = MORE_SPACE if is_full else None
            raise UnavailableError(f"{self.engine.title} cannot get {source}", fix, cause=why)

    def _command(self, source: str, destination: Path) -> list[str]:
        # The engine unpacks a SIF from inside a container, which is what some of these machines cannot do.
        offset = read_sif(Path(source)).offset if is_path(source) else None
        if offset is not None and (unsquashfs := find_unsquashfs(self.engine, self.deadline)):
            options = ["-no-progress", "-no-xattrs", "-no-exit-code"]  # only root can make its devices
            return [unsquashfs, *options, "-offset", str(offset), "-dest", str(destination), source]
        options = ["--sandbox", "--disable-cache", *(["--fix-perms"] if os.getuid() else [])]
        return [self.engine.path, "--nocolor", "build", *options, str(destination), source]

    def _in_daemon(self, name: str) -> tuple[str, str]:
        """The image's id tells whether the tag has moved since it was converted."""
        from validator.runtimes.docker.engine import connect
        from validator.runtimes.docker.images import get_image

        name = with_tag(name)
        with connect("docker") as engine:
            info = get_image(engine, name, self.pull, self.progress, self.deadline)
        return f"{DAEMON}{name}", str(info.digest)


def _in_archive(source: str) -> tuple[str, str]:
    transport, _, rest = source.partition(":")
    name, colon, tag = rest.removeprefix("//").partition(":")
    path = Path(name).absolute()
    if not path.is_file():
        raise UsageError(f"There is no archive {name}.")
    return f"{transport}:{path}{colon}{tag}", fingerprint(path)


def _on_disk(path: Path) -> LocalImage:
    with os_errors_as(UsageError, f"Cannot read the image {path}"):
        path = path.resolve(strict=True)
        if not path.is_dir():
            return LocalImage(path, fingerprint(path))
        if not (path / ".singularity.d").is_dir():
            raise UsageError(f"{path} is a folder, but not a sandbox image: it has no .singularity.d.")
    return LocalImage(path, _tree_digest(path))


def _tree_digest(root: Path) -> str:
    """From the names, sizes and times of the files, none of which is read."""
    digest = hashlib.sha256()
    for folder, folders, names in os.walk(root):
        folders.sort()
        for name in sorted(folders + names):
            with suppress(OSError):
                found = os.lstat(f"{folder}/{name}")
                digest.update(ascii((folder, name, found.st_size, found.st_ctime_ns)).encode())
    return f"tree:{digest.hexdigest()}"
