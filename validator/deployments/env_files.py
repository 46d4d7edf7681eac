"""Files of variables. `docker run --env-file` takes each line as it is; Compose reads quotes and `$`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from validator.core.declared import Place
from validator.core.errors import UsageError
from validator.core.text import listing, read_text
from validator.deployments.interpolation import Lookup, interpolate
from validator.deployments.nodes import error_at

_GAP = re.compile(r"(?:\s|#.*)*")
_NAME = re.compile(
    r"(?:export[ \t]+)?(?P<name>[\w.\[\]-]+)[^\S\n]*(?:(?P<assigned>[=:])[^\S\n]*|$)", re.MULTILINE
)
_QUOTED = re.compile(r"""(["'])((?:\\.|(?!\1)[^\\])*)\1""", re.DOTALL)
_UNQUOTED = re.compile(".*")
_KEPT_BY_DOCKER = {
    "its quotes": r"""^(["']).*\1\s*$""",
    "the comment after it": r"\s#",
    "the spaces around it": r"^\s|\s$",
}
_ESCAPES = dict(zip('abfnrtv"\\', '\a\b\f\n\r\t\v"\\', strict=True)) | {"$": "$$"}


@dataclass(frozen=True)
class Variable:
    place: Place
    # An error is kept until the value is asked for: .env also serves services that we do not start.
    outcome: str | UsageError = field(repr=False)

    @property
    def value(self) -> str:
        if isinstance(self.outcome, UsageError):
            raise self.outcome
        return self.outcome


def read_docker_env_file(path: Path, lookup: Lookup) -> dict[str, Variable]:
    """Quotes, `#` and spaces are part of a value. A bare name is looked up in `lookup`."""
    variables = {}
    for number, line in enumerate(read_text(path, "the env file").split("\n"), 1):
        name, equals, text = line.lstrip().partition("=")
        if not line.strip() or name.startswith("#"):
            continue
        if not name or re.search(r"[\s\0]", name):
            fix = "Write NAME=VALUE, with no `export` and no space before the =, as docker run requires."
            raise error_at(Place(path, number), "it does not start with a variable's name", fix)
        value = text if equals else lookup(name)
        if value is not None:
            variables[name] = Variable(Place(path, number), value)
    return variables


def surprises(variables: Mapping[str, Variable]) -> Iterator[str]:
    """Values of a Docker env file that keep what a shell, or Compose, would have taken off."""
    for name, variable in variables.items():
        if kept := [what for what, pattern in _KEPT_BY_DOCKER.items() if re.search(pattern, variable.value)]:
            yield (
                f"On {variable.place}, the value of {name} includes {listing(kept)}. "
                "docker run reads it the same way."
            )


def read_compose_env_file(path: Path, lookup: Lookup, earlier: Mapping[str, Variable]) -> dict[str, Variable]:
    """The `earlier` variables with this file's. A `$NAME` is looked up in `lookup`, then in those."""
    variables = dict(earlier)

    def look(name: str) -> str | None:
        value = lookup(name)
        return variables[name].value if value is None and name in variables else value

    for name, template, place in _assignments(read_text(path, "the env file"), path):
        try:
            value = lookup(name) if template is None else interpolate(template, place, look)
        except UsageError as error:
            variables[name] = Variable(place, error)
        else:
            if value is not None:
                variables[name] = Variable(place, value)
    return variables


def _assignments(text: str, path: Path) -> Iterator[tuple[str, str | None, Place]]:
    """Each name, with its value ready to interpolate; None for a bare name."""
    position, counted, line = 0, 0, 1
    while (position := _end_of(_GAP, text, position)) < len(text):
        line, counted = line + text.count("\n", counted, position), position
        place = Place(path, line)
        if not (start := _NAME.match(text, position)):
            raise error_at(place, "it does not start with a variable's name", "Write NAME=VALUE.")
        position = start.end()
        if not start["assigned"]:
            yield start["name"], None, place
        elif quoted := _QUOTED.match(text, position):
            position = quoted.end()
            yield start["name"], _unquote(quoted[1], quoted[2]), place
        elif text.startswith(("'", '"'), position):
            raise error_at(place, f"the quote that starts the value of {start['name']} is never closed")
        else:
            position = _end_of(_UNQUOTED, text, position)
            yield start["name"], text[start.end() : position].partition(" #")[0].rstrip(), place


def _end_of(pattern: re.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    return found.end() if found else position


def _unquote(quote: str, text: str) -> str:
    if quote == "'":
        return re.sub(r"\\(.)", lambda pair: "'" if pair[1] == "'" else pair[0], text).replace("$", "$$")
    return re.sub(r"\\(0[0-3][0-7]{2}|.)", _unescape, text)


def _unescape(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 8)) if len(escape[1]) > 1 else _ESCAPES.get(escape[1], escape[0])
