"""How an image's entrypoint and CMD become the server's command line."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path

from validator.core import shell
from validator.image.view import ImageView
from validator.runtimes.interface import FileInfo, ImageInfo

SERVER = "tensorflow_model_server"

_SHELLS = frozenset(("sh", "bash", "dash", "ash", "zsh"))
WRAPPERS = _SHELLS | frozenset(
    """. source tini tini-static dumb-init catatonit docker-init nohup nice timeout numactl taskset stdbuf
    gosu su-exec setpriv env exec time""".split()  # noqa: SIM905
)
_PASSED = "--arguments-of-the-container"
_MAX_DEPTH = 5
_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
_USE_OF_ARGUMENTS = re.compile(
    r"""(?<!\S)(?P<whole>"\$@"|"\$\{@\}"|\$@|\$\{@\})(?![^\s;&|)])
      | (?P<joined>"\$\*"|"\$\{\*\}")
      | \$\{?[!#]?[1-9@*#] | \b(?:shift|getopts|BASH_ARG[CV])\b | \bfor\s+\w+\s*(?:;|\bdo\b)""",
    re.VERBOSE,
)


class Passing(Enum):
    """What the entrypoint's own text says that it does with the container's arguments."""

    UNTOUCHED = auto()  # it hands them to the server, and does nothing else with them
    JOINED = auto()  # it makes one word of them
    DROPPED = auto()
    UNKNOWN = auto()  # it may read them, or be a program that we cannot follow


@dataclass(frozen=True)
class Startup:
    """What a running container held, once its entrypoint had started the server."""

    workdir: str  # the server's
    texts: Mapping[str, str] = field(default_factory=dict)  # flag -> the content of its file
    made: Mapping[str, Path] = field(default_factory=dict)  # base path that it filled -> our copy
    taken_from: Mapping[str, str] = field(default_factory=dict)  # base path -> the mount that it copied there


@dataclass(frozen=True)
class ServerCommand:
    """The server gets `before`, then the container's arguments if `forwards`, then `after`."""

    lead: tuple[str, ...] = ()  # the container's arguments that precede our flags: the CMD, if it is kept
    flags: tuple[str, ...] = ()  # the user's flags
    program: str | None = None  # None if we could not follow the entrypoint to a server
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    forwards: bool = True
    passing: Passing = Passing.UNTOUCHED
    certain: bool = False  # the entrypoint does nothing but start the server, and we followed every word
    env: Mapping[str, str] = field(default_factory=dict)  # what the server sees, with the scripts' settings
    scripts: tuple[str, ...] = field(default=(), repr=False)  # the text of each that starts the container
    second_command: tuple[str, ...] = ()  # the container's arguments, if they are a command of their own
    startup: Startup | None = None  # for a command that is not `certain`, once its server has been seen

    @property
    def takes_our_flags(self) -> bool:
        """Only then can a flag of ours not change what the entrypoint does."""
        return self.forwards and self.passing is Passing.UNTOUCHED

    @property
    def is_known(self) -> bool:
        return self.certain or self.startup is not None

    @property
    def repeats_server(self) -> bool:
        """Whether the second command only names what the entrypoint starts anyway."""
        names = [posixpath.basename(word) for word in self.second_command[:1]]
        return names in ([SERVER], ["tf_serving_entrypoint.sh"])

    def as_observed(self, arguments: Sequence[str], passed: Sequence[str]) -> "ServerCommand":
        """Corrected by the arguments that the server really got when we passed it `passed`."""
        arguments = tuple(filter(None, arguments))  # an empty one, as from "$UNSET", sets nothing
        passed = tuple(filter(None, passed))
        if not passed:
            same = arguments == self.before + self.after
            return self if same else replace(self, before=arguments, after=())
        joined = " ".join(passed)
        for expected in (passed, tuple(joined.split()), (joined,)):  # as "$@", $@ and "$*" give them
            for start in reversed(range(len(arguments))):
                if arguments[start : (end := start + len(expected))] == expected:
                    passing = Passing.JOINED if len(expected) < len(passed) else self.passing
                    before, after = arguments[:start], arguments[end:]
                    return replace(self, before=before, after=after, forwards=True, passing=passing)
        return replace(self, before=arguments, after=(), forwards=False)


@dataclass(frozen=True)
class _Invocation:
    program: str
    arguments: Sequence[str]
    env: Mapping[str, str]
    scripts: tuple[str, ...] = ()  # those that led to it


def predict_command(
    info: ImageInfo, flags: Sequence[str], env: Mapping[str, str], view: ImageView
) -> ServerCommand:
    """Follow the entrypoint, through wrappers and shell scripts, to the server.

    Unless the result is `certain`, it stands only until the server has been seen running.
    """
    tracer = _Tracer(view, info.workdir)

    def trace(*words: str) -> _Invocation | None:
        return tracer.follow([*info.entrypoint, *words], env, _MAX_DEPTH)

    direct = trace(_PASSED)
    lead, own = info.cmd, tuple(flags)
    if flags and not flags[0].startswith("-") and not (direct and _passing(direct) is Passing.UNTOUCHED):
        lead = until_first_flag(flags)  # the user gave a command, as for a -devel image, or a word like serve
        own = own[len(lead) :]
    elif flags and (direct or (info.entrypoint and not trace(*info.cmd))):
        lead = ()  # as with `docker run`, flags replace the CMD, unless it is what names the server
    if (invocation := trace(*lead, _PASSED)) is None:
        words = (*info.entrypoint, *lead)
        script = tracer.script_of(words[0], env) if words else ""
        drops = not words or (script and not _uses_of_arguments(script))
        passing = Passing.DROPPED if drops else Passing.UNKNOWN
        before = words[len(until_first_flag(words)) :]
        return ServerCommand(lead, own, None, before, forwards=not drops, passing=passing, env=env)
    arguments = tuple(word for word in invocation.arguments if shell.UNKNOWN not in word)
    given = (*lead, *own)
    is_second = direct and given and given[0][:1] not in "-" and which(given[0], env, info.workdir, view)
    command = ServerCommand(
        lead,
        own,
        invocation.program,
        passing=_passing(invocation),
        certain=_is_certain(invocation),
        env=invocation.env,
        scripts=invocation.scripts,
        second_command=given if is_second else (),
    )
    return command.as_observed(arguments, [_PASSED])


def _uses_of_arguments(script: str) -> list[str | None]:
    """`whole`, `joined` or None, for each place where a script mentions its arguments."""
    return [use.lastgroup for use in _USE_OF_ARGUMENTS.finditer(_COMMENT.sub("", script))]


def _passing(invocation: _Invocation) -> Passing:
    uses = [_uses_of_arguments(script) for script in invocation.scripts]
    if [] in uses:
        return Passing.DROPPED
    if _PASSED not in invocation.arguments:
        return Passing.UNKNOWN
    if ["joined"] in uses:
        return Passing.JOINED
    programs = {words[0] for script in invocation.scripts for words, _ in shell.commands(script, (), {})}
    includes_others = programs & {".", "source", "eval"}  # which see the same arguments
    only_hands_on = all(each == ["whole"] for each in uses)
    return Passing.UNTOUCHED if only_hands_on and not includes_others else Passing.UNKNOWN


def _is_certain(invocation: _Invocation) -> bool:
    """With a second command, a script may write a config, test a condition or refuse to go on."""
    if any(shell.UNKNOWN in word for word in (*invocation.arguments, *invocation.env.values())):
        return False
    if _passing(invocation) not in (Passing.UNTOUCHED, Passing.DROPPED):
        return False
    return all(
        sum(words[0] != "set" for words, _ in shell.commands(script, [_PASSED], invocation.env)) == 1
        for script in invocation.scripts
    )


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
        if is_server(words[0]):
            wrapper = self.script_of(words[0], env)  # a script of the server's name, around the real one
            return _Invocation(words[0], words[1:], env, (wrapper,) if wrapper else ())
        if name in _SHELLS and len(words) > 2 and words[1].startswith("-") and words[1].endswith("c"):
            return self._run(words[2], words[4:], env, depth)
        if name in WRAPPERS:  # its own options come first, and we know none of them
            invocations = (
                self.follow(words[start:], env, depth - 1) for start in range(1, min(len(words), 6))
            )
            return next(filter(None, invocations), None)
        if words[0].startswith("-"):
            return None
        return self._run(self.script_of(words[0], env), words[1:], env, depth)

    def script_of(self, word: str, env: Mapping[str, str]) -> str:
        """The text of the shell script that a word names, or nothing."""
        beside = f"./{posixpath.basename(word)}"
        info = which(word, env, self.workdir, self.view) or which(beside, env, self.workdir, self.view)
        return _shell_script(self.view.text(info.path)) if info else ""

    def _run(
        self, script: str, arguments: Sequence[str], env: Mapping[str, str], depth: int
    ) -> _Invocation | None:
        invocations = (
            self.follow(words, variables, depth - 1)
            for words, variables in shell.commands(script, arguments, env)
            if "--version" not in words and ("/" in words[0] or _may_lead_on(words[0]))
        )
        found = next(filter(None, invocations), None)
        return found and replace(found, scripts=(script, *found.scripts))


def _may_lead_on(name: str) -> bool:
    """False for `echo` and `mkdir`, which are not worth a search of the PATH."""
    return is_server(name) or name in WRAPPERS or name.endswith(".sh")


def is_server(word: str) -> bool:
    name = posixpath.basename(word)
    return name.startswith(SERVER) and " " not in name and not name.endswith(".sh")


def _shell_script(text: str | None) -> str:
    """The text if a shell would run it, else nothing."""
    if not text or "\0" in text:
        return ""
    first = text.partition("\n")[0]
    shebang = {posixpath.basename(word) for word in first[2:].split()}
    return text if not first.startswith("#!") or shebang & _SHELLS else ""


def until_first_flag(words: Sequence[str]) -> tuple[str, ...]:
    flags = (index for index, word in enumerate(words) if word.startswith("--") and word != "--")
    return tuple(words[: next(flags, len(words))])
