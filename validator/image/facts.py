"""What an image offers, found without loading any model."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import Any

from validator.core.deadline import Deadline
from validator.core.errors import DeadlineError
from validator.image.command import ServerCommand, real_binary, which
from validator.image.cuda import CudaFiles
from validator.image.scan import MAX_FILE_BYTES, Scan, scan
from validator.image.view import ImageView
from validator.runtimes.interface import ImageInfo, Launch, Runtime
from validator.serving import releases, usage

_QUESTIONS = ("--version", "--help")
_PATIENCE = 20  # seconds for `--help`; an entrypoint that drops it starts a server instead


@dataclass(frozen=True)
class ServerFacts:
    """What the server program says of itself."""

    version: str | None = None
    tensorflow: str | None = None
    flags: Mapping[str, str] = field(default_factory=dict)  # from --help: name -> type
    exit_code: int | None = None  # of `--version`; None if it did not end
    output: str = ""  # of `--version`, where it gave no version

    @property
    def release(self) -> releases.Release | None:
        return releases.release_of(self.version)

    @property
    def known_flags(self) -> Mapping[str, str]:
        return self.flags or releases.flags_of(self.release)


@dataclass(frozen=True)
class ImageFacts:
    info: ImageInfo
    command: ServerCommand
    server: ServerFacts
    cuda: CudaFiles = field(default_factory=CudaFiles)
    scan: Scan = field(default_factory=Scan)


def ask_server(
    runtime: Runtime,
    info: ImageInfo,
    command: ServerCommand,
    view: ImageView,
    deadline: Deadline,
    meanwhile: Callable[[], object] | None = None,
) -> ServerFacts:
    """Run `--version` and `--help`: on the program itself, or failing that through the entrypoint.

    `meanwhile` fills the wait for the image's own program, unless the answers are remembered.
    """
    program = which(command.program, command.env, info.workdir, view) if command.program else None
    routes: list[tuple[tuple[str, ...] | None, tuple[str, ...]]] = [((program.path,), ())] if program else []
    if command.forwards and (info.entrypoint or command.lead):
        routes.append((None, command.lead))

    def ask(entrypoint: tuple[str, ...] | None, *args: str) -> tuple[int | None, str]:
        patience = Deadline(min(_PATIENCE, deadline.remaining()), deadline.cancelled)
        try:
            done = runtime.run_once(Launch(args, entrypoint, mounts=tuple(reversed(view.mounts))), patience)
        except DeadlineError:
            deadline.remaining()
            return None, ""
        return done.exit.code, f"{done.stdout}\n{done.stderr}"

    def find(meanwhile: Callable[[], object] | None) -> dict[str, Any]:
        facts = ServerFacts()
        for entrypoint, lead in routes:
            with ThreadPoolExecutor(2) as pool:
                # Only the program itself is sure to end, rather than start a second server.
                early = {flag: pool.submit(ask, entrypoint, flag) for flag in _QUESTIONS if entrypoint}
                if early and meanwhile:
                    meanwhile()
            code, text = early["--version"].result() if early else ask(None, *lead, "--version")
            version, tensorflow = usage.parse_versions(text)
            if version:
                _, text = early["--help"].result() if early else ask(None, *lead, "--help")
                return asdict(ServerFacts(version, tensorflow, usage.parse_flags(text), code))
            facts = ServerFacts(exit_code=code, output=text.strip()[-2000:])
        return asdict(facts)

    if program and view.is_mounted(program.path):
        return ServerFacts(**find(None))
    known = view.remember(
        f"server {routes}", lambda: find(meanwhile), keep=lambda found: bool(found["flags"])
    )
    return ServerFacts(**known)


def scan_server(info: ImageInfo, command: ServerCommand, view: ImageView) -> Scan:
    env, name = command.env, command.program or next(iter(info.entrypoint), None)
    program = which(name, env, info.workdir, view) if name else None
    binary = real_binary(program, env, info.workdir, view) if program else None
    if binary is None or binary.size > MAX_FILE_BYTES:
        return Scan()
    folders = env.get("LD_LIBRARY_PATH", "")
    if any(view.is_mounted(path) for path in (binary.path, *folders.split(":")) if path):
        return scan(binary.path, env, view)
    return Scan(
        **view.remember(f"scan {binary.path} {folders}", lambda: asdict(scan(binary.path, env, view)))
    )
