"""Keeping a command's output files apart from each other, and from everything that it reads.

A command runs inside `writing`. Whatever learns of an input passes it to `protect`, before anything starts.
"""

import itertools
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from validator.core.errors import UsageError, os_errors_as
from validator.core.files import is_same_file

# What the start of each report, expected-answers file and image file holds.
_OUR_FORMATS = re.compile(
    rb'"schema": \d|name="validate-serving"|validate-serving(: |</title>)|"signature_name": |SIF_MAGIC'
)


@dataclass(frozen=True)
class Output:
    option: str
    path: Path

    def __str__(self) -> str:
        return f"{self.option} {self.path}"


_outputs: ContextVar[Sequence[Output]] = ContextVar("outputs", default=())


@contextmanager
def writing(outputs: Sequence[Output]) -> Iterator[None]:
    """Raises UsageError now, not after a long run, if a file has nowhere to go."""
    for one, other in itertools.permutations(outputs, 2):
        if any(is_same_file(one.path, place) for place in (other.path, *other.path.parents)):
            raise UsageError(f"{one} and {other} would go to the same place.", "Give each its own file.")
    for output in outputs:
        _require_writable(output)
    token = _outputs.set(outputs)
    try:
        yield
    finally:
        _outputs.reset(token)


def protect(path: Path, what: str) -> None:
    """Raises UsageError if an output would change this file or folder. `what` names it in the error."""
    for output in _outputs.get():
        if os.path.isdir(path):  # noqa: PTH112 (never raises)
            if _is_in_a_model(output.path, path):
                raise UsageError(
                    f"{output} is inside a model of {what} {path}, which we never write to.",
                    "Choose another folder.",
                )
            if _holds(path, output.path):
                raise UsageError(f"{output} would replace a file of {what} {path}.", "Choose another file.")
        elif os.path.isfile(path) and is_same_file(output.path, path):  # noqa: PTH113 (never raises)
            raise UsageError(f"{output} would replace {what} {path}.", "Choose another file.")


def protect_flag_values(flags: Iterable[str]) -> None:
    for name, _, value in (flag.partition("=") for flag in flags):
        if value:
            protect(Path(value), name)


def _require_writable(output: Output) -> None:
    path = output.path
    with os_errors_as(UsageError, f"Cannot write {output}"):
        if path.is_dir():
            raise UsageError(f"{output} is a folder.", "Name a file.")
        if path.is_file() or not path.exists():
            folder = next(parent for parent in _real(path).parents if parent.exists())
            tempfile.TemporaryFile(dir=folder).close()


def _is_in_a_model(path: Path, top: Path) -> bool:
    """Whether a folder between the two is a SavedModel, or holds numbered versions of one."""
    above = {*map(_real, Path(os.path.abspath(path)).parents), *_real(path).parents}  # noqa: PTH100
    inside = (folder for folder in above if folder.is_relative_to(_real(top)))
    patterns = ("saved_model.*pb*", "[0-9]*/saved_model.*pb*")
    return any(any(folder.glob(pattern)) for folder in inside for pattern in patterns)


def _holds(top: Path, file: Path) -> bool:
    """Through links too. A project's folder may be mounted, with the outputs of the last run in it."""
    if not file.is_file() or _is_earlier_output(file):
        return False
    seen = set()
    for folder, subfolders, names in os.walk(top, followlinks=True):
        if any(is_same_file(file, Path(folder, name)) for name in names):
            return True
        seen.add(_real(Path(folder)))
        subfolders[:] = [name for name in subfolders if _real(Path(folder, name)) not in seen]
    return False


def _is_earlier_output(file: Path) -> bool:
    """An empty file counts too, since a script may have made it with mktemp."""
    with os_errors_as(UsageError, f"Cannot read {file}"), file.open("rb") as stream:
        start = stream.read(512)
    return not start or file.name == "tf_serving_warmup_requests" or bool(_OUR_FORMATS.search(start))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a loop of links
