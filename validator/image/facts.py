"""What an image offers, found without loading any model."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from validator.core.deadline import Deadline
from validator.core.deployment import Restriction, Restricts
from validator.core.errors import DeadlineError
from validator.core.report import Effect, Source
from validator.image.command import Passing, ServerCommand, real_binary, which
from validator.image.cuda import CudaFiles
from validator.image.scan import MAX_FILE_BYTES, Scan, scan
from validator.image.view import ImageView
from validator.runtimes.interface import ImageInfo, Launch, Runtime
from validator.serving import releases, usage
from validator.serving.flags import Argument, CommandLine, parse

_QUESTIONS = ("--version", "--help")
_TIMEOUT = 20  # seconds for `--help`; an entrypoint that drops it starts a server instead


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

    def is_older_than(self, release: releases.Release | None) -> bool:
        """A server of no known release may be."""
        return release is not None and (self.release is None or self.release < release)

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

    @cached_property
    def command_line(self) -> CommandLine:
        """The deployment's own: the image's flags and the user's."""
        return self.command_line_with(())

    def command_line_with(self, added: Sequence[str]) -> CommandLine:
        return parse_command(self.command, self.server.known_flags, added)


def parse_command(command: ServerCommand, known: Mapping[str, str], added: Sequence[str] = ()) -> CommandLine:
    """The command line as the server will read it. Our `added` flags go before the user's."""
    before = [(word, Source.IMAGE) for word in command.before]
    ours = [(word, Source.VALIDATOR) for word in added]
    users = [(word, Source.USER) for word in command.flags]
    after = [(word, Source.IMAGE) for word in command.after]
    if command.passing is Passing.JOINED and len(users) > 1:
        reason = 'the image\'s entrypoint joins its arguments into one word, with "$*" in place of "$@"'
    elif command.forwards:
        return parse([*before, *ours, *users, *after], known)
    else:
        reason = "the image's entrypoint does not pass its arguments on to the server"
    words = [(word, Source.USER if word in command.flags else source) for word, source in (*before, *after)]
    absent = [word for word in command.flags if (word, Source.USER) not in words]
    kept_back = [
        Argument(word, Source.USER)
        if _is_for_the_entrypoint(word, command, known)
        else Argument(word, Source.USER, mistake=Effect.IGNORED, reason=reason, words=(word,))
        for word in absent
    ]
    return CommandLine((*parse(words, known).arguments, *kept_back))


def _is_for_the_entrypoint(word: str, command: ServerCommand, known: Mapping[str, str]) -> bool:
    """Whether it is an option of the entrypoint's own, or one whose value it has put somewhere else."""
    if command.passing is not Passing.UNKNOWN:
        return False
    (argument,) = parse([(word, Source.USER)], known).arguments
    if argument.guess:
        return True
    if known.get(word.lstrip("-").partition("=")[0]) == "bool":
        return f"--{argument.name}={argument.value}" in command.before
    value = word.partition("=")[2]
    texts = command.startup.texts.values() if command.startup else ()
    return not argument.unknown and any(value in text for text in (*command.before, *texts))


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
    ways: list[tuple[tuple[str, ...] | None, tuple[str, ...]]] = [((program.path,), ())] if program else []
    if command.forwards and (info.entrypoint or command.lead):
        ways.append((None, command.lead))
    workdir = Restriction(Restricts.WORKDIR, info.workdir, "workdir")  # the entrypoint may be relative

    def ask(entrypoint: tuple[str, ...] | None, *args: str) -> tuple[int | None, str]:
        limit = Deadline(min(_TIMEOUT, deadline.remaining()), deadline.cancelled)
        try:
            program, mounts = entrypoint or info.launch_entrypoint, tuple(reversed(view.mounts))
            done = runtime.run_once(Launch(args, program, mounts=mounts, restrictions=(workdir,)), limit)
        except DeadlineError:
            deadline.remaining()
            return None, ""
        return done.exit.code, f"{done.stdout}\n{done.stderr}"

    def find(meanwhile: Callable[[], object] | None) -> dict[str, Any]:
        facts = ServerFacts()
        for entrypoint, lead in ways:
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

    key = f"server {ways} {info.launch_entrypoint}"
    if program and view.is_mounted(program.path):
        return ServerFacts(**view.remember_this_run(key, lambda: find(None)))
    known = view.remember(key, lambda: find(meanwhile), keep=lambda found: bool(found["flags"]))
    return ServerFacts(**known)


def scan_server(info: ImageInfo, command: ServerCommand, view: ImageView) -> Scan:
    env, name = command.env, command.program or next(iter(info.entrypoint), None)
    program = which(name, env, info.workdir, view) if name else None
    binary = real_binary(program, env, info.workdir, view) if program else None
    if binary is None or binary.size > MAX_FILE_BYTES:
        return Scan()
    folders = env.get("LD_LIBRARY_PATH", "")
    mounted = any(view.is_mounted(path) for path in (binary.path, *folders.split(":")) if path)
    remember = view.remember_this_run if mounted else view.remember
    return Scan(**remember(f"scan {binary.path} {folders}", lambda: asdict(scan(binary.path, env, view))))
