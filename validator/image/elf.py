"""The libraries that a 64-bit ELF file needs, read from a stream.

ELF libraries want a file to seek in, and a copy of a 1 GB server costs as much as the rest of the scan.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

_BYTE_ORDERS = {b"\x7fELF\x02\x01": "<", b"\x7fELF\x02\x02": ">"}
_LOAD, _DYNAMIC = 1, 2  # kinds of segment
_END, _NEEDED, _STRINGS, _RPATH, _RUNPATH = 0, 1, 5, 15, 29  # tags in the dynamic segment
_MAX_BYTES = 1 << 16  # of the dynamic segment, and of one string


@dataclass(frozen=True)
class Linkage:
    needed: tuple[str, ...] = ()
    search: str = ""  # RUNPATH, or else RPATH


class StreamedFile:
    """Any part of a file that can only be streamed. To go back, it takes the next of `passes`."""

    def __init__(self, passes: Iterator[Iterator[bytes]]) -> None:
        self._passes, self._chunks = passes, next(passes)
        self._start, self._held = 0, b""

    def at(self, offset: int, size: int) -> bytes:
        """Fewer bytes, or none, if the file ends first."""
        if offset < self._start:
            self._chunks, self._start, self._held = next(self._passes), 0, b""
        while self._start + len(self._held) < offset + size and (chunk := next(self._chunks, b"")):
            passed = min(offset - self._start, len(self._held))
            self._start, self._held = self._start + passed, self._held[passed:] + chunk
        return self._held[offset - self._start : offset - self._start + size]


def linkage(file: StreamedFile) -> Linkage | None:
    """None if it is no such file, or is damaged. On the way, all that a loader would map is streamed."""
    try:
        return _linkage(file, _BYTE_ORDERS[file.at(0, 6)])
    except (struct.error, KeyError, ValueError):
        return None


def _linkage(file: StreamedFile, order: str) -> Linkage:
    table, count = struct.unpack(f"{order}32xQ16xH", file.at(0, 58))
    header = struct.Struct(f"{order}I4xQQ8xQ16x")  # kind, offset, address, size
    segments = [header.unpack(file.at(table + index * header.size, header.size)) for index in range(count)]
    places = ((offset, min(size, _MAX_BYTES)) for kind, offset, _, size in segments if kind == _DYNAMIC)
    place = next(places, None)
    dynamic = file.at(*place) if place else None
    end = max(offset + size for kind, offset, _, size in segments if kind == _LOAD)
    if not file.at(end - 1, 1):
        raise ValueError("it is cut short")
    if dynamic is None:
        return Linkage()
    tags = list(struct.iter_unpack(f"{order}QQ", dynamic))
    tags = tags[: [tag for tag, _ in tags].index(_END)]
    address = dict(tags)[_STRINGS]
    (strings,) = (
        offset + address - start
        for kind, offset, start, size in segments
        if kind == _LOAD and start <= address < start + size
    )
    texts: dict[int, list[str]] = {_NEEDED: [], _RPATH: [], _RUNPATH: []}
    for index, tag in sorted((index, tag) for tag, index in tags if tag in texts):
        text, _ = file.at(strings + index, _MAX_BYTES).split(b"\0", 1)
        texts[tag].append(text.decode(errors="replace"))
    return Linkage(tuple(texts[_NEEDED]), ":".join(texts[_RUNPATH] or texts[_RPATH]))
