"""TensorFlow's and TF Serving's protobuf messages, without importing either package.

Importing any generated module runs `tensorflow/__init__`, which costs seconds and 600 MB. Instead
we lift the serialized descriptors out of the installed modules' source into a pool of our own. That
leaves `sys.modules` and the default pool alone, so a caller may import TensorFlow before or after us.
"""

import ast
import functools
import importlib
import importlib.util
import threading
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pool, message_factory

from validator.core.errors import UnavailableError

Message = Any
"""An instance of a class that exists only at run time."""

_POOL = descriptor_pool.DescriptorPool()
_LOCK = threading.RLock()


def message(module: str, name: str) -> Any:
    """The class of a message: `message("tensorflow.core.framework.tensor_pb2", "TensorProto")`."""
    with _LOCK:
        return message_factory.GetMessageClass(_load(module).message_types_by_name[name])


def varints(data: bytes, position: int, count: int) -> tuple[list[int], int]:
    """The next `count` varints, and the position after them. Raises IndexError if the data ends first."""
    numbers = []
    for _ in range(count):
        number = 0
        for shift in range(0, 70, 7):
            number |= (data[position] & 0x7F) << shift
            position += 1
            if data[position - 1] < 0x80:
                break
        numbers.append(number)
    return numbers, position


@functools.cache
def _load(module: str) -> Any:
    if module.startswith("google."):
        descriptor = importlib.import_module(module).DESCRIPTOR
        return _POOL.AddSerializedFile(descriptor.serialized_pb)
    tree = ast.parse(_source(module).read_bytes())
    for statement in tree.body:
        if isinstance(statement, ast.ImportFrom):
            for alias in statement.names:
                if alias.name.endswith("_pb2"):
                    _load(f"{statement.module}.{alias.name}")
    literals = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    serialized = max((value for value in literals if isinstance(value, bytes)), key=len)
    return _POOL.AddSerializedFile(serialized)


def _source(module: str) -> Path:
    package, *parts = module.split(".")
    spec = importlib.util.find_spec(package)
    for root in (spec.submodule_search_locations or ()) if spec else ():
        path = Path(root, *parts).with_suffix(".py")
        if path.is_file():
            return path
    raise UnavailableError(
        f"The Python module {module} is not installed.", "Install tensorflow and tensorflow-serving-api."
    )
