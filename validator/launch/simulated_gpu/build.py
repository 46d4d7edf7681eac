"""Compile the stand-ins. Run this file to build them in a checkout.

The package's build hook runs it before anything is installed, so it imports only the standard library.
"""

import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = Path(__file__).with_name("src")
BUILT = Path(__file__).with_name("lib")
FAILURE_FILE = "failure.txt"  # why they could not be built
DIGEST_FILE = "digest.txt"  # of the sources that they were built from

DRIVER = "libcuda.so.1"
MANAGEMENT = "libnvidia-ml.so.1"
_CUDNN = ("cudnn.c", "cudnn_graph.c", "cudnn_rnn.c")
LIBRARIES = {
    DRIVER: ("driver.c", "device.c", "memory.c", "values.c", "kernels.c"),
    MANAGEMENT: ("nvml.c",),
    "libcudart.so.11.0": ("runtime.c",),
    "libcudart.so.12": ("runtime.c",),
    "libcublas.so.11": ("cublas.c",),
    "libcublas.so.12": ("cublas.c",),
    "libcublasLt.so.11": ("cublas_lt.c",),
    "libcublasLt.so.12": ("cublas_lt.c",),
    "libcudnn.so.8": _CUDNN,
    "libcudnn.so.9": _CUDNN,
    "libcufft.so.10": ("cufft.c",),
    "libcufft.so.11": ("cufft.c",),
    "libcurand.so.10": ("curand.c",),
    "libcusolver.so.10": ("cusolver.c",),
    "libcusolver.so.11": ("cusolver.c",),
    "libcusparse.so.11": ("cusparse.c",),
    "libcusparse.so.12": ("cusparse.c",),
}

# They run in the image, not on this machine. TF Serving's GPU images are for x86-64, from Ubuntu 18.04 on.
_TARGET = "x86_64-linux-gnu.2.27"
_FLAGS = ("-shared", "-fPIC", "-O2", "-s", "-fno-lto", "-fvisibility=hidden", "-Wall", "-Wl,-Bsymbolic")


class BuildError(Exception):
    pass


def build(folder: Path = BUILT) -> str | None:
    """Fill `folder` with the stand-ins, or with the reason that they cannot be built, which is returned."""
    digest = _digest()
    digest_file = folder / DIGEST_FILE
    if digest_file.is_file() and digest_file.read_text() == digest:
        return None
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        _compile_all(folder)
    except (BuildError, OSError) as error:
        (folder / FAILURE_FILE).write_text(str(error))
        return str(error)
    digest_file.write_text(digest)
    return None


def _digest() -> str:
    files = [Path(__file__), *sorted(SOURCES.iterdir())]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _compile_all(folder: Path) -> None:
    if importlib.util.find_spec("ziglang") is None:
        raise BuildError("the ziglang package, which compiles them, is not installed")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        _compile(DRIVER, folder, Path(scratch))  # the runtime links to it
        others = [soname for soname in LIBRARIES if soname != DRIVER]
        list(pool.map(lambda soname: _compile(soname, folder, Path(scratch)), others))


def _compile(soname: str, folder: Path, scratch: Path) -> None:
    major = soname.split(".")[2]
    command = [sys.executable, "-m", "ziglang", "cc", "-target", _TARGET, *_FLAGS, f"-DMAJOR={major}"]
    command += [str(SOURCES / name) for name in LIBRARIES[soname]]
    command += ["-o", str(folder / soname), f"-Wl,-soname,{soname}"]
    if soname.startswith("libcudart"):
        command += [str(folder / DRIVER)]
    if soname not in (DRIVER, MANAGEMENT):
        # A program that links to the real library asks for symbols whose version is the soname.
        versions = scratch / f"{soname}.map"
        versions.write_text(f"{soname} {{ global: *; }};\n")
        command += [f"-Wl,--version-script,{versions}"]
    caches = {"ZIG_GLOBAL_CACHE_DIR": str(scratch), "ZIG_LOCAL_CACHE_DIR": str(scratch)}
    done = subprocess.run(command, env={**caches, **os.environ}, capture_output=True, text=True)
    if done.returncode:
        raise BuildError(f"compiling {soname} failed: {done.stderr.strip()}")


if __name__ == "__main__":
    sys.exit(build())
