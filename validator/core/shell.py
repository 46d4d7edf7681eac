"""Just enough of the shell to write a command, and to read a script without running it.

Every statement is taken to run, in order, so what is read here is only a prediction.
"""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
UNKNOWN = "\N{REPLACEMENT CHARACTER}"
"""Stands for text that only running the script would tell, such as `$(nproc)`."""

_TOKEN = re.compile(
    r"""(?P<blank>[ \t\r]+|\\\n|\#[^\n]*)
      | (?P<redirect>\d?(?:&>>?|>>?|<)(?:&[\d-])?)
      | (?P<end>[\n;&|()]+)
      | (?P<word>(?:\\.|'[^']*'|"(?:\\.|[^"\\])*"|`[^`]*`|\$\([^)]*\)+|\$\{[^}]*\}|[^\s;&|()<>'"`\\])+)""",
    re.VERBOSE | re.DOTALL,
)
_VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*|[\d@*])|\{(\w+|[@*])(\}|:?[-=]))", re.ASCII)
_NEEDS_RUNNING = re.compile(r"\$\{[^}]*\}?|\$\([^)]*\)*|`[^`]*`?")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_KEYWORDS = frozenset(("then", "else", "do", "{", "export", "readonly", "local", "exec", "env"))
_SPLIT = "\0"  # marks where an expansion ends one word and starts the next
_MAX_SCRIPT = 1 << 16  # a longer one is not followed: unclosed brackets take quadratic time
_MAX_WORD = 1 << 20  # a longer word is unknown
_MAX_VALUE = 1 << 12  # a longer variable is unknown: `A=$A$A`, repeated, doubles it each time


def commands(
    script: str, arguments: Sequence[str], env: Mapping[str, str]
) -> Iterator[tuple[list[str], dict[str, str]]]:
    """Each simple command's words, and the variables at that point. `arguments` are `$1` onwards."""
    if len(script) > _MAX_SCRIPT:
        return
    variables = dict(env)
    for words in _statements(script):
        while words and (words[0] in _KEYWORDS or _ASSIGNMENT.match(words[0])):
            if assignment := _ASSIGNMENT.match(words.pop(0)):
                variables[assignment[1]] = " ".join(_bounded(_fields(assignment[2], arguments, variables)))
        expanded = [field for word in words for field in _fields(word, arguments, variables)]
        if expanded[:2] == ["set", "--"]:
            arguments = _bounded(expanded[2:])
        elif expanded:
            yield expanded, dict(variables)


def read_word(
    text: str, variables: Mapping[str, str], start: int = 0, ends: str = "", unset: str = ""
) -> tuple[str, int]:
    """The value of the word at `start`, and its end: the first of `ends` that is not quoted.

    A variable with no value and no default gives `unset`.
    """
    return _Expander(text, variables, unset).read(start, ends)


def _bounded(fields: list[str]) -> list[str]:
    return fields if len(fields) + sum(map(len, fields)) <= _MAX_VALUE else [UNKNOWN]


def _statements(script: str) -> Iterator[list[str]]:
    words: list[str] = []
    redirected = False
    for token in _TOKEN.finditer(script + "\n"):
        if token["redirect"]:
            redirected = "&" not in token["redirect"][1:]  # `2>&1` names no file
        elif token["word"]:
            if not redirected:
                words.append(token["word"])
            redirected = False
        elif token["end"]:
            yield words
            words = []


def _fields(word: str, arguments: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    if word in ('"$@"', '"${@}"'):
        return list(arguments)
    positional = {str(number): argument for number, argument in enumerate(arguments, 1)}
    positional["@"] = positional["*"] = " ".join(arguments)
    text, _ = _Expander(word, {**variables, **positional}, splits=True).read(0, "")
    fields = [field for field in text.split(_SPLIT) if field]
    if not fields and word.startswith(("'", '"')):
        return [""]
    return fields


@dataclass(frozen=True)
class _Expander:
    """Removes quotes and replaces variables. Each method gives a value and the position after it."""

    text: str
    variables: Mapping[str, str]
    unset: str = ""
    splits: bool = False  # white space in an unquoted variable becomes _SPLIT

    def read(self, at: int, ends: str) -> tuple[str, int]:
        try:
            return self._until(at, ends, quoted=False)
        except RecursionError:
            return UNKNOWN, len(self.text)

    def _until(self, at: int, ends: str, quoted: bool) -> tuple[str, int]:
        parts = []
        while at < len(self.text) and self.text[at] not in ends:
            part, at = self._part(at, quoted)
            parts.append(part)
        return "".join(parts) if sum(map(len, parts)) <= _MAX_WORD else UNKNOWN, at

    def _enclosed(self, at: int, closing: str, quoted: bool) -> tuple[str, int]:
        value, end = self._until(at, closing, quoted)
        return (value, end + 1) if end < len(self.text) else (UNKNOWN, end)

    def _part(self, at: int, quoted: bool) -> tuple[str, int]:
        char, following = self.text[at], self.text[at + 1 : at + 2]
        if char == "\\" and (not quoted or following in '$`"\\\n'):
            return following.strip("\n"), at + 2
        if char == "'" and not quoted:
            end = self.text.find("'", at + 1)
            return (self.text[at + 1 : end], end + 1) if end >= 0 else (UNKNOWN, len(self.text))
        if char == '"':
            return self._enclosed(at + 1, '"', quoted=True)
        if variable := _VARIABLE.match(self.text, at):
            return self._variable(variable, quoted)
        if unknown := _NEEDS_RUNNING.match(self.text, at):
            return UNKNOWN, unknown.end()
        return char, at + 1

    def _variable(self, variable: re.Match[str], quoted: bool) -> tuple[str, int]:
        default, end = self.unset, variable.end()
        if variable[3] not in (None, "}"):
            default, end = self._enclosed(end, "}", quoted)
        value = self.variables.get(variable[1] or variable[2]) or default
        if self.splits and not quoted:
            value = re.sub(r"\s+", _SPLIT, value)
        return value, end


def quote(word: str) -> str:
    """As `shlex.quote`, but on one line: a word with a control character takes the $'...' form."""
    if not re.search(r"[\x00-\x1f\x7f]", word):
        return shlex.quote(word)
    escaped = re.sub(r"[\x00-\x1f\x7f'\\#]", lambda found: f"\\{ord(found[0]):03o}", word)
    return f"$'{escaped}'"


def join(words: Iterable[str]) -> str:
    return " ".join(map(quote, words))


def assignments(env: Mapping[str, str], by_name: Iterable[str], prefix: str = "") -> list[str]:
    """What sets variables before a command. Those `by_name` take the shell's own values."""
    named = [f'{quote(prefix + name)}="${name}"' for name in by_name if re.fullmatch(r"\w+", name, re.ASCII)]
    return [*(f"{quote(name)}={quote(value)}" for name, value in env.items()), *named]
