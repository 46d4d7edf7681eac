"""Which Python package an op comes from."""

import importlib.util
import re
from functools import cache
from pathlib import Path

from validator.core.once import computed_once
from validator.diagnosis.match import diagnose_missing_op
from validator.savedmodel.model import SavedModel

_MODULES = {"horovod": "horovod.tensorflow"}  # where the package's name does not give the module
_XLA_OPS = "compiler/tf2xla/ops/gen_xla_ops.py"
_PUBLIC_OPS = ("_api/v2/raw_ops/__init__.py", "_api/v2/compat/v1/raw_ops/__init__.py")


@cache
def package_of(op: str) -> str | None:
    """The name to install with pip; None for TensorFlow's own ops and for ops that we do not know."""
    return diagnose_missing_op(op).details.get("package")


def modules_for(model: SavedModel) -> list[str]:
    """The modules that Python must import, to register the model's ops."""
    needs = (model.loading, *(signature.needs for signature in model.signatures.values()))
    packages = {package_of(op) for each in needs for op in each.ops}
    return sorted(_MODULES.get(package, package.replace("-", "_")) for package in packages if package)


def is_core_op(op: str) -> bool:
    """Whether the installed TensorFlow has the op, with no other package."""
    return op.startswith("_") or op in _core_ops()


@computed_once
def _core_ops() -> frozenset[str]:
    """Read from TensorFlow's generated sources, which takes milliseconds where importing takes seconds."""
    spec = importlib.util.find_spec("tensorflow")
    found: set[str] = set()
    for root in (spec.submodule_search_locations or ()) if spec else ():
        for file in filter(Path.is_file, (Path(root, name) for name in (*_PUBLIC_OPS, _XLA_OPS))):
            found.update(re.findall(r'(?:_ops import |"raw_ops\.)([A-Z]\w+)', file.read_text("utf-8")))
    return frozenset(found)
