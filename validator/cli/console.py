"""The standard streams. Every line that is no report goes through `safe`, as every report is redacted."""

import io
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TextIO

from validator.core.errors import UnavailableError
from validator.core.secrets import Masker, Pair, find_secrets, possible_secrets
from validator.reports.text import plain

_secrets: list[Pair] = []


def keep_secret(env: Mapping[str, str], flags: Sequence[str]) -> None:
    """From now on, mask what is secret in these, in place of any earlier ones."""
    _secrets[:] = [*find_secrets(env, flags), *possible_secrets(env, flags)]


def safe(text: str) -> list[str]:
    """The text's lines, with no secret, and nothing that a terminal or a CI runner would obey."""
    return [plain(line) for line in Masker(_secrets)(text).split("\n")]


def say(text: str) -> None:
    """Write to standard error, if anybody is reading."""
    with suppress(UnavailableError, BrokenPipeError), writing_to(sys.stderr):
        print("\n  ".join(safe(text)), file=sys.stderr)


@contextmanager
def writing_to(stream: TextIO) -> Iterator[None]:
    """Raises UnavailableError if the block's output is lost, or BrokenPipeError if the reader has left."""
    try:
        try:
            yield
        finally:
            stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python tries again as it exits
        if isinstance(error, BrokenPipeError):
            raise
        name = "standard output" if stream is sys.stdout else "standard error"
        raise UnavailableError(f"Cannot write {name}: {error.strerror}.") from error


def open_streams() -> None:
    """A stream that was closed is None in Python. It becomes one that is empty, or that refuses writes."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDONLY), mode))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
