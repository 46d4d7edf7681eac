"""The models that the tests use, exported by the installed TensorFlow.

Each public function of a module in this package writes one model. A module is exported whole, in one
child process, the first time that one of its models is wanted; the result is kept between runs.
"""

import ast
import fcntl
import functools
import hashlib
import os
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

HERE = Path(__file__).parent
CHECKOUT = HERE.parents[2]
_MACHINERY = ("__init__", "__main__", "editing", "saving", "trial")


def model_path(name):
    """A world-readable base folder that holds `1/`. Other tests share it: copy it before changing it."""
    module = _catalogue()[name]
    folder = _cache(module)
    if not (folder / name).is_dir():
        _export(module, folder, name)
    return folder / name


def model_names(module):
    return [name for name, home in _catalogue().items() if home == module]


@functools.cache
def _catalogue():
    """Model name -> module name, found without importing TensorFlow."""
    return {
        statement.name: path.stem
        for path in sorted(HERE.glob("*.py"))
        if path.stem not in _MACHINERY
        for statement in ast.parse(path.read_bytes()).body
        if isinstance(statement, ast.FunctionDef) and not statement.name.startswith("_")
    }


@functools.cache
def _cache(module):
    exporters = {"tensorflow", "tensorflow-cpu", "tensorflow_cpu", "keras", "jax"}
    digest = hashlib.sha256(repr(sorted(map(_version, exporters))).encode())
    for name in (module, "saving"):
        digest.update((HERE / f"{name}.py").read_bytes())
    root = Path(tempfile.gettempdir(), f"validate-serving-test-models-{os.getuid()}")
    return root / f"{module}-{digest.hexdigest()[:12]}"


def _version(distribution):
    try:
        return f"{distribution} {metadata.version(distribution)}"
    except metadata.PackageNotFoundError:
        return ""


def _export(module, folder, wanted):
    folder.mkdir(parents=True, exist_ok=True)
    for level in (folder, folder.parent):
        level.chmod(0o755)
    with (folder / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        missing = [name for name in model_names(module) if not (folder / name).is_dir()]
        if wanted not in missing:  # another process exported it while we waited
            return
        environment = {key: value for key, value in os.environ.items() if "XLA" not in key}
        environment.update(NO_GCE_CHECK="true", CUDA_VISIBLE_DEVICES="", JAX_PLATFORMS="cpu")
        child = subprocess.run(
            [sys.executable, "-m", __name__, module, str(folder), *missing],
            cwd=CHECKOUT,
            env=environment,
            capture_output=True,
            text=True,
        )
    if not (folder / wanted).is_dir():
        raise RuntimeError(f"Could not export {wanted}:\n{child.stderr[-6000:]}")
