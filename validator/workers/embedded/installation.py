"""Where TensorFlow is installed, found without importing it.

Importing it would cost seconds, and would register the Python-only kernels that a server lacks.
"""

import importlib.util
import sys
from pathlib import Path

from .status import Code, ServingError

_DISTRIBUTIONS = ("tensorflow", "tensorflow-cpu", "tf-nightly", "tf-nightly-cpu")


def version() -> str:
    from importlib import metadata

    found = (each.version for name in _DISTRIBUTIONS for each in metadata.distributions(name=name))
    return next(found, "0.0.0")


def expose_messages() -> None:
    """Make the generated `*_pb2` modules importable while `tensorflow/__init__` stays unrun."""
    for name in ("tensorflow", "tensorflow_serving"):
        spec = importlib.util.find_spec(name)
        if spec is None:
            raise ServingError(Code.NOT_FOUND, f"The Python package {name} is not installed.")
        sys.modules.setdefault(name, importlib.util.module_from_spec(spec))


def library(stem: str) -> Path:
    """A shared library of TensorFlow: in its package if pip installed it, in the prefix if conda did."""
    spec = importlib.util.find_spec("tensorflow")
    folders = [*((spec and spec.submodule_search_locations) or ()), f"{sys.prefix}/lib"]
    for folder in folders:
        for name in (f"{stem}.so.2", f"{stem}.2.dylib"):
            if Path(folder, name).exists():
                return Path(folder, name)
    raise ServingError(Code.NOT_FOUND, f"Could not find {stem} in {' or '.join(folders)}.")
