"""How an image's entrypoint and CMD become the server's command line."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from validator.core import shell
from validator.image.view import ImageView
from validator.runtimes.interface import FileInfo, ImageInfo

SERVER = "tensorflow_model_server"

_SHELLS = frozenset(("sh", "bash", "dash", "ash", "zsh"))
_WRAPPERS = _SHELLS | frozenset(
    """. source tini tini-static dumb-init catatonit docker-init nohup nice timeout numactl taskset stdbuf
    gosu su-exec setpriv env exec time""".split()  # noqa: SIM905
)
_PASSED = "--arguments-of-the-container"
_MAX_DEPTH = 5


@dataclass(frozen=True)
class ServerCommand:
    """The server gets `before`, then the container's arguments if `forwards`, then `after`."""

    lead: tuple[str, ...] = ()  # the container's arguments that precede our flags: the CMD, if it is kept
    flags: tuple[str, ...] = ()  # the user's flags
    program: str | None = None  # None if we could not follow the entrypoint to a server
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    forwards: bool = True
    certain: bool = False  # we followed every word to the server
    env: Mapping[str, str] = field(default_factory=dict)  # what the server sees, with the scripts' settings

    def as_observed(self, arguments: Sequence[str], passed: Sequence[str]) -> "ServerCommand":
        """Corrected by the arguments that the server really got when we passed it `passed`."""
        arguments, passed = tuple(arguments), tuple(passed)
        if not passed:
            same = arguments == self.before + self.after
            return self if same else replace(self, before=arguments, after=())
        for expected in (passed, tuple(" ".join(passed).split())):  # an unquoted $@ splits at spaces
            for start in reversed(range(len(arguments))):
                if arguments[start : (end := start + len(expected))] == expected:
                    return replace(self, before=arguments[:start], after=arguments[end:], forwards=True)
        return replace(self, before=arguments, after=(), forwards=False)


@dataclass(frozen=True)
class _Invocation:
    program: str
    arguments: Sequence[str]
    env: Mapping[str, str]


def predict_command(
    info: ImageInfo, flags: Sequence[str], env: Mapping[str, str], view: ImageView
) -> ServerCommand:
    """Follow the entrypoint, through wrappers and shell scripts, to the server."""
    tracer = _Tracer(view, info.workdir)

    def trace(*words: str) -> _Invocation | None:
        return tracer.follow([*info.entrypoint, *words], env, _MAX_DEPTH)

    lead, own = info.cmd, tuple(flags)
    if flags and not flags[0].startswith("-") and not trace(_PASSED) and trace(*flags):
        lead = _until_first_flag(flags)  # the user gave a whole command, as for a -devel image
        own = own[len(lead) :]
    elif flags and (trace(_PASSED) or (info.entrypoint and not trace(*info.cmd))):
        lead = ()  # as with `docker run`, flags replace the CMD, unless it is what names the server
    if (invocation := trace(*lead, _PASSED)) is None:
        words = (*info.entrypoint, *lead)
        return ServerCommand(
            lead, own, None, words[len(_until_first_flag(words)) :], forwards=bool(words), env=env
        )
    arguments = tuple(word for word in invocation.arguments if shell.UNKNOWN not in word)
    command = ServerCommand(
        lead, own, invocation.program, certain=len(arguments) == len(invocation.arguments), env=invocation.env
    )
    return command.as_observed(arguments, [_PASSED])


def server_arguments(command_lines: Sequence[Sequence[str]]) -> tuple[str, ...] | None:
    """The server's arguments, picked out of a container's processes, which come parents first."""
    for words in reversed(command_lines):
        named = [index for index, word in enumerate(words[:2]) if _is_server(word)]
        if named and posixpath.basename(words[0]) not in _WRAPPERS:
            return tuple(words[named[0] + 1 :])
    for words in reversed(command_lines):
        serves = any(word.startswith(("--model_base_path=", "--model_config_file=")) for word in words)
        if serves and posixpath.basename(words[0]) not in _WRAPPERS:
            return tuple(words[len(_until_first_flag(words)) :])
    return None


def which(word: str, env: Mapping[str, str], workdir: str, view: ImageView) -> FileInfo | None:
    folders = [workdir] if "/" in word else env.get("PATH", shell.DEFAULT_PATH).split(":")
    return view.first_file([posixpath.normpath(posixpath.join(workdir, folder, word)) for folder in folders])


def real_binary(program: FileInfo, env: Mapping[str, str], workdir: str, view: ImageView) -> FileInfo:
    """The program that a wrapper script of the server's name hands its arguments to."""
    for _ in range(_MAX_DEPTH):
        script = _shell_script(view.text(program.path))
        invocations = [words for words, _ in shell.commands(script, [_PASSED], env) if _PASSED in words[1:]]
        if not invocations or not (target := which(invocations[-1][0], env, workdir, view)):
            break
        program = target
    return program


@dataclass(frozen=True)
class _Tracer:
    view: ImageView
    workdir: str

    def follow(self, words: Sequence[str], env: Mapping[str, str], depth: int) -> _Invocation | None:
        if not words or not depth:
            return None
        name = posixpath.basename(words[0])
        if _is_server(words[0]):
            return _Invocation(words[0], words[1:], env)
        if name in _SHELLS and len(words) > 2 and words[1].startswith("-") and words[1].endswith("c"):
            return self._run(words[2], words[4:], env, depth)
        if name in _WRAPPERS:  # its own options come first, and we know none of them
            invocations = (
                self.follow(words[start:], env, depth - 1) for start in range(1, min(len(words), 6))
            )
            return next(filter(None, invocations), None)
        if words[0].startswith("-"):
            return None
        info = which(words[0], env, self.workdir, self.view) or which(
            f"./{name}", env, self.workdir, self.view
        )
        return self._run(_shell_script(self.view.text(info.path)), words[1:], env, depth) if info else None

    def _run(
        self, script: str, arguments: Sequence[str], env: Mapping[str, str], depth: int
    ) -> _Invocation | None:
        invocations = (
            self.follow(words, variables, depth - 1)
            for words, variables in shell.commands(script, arguments, env)
            if "--version" not in words and ("/" in words[0] or _may_lead_on(words[0]))
        )
        return next(filter(None, invocations), None)


def _may_lead_on(name: str) -> bool:
    """False for `echo` and `mkdir`, which are not worth a search of the PATH."""
    return _is_server(name) or name in _WRAPPERS or name.endswith(".sh")


def _is_server(word: str) -> bool:
    name = posixpath.basename(word)
    return name.startswith(SERVER) and " " not in name and not name.endswith(".sh")


def _shell_script(text: str | None) -> str:
    """The text if a shell would run it, else nothing."""
    if not text or "\0" in text:
        return ""
    first = text.partition("\n")[0]
    shebang = {posixpath.basename(word) for word in first[2:].split()}
    return text if not first.startswith("#!") or shebang & _SHELLS else ""


def _until_first_flag(words: Sequence[str]) -> tuple[str, ...]:
    flags = (index for index, word in enumerate(words) if word.startswith("--") and word != "--")
    return tuple(words[: next(flags, len(words))])
