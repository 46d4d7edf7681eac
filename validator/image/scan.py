"""Which XLA compilers and devices are linked into a server binary and the libraries it loads.

A C++ class with virtual methods leaves its mangled name in the binary for RTTI, stripped or not.
"""

import posixpath
import re
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass

from validator.image import elf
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
        if (linkage := _read(path, view, found)) is None:
            complete = False
            continue
        folders = (*_search_folders(path, linkage), *inherited)
        for name in linkage.needed:
            if _THIRD_PARTY.match(name):
                continue
            library = find_library(name, (*folders, *env.get("LD_LIBRARY_PATH", "").split(":")), view)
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


def marking(chunks: Iterable[bytes], found: set[str]) -> Iterator[bytes]:
    """The same chunks. The marks in them are added to `found` on the way."""
    tail = b""
    for chunk in chunks:
        seam = tail + chunk[:_OVERLAP]
        found |= {
            name for name, mark in _MARKS.items() if name not in found and (mark in seam or mark in chunk)
        }
        tail = (tail + chunk[-_OVERLAP:])[-_OVERLAP:]
        yield chunk


def _read(path: str, view: ImageView, found: set[str]) -> elf.Linkage | None:
    """Add a file's marks to `found`. The names of its libraries take a second pass, over its beginning."""

    def passes() -> Generator[Iterator[bytes], None, None]:
        while True:
            with closing(view.read(path)) as chunks:
                yield marking(chunks, found)

    with closing(passes()) as readings:
        return elf.linkage(elf.StreamedFile(readings))


def _search_folders(path: str, linkage: elf.Linkage) -> list[str]:
    origin = posixpath.dirname(path)
    return linkage.search.replace("${ORIGIN}", origin).replace("$ORIGIN", origin).split(":")


def find_library(name: str, folders: Iterable[str], view: ImageView) -> str | None:
    """Where the dynamic linker finds it: in `folders`, or else in its own."""

    def among(places: Iterable[str]) -> str | None:
        paths = (posixpath.normpath(posixpath.join(place, name)) for place in places if place.startswith("/"))
        info = view.first_file(list(dict.fromkeys(paths)))
        return info.path if info and info.size <= MAX_FILE_BYTES else None

    return among(folders) or among(_SYSTEM_FOLDERS) or among(_configured_folders(view))


def _configured_folders(view: ImageView) -> list[str]:
    """The folders that the dynamic linker's configuration adds."""

    def find() -> list[str]:
        files = [
            "/etc/ld.so.conf",
            *(f"/etc/ld.so.conf.d/{name}" for name in view.names("/etc/ld.so.conf.d")),
        ]
        lines = (line.strip() for file in files for line in (view.text(file) or "").splitlines())
        return list(dict.fromkeys(line for line in lines if line.startswith("/")))

    return list(view.remember("linker folders", find))
