"""Compose's `$NAME`, `${NAME}`, `${NAME:-default}`, `${NAME:?why}`, `${NAME:+other}` and `$$`."""

import re
from collections.abc import Callable

from validator.core.declared import Place
from validator.core.errors import UsageError
from validator.deployments.nodes import error_at

Lookup = Callable[[str], str | None]

_NAME = "[A-Za-z_][A-Za-z0-9_]*"
_REFERENCE = re.compile(
    rf"\$(?:(?P<dollar>\$)|(?P<bare>{_NAME})|\{{(?P<braced>{_NAME})?(?P<operator>:?[-+?])?)"
)
_MAX_DEPTH = 32
_MAX_LENGTH = 1 << 20  # each line of an env file can double a value


def interpolate(text: str, place: Place, lookup: Lookup, depth: int = 0) -> str:
    """Raises UsageError for a variable that is not set.

    Compose only warns of one, and goes on with empty text. A gate would then judge another deployment.
    """
    result, position = "", 0
    while found := _REFERENCE.search(text, position):
        result += text[position : found.start()]
        position = found.end()
        if found["dollar"]:
            result += "$"
        elif name := found["bare"]:
            # In `pa$word`, what looks like a name is part of a password.
            result += _required(name if name.isupper() else "after a $", lookup(name), place)
        else:
            end = _closing_brace(text, position) if found["operator"] else position
            if not found["braced"] or text[end : end + 1] != "}" or depth > _MAX_DEPTH:
                fix = "Write ${NAME} or ${NAME:-default}, and $$ for a dollar sign."
                raise error_at(place, "a ${ does not start a variable", fix)
            result += _braced(found["braced"], found["operator"], text[position:end], place, lookup, depth)
            position = end + 1
        if len(result) > _MAX_LENGTH:
            raise error_at(place, "the variables make a value longer than 1 MiB")
    return result + text[position:]


def _braced(name: str, operator: str | None, word: str, place: Place, lookup: Lookup, depth: int) -> str:
    value = lookup(name)
    if operator is None:
        return _required(name, value, place)
    is_set = bool(value) if operator.startswith(":") else value is not None
    if operator.endswith("+"):
        return interpolate(word, place, lookup, depth + 1) if is_set else ""
    if is_set:
        return value or ""
    if operator.endswith("-"):
        return interpolate(word, place, lookup, depth + 1)
    raise _unset(name, place, "is not set" if value is None else "is empty")


def _closing_brace(text: str, start: int) -> int:
    """The brace that matches, or else the last one of the line; -1 if there is none."""
    line = text[start:].partition("\n")[0]
    level = 1
    for brace in re.finditer("[{}]", line):
        level += 1 if brace[0] == "{" else -1
        if level == 0:
            return start + brace.start()
    return start + line.rindex("}") if "}" in line else -1


def _required(name: str, value: str | None, place: Place) -> str:
    if value is None:
        raise _unset(name, place, "is not set")
    return value


def _unset(name: str, place: Place, state: str) -> UsageError:
    fix = "Set it in the environment, or in .env beside the Compose file. For a dollar sign, write $$."
    return error_at(place, f"the variable {name} {state}", fix)
