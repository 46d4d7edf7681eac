"""Which XLA compilers and devices are linked into a server binary and the libraries it loads.

A C++ class with virtual methods leaves its mangled name in the binary for RTTI, stripped or not.
"""

import posixpath
import re
import struct
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import IO

from validator.image.view import ImageView

_MARKS = {
    "cpu": b"N3xla3cpu11CpuCompilerE",
    "cuda": b"N3xla3gpu13NVPTXCompilerE",
    "gpu_device": b"N10tensorflow13BaseGPUDeviceE",
    "tensorflow": b"N10tensorflow13DirectSessionE",
}
_OVERLAP = max(map(len, _MARKS.values()))
_SYSTEM_FOLDERS = (
    "/usr/local/lib",
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
    "/lib/x86_64-linux-gnu",
    "/lib/aarch64-linux-gnu",
    "/lib64",
    "/lib",
)
# Libraries that are no part of TensorFlow, and so hold no compiler. There may be a hundred of them.
_THIRD_PARTY = re.compile(
    r"ld-linux|lib(c|m|z|dl|rt|util|pthread|resolv|atomic|gcc_s|stdc\+\+|c\+\+|gomp|omp|iomp5)\.so|"
    r"lib(absl|grpc|gpr|upb|proto|utf8|address_sorting|re2|cares|event|ssl|crypto|curl|icu|png|jpeg|gif|"
    r"sqlite|snappy|zstd|flatbuffers|python|mkl|dnnl|cu[a-z]|nv[a-zA-Z]|nccl)"
)
MAX_FILE_BYTES = 16 << 30
MAX_LIBRARIES = 64


@dataclass(frozen=True)
class Scan:
    """Each answer is None unless it was found, or its absence can be trusted."""

    cpu_compiler: bool | None = None
    cuda_compiler: bool | None = None
    cuda_device: bool | None = None  # whether the build can use an NVIDIA GPU at all
    binary: str | None = None


def scan(binary: str, env: Mapping[str, str], view: ImageView) -> Scan:
    found: set[str] = set()
    queue: list[tuple[str, tuple[str, ...]]] = [(binary, ())]
    seen, complete = {binary}, True
    while queue and not found >= {"cpu", "cuda"}:
        path, inherited = queue.pop(0)
        marks, needed, folders = _read(path, view)
        found |= marks
        folders += inherited
        for name in (name for name in needed if not _THIRD_PARTY.match(name)):
            library = _library(name, (*folders, *env.get("LD_LIBRARY_PATH", "").split(":")), view)
            if library is None or len(seen) > MAX_LIBRARIES:
                complete = False
            elif library not in seen:
                seen.add(library)
                queue.append((library, folders))
    absent = False if complete and found & {"tensorflow", "cpu"} else None
    return Scan(
        cpu_compiler="cpu" in found or absent,
        cuda_compiler="cuda" in found or absent,
        cuda_device=bool(found & {"cuda", "gpu_device"}) or absent,
        binary=binary,
    )


def marks_in(chunks: Iterable[bytes], copy: IO[bytes]) -> set[str]:
    """The marks in a stream, which is written to `copy` on the way."""
    found: set[str] = set()
    tail = b""
    for chunk in chunks:
        copy.write(chunk)
        seam = tail + chunk[:_OVERLAP]
        found |= {
            name for name, mark in _MARKS.items() if name not in found and (mark in seam or mark in chunk)
        }
        tail = (tail + chunk[-_OVERLAP:])[-_OVERLAP:]
    return found


def _read(path: str, view: ImageView) -> tuple[set[str], list[str], tuple[str, ...]]:
    """A file's marks, the libraries that it needs, and the folders where it says to look for them."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    with tempfile.TemporaryFile() as copy:  # the dynamic section can only be read by seeking
        marks = marks_in(view.read(path), copy)
        try:
            segments = ELFFile(copy).iter_segments("PT_DYNAMIC")
            tags = [tag for segment in segments for tag in segment.iter_tags()]
        except (ELFError, ValueError, AssertionError, OverflowError, struct.error):
            return marks, [], ()
    needed = [tag.needed for tag in tags if hasattr(tag, "needed")]
    search = ":".join(getattr(tag, "runpath", None) or getattr(tag, "rpath", "") for tag in tags)
    origin = posixpath.dirname(path)
    return marks, needed, tuple(search.replace("${ORIGIN}", origin).replace("$ORIGIN", origin).split(":"))


def _library(name: str, folders: Iterable[str], view: ImageView) -> str | None:
    def among(places: Iterable[str]) -> str | None:
        paths = (posixpath.normpath(posixpath.join(place, name)) for place in places if place.startswith("/"))
        info = view.first_file(list(dict.fromkeys(paths)))
        return info.path if info and info.size <= MAX_FILE_BYTES else None

    return among(folders) or among(_SYSTEM_FOLDERS) or among(configured_folders(view))


def configured_folders(view: ImageView) -> list[str]:
    """The folders that the dynamic linker's configuration adds."""

    def find() -> list[str]:
        files = [
            "/etc/ld.so.conf",
            *(f"/etc/ld.so.conf.d/{name}" for name in view.names("/etc/ld.so.conf.d")),
        ]
        lines = (line.strip() for file in files for line in (view.text(file) or "").splitlines())
        return list(dict.fromkeys(line for line in lines if line.startswith("/")))

    return list(view.remember("linker folders", find))
