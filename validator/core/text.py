"""Reading text as people save it, and wording shared by messages."""

import difflib
import json
from collections.abc import Iterable
from pathlib import Path

from validator.core.errors import UsageError
from validator.core.outputs import protect


def read_text(path: Path, what: str, limit: int = 16 << 20) -> str:
    """A user's text file, whatever its byte-order mark and line ends. `what` names it in errors."""
    protect(path, what)
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {what} {path}: {error.strerror}.") from error
    if len(data) > limit:
        raise UsageError(f"Cannot read {what} {path}: it is larger than the limit of {size(limit)}.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(
            f"Cannot read {what} {path}: line {line} is neither UTF-8 nor UTF-16.", "Save the file as UTF-8."
        ) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def nearest(word: str, choices: Iterable[str], likeness: float = 0.6) -> str | None:
    """The choice that `word` is most likely a slip for."""
    return next(iter(difflib.get_close_matches(word, list(choices), n=1, cutoff=likeness)), None)


def did_you_mean(word: str, choices: Iterable[str]) -> str | None:
    match = nearest(word, choices)
    return f"Did you mean {match}?" if match else None


def listing(items: Iterable[str], most: int = 5) -> str:
    """`a, b and c`, cut short after `most` items."""
    names = list(items)
    if len(names) > most:
        names = [*names[:most], f"{len(names) - most} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def counted(count: int, noun: str) -> str:
    """`1 row`, `2,000 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size(count: float) -> str:
    """A number of bytes, for people."""
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{round(count, 1):g} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def shorten(text: str, most: int = 300) -> str:
    """One line of at most `most` characters."""
    line = " ".join(text[: most * 4].split())
    return line if len(line) <= most else line[: most - 3] + "..."
