"""Which options name files to write, and which name files to read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from validator.core.deployment import Mount
from validator.core.errors import UsageError
from validator.core.files import new_answers_file
from validator.core.outputs import Output, protect, protect_flag_values, writing
from validator.settings.setting import Values
from validator.settings.table import FORMATS

_WRITTEN = (*(setting.name for setting in FORMATS), "output", "write-expected", "write-warmup")
_WARMUP_FILE = "tf_serving_warmup_requests"


@contextmanager
def safe_outputs(given: Values) -> Iterator[None]:
    """Raises UsageError if an output cannot be written, or would replace an input or another output."""
    if [given.get(name) for name in _WRITTEN].count("-") > 1:
        raise UsageError("Two reports would go to the same place.", "Only one can go to standard output (-).")
    with writing([Output(f"--{name}", path) for name in _WRITTEN for path in _written(name, given)]):
        for name in sorted(given.keys() - _WRITTEN):
            for path in _read(name, given[name]):
                protect(path, "the log" if name == "log" else f"--{name}")
        protect_flag_values(given.get("flags", ()))
        yield


def _written(name: str, given: Values) -> list[Path]:
    path = given.get(name)
    if not isinstance(path, Path):
        return []
    if name == "write-expected":
        return [new_answers_file(path, (*given.get("expect", ()), *given.get("inputs", ())))]
    if name == "write-warmup":  # several models each get a folder
        return [path / _WARMUP_FILE, *path.glob(f"*/[0-9]*/{_WARMUP_FILE}")]
    return [path]


def _read(name: str, values: object) -> Iterator[Path]:
    for value in values if isinstance(values, list | tuple) else [values]:
        if isinstance(value, Mount):
            yield value.source
        elif isinstance(value, Path):
            yield value.parent if value.name.startswith("saved_model.") else value
        elif isinstance(value, str) and name in ("image", "log"):
            yield Path(value)
