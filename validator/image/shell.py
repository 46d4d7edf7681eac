"""Just enough of the shell to tell which commands an entrypoint script runs, without running it.

Every statement is taken to run, in order. That is a prediction: the server's real command line is
read once it has started, and has the last word.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

UNKNOWN = "\N{REPLACEMENT CHARACTER}"
"""Stands for text that only running the script would tell, such as `$(nproc)`."""

_TOKEN = re.compile(
    r"""(?P<blank>[ \t\r]+|\\\n|\#[^\n]*)
      | (?P<redirect>\d?(?:&>>?|>>?|<)(?:&[\d-])?)
      | (?P<end>[\n;&|()]+)
      | (?P<word>(?:\\.|'[^']*'|"(?:\\.|[^"\\])*"|`[^`]*`|\$\([^)]*\)+|\$\{[^}]*\}|[^\s;&|()<>'"`\\])+)""",
    re.VERBOSE | re.DOTALL,
)
_PART = re.compile(
    r"""'([^']*)'|"((?:\\.|[^"\\])*)"|((?:\\.|`[^`]*`|\$\([^)]*\)+|\$\{[^}]*\}|[^'"\\])+)""", re.S
)
_EXPANSION = re.compile(
    r"\\(?P<escaped>.)|\$(?P<plain>[A-Za-z_]\w*|[\d@*])|\$\{(?P<braced>\w+|[@*])(?::?[-=](?P<default>[^}]*))?\}"
    r"|\$\{[^}]*\}|\$\([^)]*\)+|`[^`]*`",
    re.DOTALL,
)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_KEYWORDS = frozenset(("then", "else", "do", "{", "export", "readonly", "local", "exec", "env"))
_SPLIT = "\0"  # marks where an expansion ends one word and starts the next
_MAX_SCRIPT = 1 << 16  # a longer one is not followed: unclosed brackets take quadratic time
_MAX_VALUE = 1 << 12  # a longer variable is unknown: `A=$A$A`, repeated, doubles it each time


def commands(
    script: str, arguments: Sequence[str], env: Mapping[str, str]
) -> Iterator[tuple[list[str], dict[str, str]]]:
    """Each simple command's words, and the variables at that point. `arguments` are `$1` onwards."""
    variables = dict(env)
    for words in _statements(script) if len(script) <= _MAX_SCRIPT else ():
        while words and (words[0] in _KEYWORDS or _ASSIGNMENT.match(words[0])):
            if assignment := _ASSIGNMENT.match(words.pop(0)):
                variables[assignment[1]] = " ".join(_bounded(_expand(assignment[2], arguments, variables)))
        expanded = [field for word in words for field in _expand(word, arguments, variables)]
        if expanded[:2] == ["set", "--"]:
            arguments = _bounded(expanded[2:])
        elif expanded:
            yield expanded, dict(variables)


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


def _expand(word: str, arguments: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    if word in ('"$@"', '"${@}"'):
        return list(arguments)
    text = ""
    for part in _PART.finditer(word):
        single, double, bare = part.groups()
        text += (
            single
            if single is not None
            else _substitute(double or bare or "", arguments, variables, bool(bare))
        )
    fields = [field for field in text.split(_SPLIT) if field]
    return fields or ([""] if word[:1] in ("'", '"') else [])


def _substitute(text: str, arguments: Sequence[str], variables: Mapping[str, str], bare: bool) -> str:
    def value(match: re.Match[str]) -> str:
        if (escaped := match["escaped"]) is not None:
            return "" if escaped == "\n" else escaped if bare or escaped in '$`"\\' else match[0]
        name = match["plain"] or match["braced"]
        if not name:
            return UNKNOWN
        if name in ("@", "*"):
            found = " ".join(arguments)
        elif name.isdecimal():
            found = "".join(arguments[int(name[:9]) - 1 :][:1])
        else:
            found = variables.get(name, "")
        found = found or _substitute((match["default"] or "").strip("\"'"), arguments, variables, bare=False)
        return re.sub(r"\s+", _SPLIT, found) if bare else found

    return _EXPANSION.sub(value, text)
