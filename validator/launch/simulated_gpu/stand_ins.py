"""The compiled stand-ins: which there are, how a server is given them, and what it then logs."""

import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from validator.core.errors import UnavailableError
from validator.core.gpus import GpuModel
from validator.launch.simulated_gpu import build

ARCHITECTURE = "amd64"

# These come with the driver, so no image has them, and they are always stood in for.
DRIVER_SONAMES = (build.DRIVER, build.MANAGEMENT)
# These come with the image. Stand in only for those that it has, so that a missing one stays missing.
SONAMES = tuple(soname for soname in build.LIBRARIES if soname not in DRIVER_SONAMES)

# For when no model is named: one that every release has kernels for.
DEFAULT_GPU = GpuModel("GPU", (8, 0), 80 << 30)

# dso_loader names each library that cannot be opened, and bfc_allocator logs each new peak.
_VERBOSE_MODULES = "dso_loader=1,bfc_allocator=2"
_CUDNN_FILE = re.compile(r"/libcudnn\.so\.(\d+\.\d+\.\d+)$")


def require_built() -> None:
    """Raises UnavailableError, with the reason, if this installation has no stand-ins."""
    if (build.BUILT / build.DIGEST_FILE).is_file():
        return
    failure = build.BUILT / build.FAILURE_FILE
    reason = failure.read_text() if failure.is_file() else "the package's build step did not run"
    raise UnavailableError(
        "This installation cannot simulate a GPU.",
        f"Run `pip install ziglang`, then `python -m {build.__name__}`.",
        cause=f"Its simulated CUDA libraries were not built: {reason}.",
    )


def lay_out(folder: Path, sonames: Iterable[str]) -> None:
    """Make `folder` hold the stand-ins for the driver and for `sonames`, readable by any user."""
    require_built()
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o755)
    for soname in {*DRIVER_SONAMES, *sonames}:
        shutil.copyfile(build.BUILT / soname, folder / soname)
        (folder / soname).chmod(0o755)


def environment(
    folder: str, gpu: GpuModel, env: Mapping[str, str], *, grow: bool = True, cudnn_file: str = ""
) -> dict[str, str]:
    """The variables to set so that a server finds `gpu`. `folder` is where it sees the stand-ins.

    `env` is what the server would have otherwise: the image's variables and the user's.
    `cudnn_file` is the path of the image's cuDNN, with links resolved. If its name has the whole version,
    the stand-in claims that one, so that a server that finds it too old says so.

    With `grow`, TensorFlow takes GPU memory as it needs it. Otherwise it takes nearly all at the start,
    unless `env` says not to, which costs time and `bookkeeping_memory(gpu)` of the container's own.
    Growing leaves the memory in pieces, so a model that only just fits may run out.
    """
    major, minor = gpu.capability
    variables = {
        "LD_LIBRARY_PATH": _prepend(folder, ":", env.get("LD_LIBRARY_PATH")),
        "SIMULATED_GPU_NAME": f"Simulated {gpu.name}",
        "SIMULATED_GPU_CAPABILITY": f"{major}.{minor}",
        "SIMULATED_GPU_MEMORY_BYTES": str(gpu.memory),
        "TF_CPP_MIN_LOG_LEVEL": "0",
        "TF_CPP_VMODULE": _prepend(_VERBOSE_MODULES, ",", env.get("TF_CPP_VMODULE")),
    }
    if cudnn := _CUDNN_FILE.search(cudnn_file):
        variables["SIMULATED_GPU_CUDNN_VERSION"] = cudnn[1]
    if grow:
        variables["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
    return variables


def bookkeeping_memory(gpu: GpuModel) -> int:
    """The most host memory that TensorFlow's allocator needs for `gpu`: 8 bytes for every 256 it takes."""
    return gpu.memory // 32


def _prepend(first: str, separator: str, rest: str | None) -> str:
    return f"{first}{separator}{rest}" if rest else first
