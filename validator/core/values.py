"""Settings written as text, in the forms that `docker run` takes. Each raises ValueError with the reason."""

import math
import os
import posixpath
import re
from pathlib import Path

from validator.core.deployment import Mount

_SIZE = re.compile(r"(\d{1,18}(?:\.\d{1,9})?) ?(?:([kmgt])i?)?b?", re.IGNORECASE | re.ASCII)
_BYTES = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}


def memory(text: str) -> int:
    match = _SIZE.fullmatch(text.strip())
    if not match or not float(match[1]):
        raise ValueError(f"{text!r} is not a size such as 512m or 4g")
    amount, unit = match.groups(default="")
    return int(float(amount) * _BYTES[unit.lower()])


def number(text: str) -> float:
    """Zero or more."""
    try:
        value = float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number") from None
    if not math.isfinite(value) or value < 0:
        raise ValueError(f"{text} is negative or not finite")
    return value


def positive(text: str) -> float:
    if not (value := number(text)):
        raise ValueError("it must be above zero")
    return value


def path(text: str) -> Path:
    if not text.strip() or "\0" in text:  # an unset variable in a script must not mean "here"
        raise ValueError("the path is empty")
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path.expanduser raises on an unknown user


def path_or_dash(text: str) -> Path | str:
    return text if text == "-" else path(text)


def variable(text: str) -> tuple[str, str]:
    """`NAME=VALUE`, or a bare `NAME` for this process's own value."""
    name, equals, value = text.partition("=")
    if not name or re.search(r"\s", name):
        raise ValueError("it must be NAME=VALUE")
    if not equals and name not in os.environ:
        raise ValueError(f"{name} has no =VALUE, and is not set here")
    return name, value if equals else os.environ[name]


def mount(text: str) -> Mount:
    """`SRC:DST`, read-only unless it ends in `:rw`. The source may hold colons."""
    rest, _, mode = text.rpartition(":")
    source, separator, target = (rest if mode in ("ro", "rw") else text).rpartition(":/")
    if not separator or not source:
        raise ValueError(f"{text!r} is not SRC:DST with an absolute DST")
    return Mount(path(source), posixpath.normpath("/" + target.lstrip("/")), read_only=mode != "rw")


def waiver(check: str) -> tuple[str, str]:
    """A check's id or family, with no reason given."""
    return check, ""
