"""The server's command line, read the way its own parser reads it.

That parser takes `--name=value` and a bare `--name` for a bool. It complains of anything else and
starts all the same. The last of a repeated flag wins, and a value that it cannot read ends the process.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from validator.core.report import Effect, Source
from validator.core.text import nearest
from validator.serving import releases
from validator.serving.flag_table import Kind, Outcome, rows, rows_of

CPU_XLA = "xla_cpu_compilation_enabled"
GPU_XLA = "xla_gpu_compilation_enabled"
XLA_FLAGS = (CPU_XLA, GPU_XLA)
FILE_FLAGS = tuple(row.name for row in rows_of(Kind.FLAG) if row.holds)

_BOOLS = {"true": "true", "1": "true", "false": "false", "0": "false"}
_MEANT = _BOOLS | {"yes": "true", "on": "true", "y": "true", "no": "false", "off": "false", "n": "false"}
_INTEGER = re.compile(r"\s*[+-]?\d{1,30}", re.ASCII)
_FLOAT = re.compile(r"\s*[+-]?(\d{1,30}\.?\d{0,30}|\.\d{1,30})([eE][+-]?\d{1,4})?", re.ASCII)
_DASHES = "-\N{EN DASH}\N{EM DASH}"  # word processors turn two hyphens into one of the others


@dataclass(frozen=True)
class Argument:
    """One word of the command line. `name` and `value` are set if the server takes it as a flag."""

    text: str
    source: Source
    name: str | None = None
    value: str | None = None
    mistake: Effect | None = None  # ignored, misparsed or rejected
    reason: str | None = None
    correction: str | None = None  # what was probably meant; empty if the word should just go
    words: tuple[str, ...] = ()  # the words that make up the mistake; empty on all but the first of them
    unknown: bool = False  # no release has a flag of this name

    @property
    def guess(self) -> bool:
        """Whether the correction is merely the nearest flag, and may mean something else."""
        written, meant = (
            re.sub(r"[^a-z]", "", text.partition("=")[0].lower())
            for text in (self.text, self.correction or "")
        )
        return self.unknown and SequenceMatcher(None, written, meant).ratio() < 0.85


@dataclass(frozen=True)
class CommandLine:
    arguments: tuple[Argument, ...] = ()

    def last(self, name: str) -> Argument | None:
        """The argument that decides this flag."""
        return next((argument for argument in reversed(self.arguments) if argument.name == name), None)

    def given(self, name: str) -> str:
        argument = self.last(name)
        return argument.value or "" if argument else _default(name)

    def text(self, name: str) -> str:
        """The value that the server acts on."""
        return _default(name) if self.cancelled(name) else self.given(name)

    def on(self, name: str) -> bool:
        return self.text(name) == "true"

    def number(self, name: str) -> int:
        return _integer(self.text(name))

    @property
    def xla(self) -> bool:
        """Either flag turns XLA on, for every device."""
        return any(self.on(name) for name in XLA_FLAGS)

    @property
    def tags(self) -> frozenset[str]:
        return frozenset(filter(None, self.text("saved_model_tags").split(","))) or frozenset({"serve"})

    def cancelled(self, name: str) -> str | None:
        """Why the server silently pays this flag no heed, if another setting makes it so."""
        row = rows().get(name)
        rule = row.rule_for(self.given(name), self._flag_value) if row else None
        return rule.why if rule and rule.kind is Outcome.CANCELLED else None

    def _flag_value(self, name: str) -> str | None:
        row = rows().get(name)
        return self.text(name) if row and row.kind is Kind.FLAG else None


def parse(words: Sequence[tuple[str, Source]], known: Mapping[str, str]) -> CommandLine:
    """Read a command line, given the server's flags as name -> type."""
    return CommandLine(tuple(_arguments(words, known)))


def _arguments(words: Sequence[tuple[str, Source]], known: Mapping[str, str]) -> Iterator[Argument]:
    index = 0
    while index < len(words):
        text, source = words[index]
        if text == "--":
            yield Argument(
                text, source, None, None, Effect.IGNORED, "the server reads no flag after --", "", (text,)
            )
            for later, origin in words[index + 1 :]:
                yield Argument(later, origin, mistake=Effect.IGNORED, reason="it comes after --")
            return
        following = words[index + 1][0] if index + 1 < len(words) else "-"
        detached = "=" not in text and text[:1] in _DASHES and not following.startswith(tuple(_DASHES))
        if detached:
            yield _with_detached_value(text, following, source, known)
            reason = f"it is not joined to {text} by ="
            yield Argument(following, words[index + 1][1], mistake=Effect.IGNORED, reason=reason)
        else:
            yield _single(text, source, known)
        index += 2 if detached else 1


def _single(text: str, source: Source, known: Mapping[str, str]) -> Argument:
    name, equals, value = text.removeprefix("--").partition("=")
    kind = known.get(name) if text.startswith("--") else None
    if kind is None or not (equals or kind == "bool"):
        return _ignored(text, source, known)
    if kind == "bool":
        if read := _BOOLS.get(value.lower() if equals else "true"):
            return Argument(text, source, name, read)
        meant = _MEANT.get(value.lower().strip("\"' \r"))
        correction = f"--{name}={meant}" if meant else None
        return Argument(
            text, source, None, None, Effect.REJECTED, "it takes true or false", correction, (text,)
        )
    if kind == "string" or (_FLOAT if kind == "float" else _INTEGER).fullmatch(value):
        return Argument(text, source, name, value)
    reason = f"it takes a {'number' if kind == 'float' else 'whole number'}"
    return Argument(text, source, None, None, Effect.REJECTED, reason, None, (text,))


def _with_detached_value(text: str, value: str, source: Source, known: Mapping[str, str]) -> Argument:
    alone, joined = _single(text, source, known), _single(f"{text}={value}", source, known)
    correction = joined.correction if joined.mistake else joined.text
    if alone.name:
        effect = Effect.IGNORED if _MEANT.get(value.lower()) != "false" else Effect.MISPARSED
        reason = f"a bare {text} means true, and the server ignores the separate word {value}"
        return replace(
            alone, mistake=effect, reason=reason, correction=correction or text, words=(text, value)
        )
    why = joined.reason if joined.mistake is Effect.IGNORED else "a value must be joined to its flag by ="
    return replace(alone, reason=why, correction=correction, words=(text, value), unknown=joined.unknown)


def _ignored(text: str, source: Source, known: Mapping[str, str]) -> Argument:
    """A word that the server ignores, with the reason and what to write instead."""

    def because(reason: str, correction: str | None = None) -> Argument:
        return Argument(text, source, None, None, Effect.IGNORED, reason, correction, (text,))

    name, equals, value = text.strip().lstrip(_DASHES).partition("=")
    tail = equals + value
    if name in known:
        if text.startswith(f"--{name}"):
            return because("it needs a value, joined to it by =")
        return because("a flag starts with exactly two hyphens", f"--{name}{tail}")
    if name.startswith("no") and known.get(bare := name[2:].lstrip("_-")) == "bool":
        return because("the server has no --no form of its flags", f"--{bare}=false")
    if since := releases.first_with_flag(name):
        other = f"--{CPU_XLA}{tail}" if name == GPU_XLA and CPU_XLA in known else None
        return because(
            f"this server lacks the flag, which came with release {releases.name_of(since)}", other
        )
    if name.startswith("tf_xla_"):
        return because("it is not a flag of the server, and belongs in the TF_XLA_FLAGS variable")
    match = nearest(name.replace("-", "_").lower(), known)
    return replace(
        because("the server has no such flag", f"--{match}{tail}" if match else None), unknown=True
    )


def _integer(text: str) -> int:
    return int(text) if _INTEGER.fullmatch(text) else 0


def _default(name: str) -> str:
    return rows()[name].default if name in rows() else ""
