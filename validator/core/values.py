"""Settings written as text, in the forms that `docker run` takes. Each raises ValueError with the reason."""

import csv
import math
import os
import posixpath
import re
from pathlib import Path

from validator.core.deployment import Mount

_SIZE = re.compile(r"(\d{1,18}(?:\.\d{1,9})?) ?(?:([kmgt])i?)?b?", re.IGNORECASE | re.ASCII)
_MOST_CLIENTS = 2048  # each is a thread
_HIGHEST_RATE = 100_000
_BYTES = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
# Those after `ro` and `rw` are about SELinux, propagation and Docker Desktop, and change no file.
_VOLUME_OPTIONS = frozenset(
    "ro rw z Z shared slave private rshared rslave rprivate cached delegated consistent".split()  # noqa: SIM905
)
_MOUNT_SYNONYMS = {"src": "source", "dst": "target", "destination": "target", "ro": "readonly"}
_MOUNT_FIELDS = {"type", "source", "target", "readonly", "bind-propagation", "consistency", "relabel"}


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


def clients(text: str) -> int:
    if not text.strip().isdecimal() or not 1 <= int(text) <= _MOST_CLIENTS:
        raise ValueError(f"{text!r} is not a whole number from 1 to {_MOST_CLIENTS}")
    return int(text)


def rate(text: str) -> float:
    if (value := positive(text)) > _HIGHEST_RATE:
        raise ValueError(f"it must be at most {_HIGHEST_RATE}")
    return value


def path(text: str) -> Path:
    if not text.strip() or "\0" in text:  # an unset variable in a script must not mean "here"
        raise ValueError("the path is empty")
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path.expanduser raises on an unknown user


def url_of(location: Path) -> str | None:
    """The URL that `path` was given, if it was: a Path keeps only one of its two slashes."""
    found = re.fullmatch(r"([a-z][a-z0-9]+):/(.+)", str(location), re.DOTALL)
    return f"{found[1]}://{found[2]}" if found and not os.path.lexists(location) else None


def path_or_dash(text: str) -> Path | str:
    return text if text == "-" else path(text)


def variable(text: str) -> tuple[str, str]:
    """`NAME=VALUE`, or a bare `NAME` for this process's own value."""
    name, equals, value = text.partition("=")
    if not re.fullmatch(r"\S+" if equals else r"[\w.-]+", name):  # the text may hold a secret
        raise ValueError("it must be NAME=VALUE")
    if not equals and name not in os.environ:
        raise ValueError(f"{name} has no =VALUE, and is not set in the environment")
    return name, value if equals else os.environ[name]


def mount(text: str) -> Mount:
    """As `-v` or `--mount` of `docker run`, but read-only unless it says otherwise."""
    is_long_form = re.match(r'"?(type|source|src|target|destination|dst)=', text)
    source, target, read_only = _mount_fields(text) if is_long_form else _volume_parts(text)
    return Mount(path(source), posixpath.normpath("/" + target.lstrip("/")), read_only)


def _volume_parts(text: str) -> tuple[str, str, bool]:
    """`SRC:DST[:OPTIONS]`. The source may hold colons."""
    rest, _, last = text.rpartition(":")
    options = last.split(",") if _VOLUME_OPTIONS.issuperset(last.split(",")) else []
    source, separator, target = (rest if options else text).rpartition(":/")
    if not separator or not source:
        raise ValueError(f"{text!r} is not SRC:DST with an absolute DST")
    if not options and re.search(r":[a-z,]+$", target):
        raise ValueError(f"{last!r} is not a mount option; write ro or rw")
    return source, target, "rw" not in options or "ro" in options


def _mount_fields(text: str) -> tuple[str, str, bool]:
    """`type=bind,source=SRC,target=DST`, which is a line of CSV."""
    try:
        pairs = [field.partition("=") for field in next(csv.reader([text]))]
    except csv.Error as error:
        raise ValueError(f"{text!r} is not a list of fields: {error}") from None
    fields = {_MOUNT_SYNONYMS.get(key.lower(), key.lower()): value for key, _, value in pairs}
    if fields.get("type", "").lower() != "bind":
        raise ValueError("only type=bind can be mounted; give a model that is on a volume with --model")
    if unknown := fields.keys() - _MOUNT_FIELDS:
        raise ValueError(f"a bind mount has no field {min(unknown)!r}")
    if not fields.get("source") or not fields.get("target", "").startswith("/"):
        raise ValueError("it needs source=SRC and an absolute target=DST")
    return fields["source"], fields["target"], fields.get("readonly", "").lower() not in ("false", "0")


def program(text: str) -> tuple[str, ...]:
    """`--entrypoint`: one program, with no arguments. Empty text stands for none."""
    return (text,) if text else ()


def waiver(check: str) -> tuple[str, str]:
    """A check's id or family, with no reason given."""
    return check, ""
