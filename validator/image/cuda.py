"""The CUDA runtime, and the tools that XLA needs at run time, in an image or its mounts."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass

from validator.image.view import ImageView

DATA_FOLDER_FLAG = "--xla_gpu_cuda_data_dir"

_RUNTIMES = ("libcudart.so.12", "libcudart.so.11.0", "libcudart.so.13", "libcudart.so.10.1", "libcudart.so")
_SYSTEM_FOLDERS = ("/usr/lib/x86_64-linux-gnu", "/usr/lib64")
_PTXAS = "bin/ptxas"
_LIBDEVICE = "nvvm/libdevice/libdevice.10.bc"


@dataclass(frozen=True)
class CudaFiles:
    """Paths inside the container."""

    runtime: str | None = None
    ptxas: str | None = None
    libdevice: str | None = None
    jit_link: str | None = None  # nvJitLink, which newer XLA can use in place of ptxas
    # The CUDA installations that have each tool, whether or not XLA looks there.
    folders_with_ptxas: tuple[str, ...] = ()
    folders_with_libdevice: tuple[str, ...] = ()


def find_runtime(env: Mapping[str, str], view: ImageView) -> str | None:
    return _first(_library_folders(env, view), _RUNTIMES, view)


def find_tools(runtime: str | None, env: Mapping[str, str], view: ImageView) -> CudaFiles:
    roots = _searched_roots(env, view)
    programs = [*(f"{root}/bin" for root in roots), *env.get("PATH", "/usr/bin").split(":")]
    mounted = [mount.target for mount in view.mounts]
    anywhere = _existing([*_roots(env, view), *mounted], view)
    return CudaFiles(
        runtime,
        ptxas=_first(programs, ("ptxas",), view),
        libdevice=_first(roots, (_LIBDEVICE,), view),
        jit_link=_first(_library_folders(env, view), ("libnvJitLink.so.12", "libnvJitLink.so.13"), view),
        folders_with_ptxas=tuple(root for root in anywhere if _first([root], (_PTXAS,), view)),
        folders_with_libdevice=tuple(root for root in anywhere if _first([root], (_LIBDEVICE,), view)),
    )


def _searched_roots(env: Mapping[str, str], view: ImageView) -> list[str]:
    """The CUDA installations in the places where XLA looks for one: the last is where it was built."""
    chosen = re.findall(rf"{DATA_FOLDER_FLAG}=[\"']?([^\s\"']+)", env.get("XLA_FLAGS", ""))
    versions = re.findall(r"\b(\d+\.\d+)[\d.]*", f"{env.get('CUDA_VERSION', '')} {env.get('CUDA', '')}")
    versioned = (f"/usr/local/cuda-{version}" for version in versions)
    return _existing([*chosen, "/usr/local/cuda", "/opt/cuda", *versioned], view)


def _roots(env: Mapping[str, str], view: ImageView) -> list[str]:
    """With those where packages and environment modules put one."""
    named = (env.get(name, "") for name in ("CUDA_HOME", "CUDA_PATH", "CUDA_DIR", "CONDA_PREFIX"))
    return _existing([*_searched_roots(env, view), "/usr/lib/cuda", *named], view)


def _library_folders(env: Mapping[str, str], view: ImageView) -> list[str]:
    installed = (
        f"{root}/{lib}" for root in _roots(env, view) for lib in ("lib64", "targets/x86_64-linux/lib")
    )
    return [*installed, *env.get("LD_LIBRARY_PATH", "").split(":"), *_SYSTEM_FOLDERS]


def _existing(folders: list[str], view: ImageView) -> list[str]:
    return [folder for folder in dict.fromkeys(folders) if folder.startswith("/") and view.stat(folder)]


def _first(folders: list[str], names: tuple[str, ...], view: ImageView) -> str | None:
    info = view.first_file(
        [posixpath.join(folder, name) for folder in _existing(folders, view) for name in names]
    )
    return info.path if info else None
