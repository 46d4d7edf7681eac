"""TensorFlow's own integer metrics, such as the count of XLA compilations.

No C function reads them, so we call `CollectionRegistry::CollectMetrics` and walk the libstdc++
containers that it returns. Memory is read through `/proc/self/mem`: an unexpected layout then gives
an error and no series, where following a pointer would crash the server.
"""

import ctypes
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path

from . import installation
from .metrics import Series
from .status import ServingError

_DEFAULT = "_ZN3tsl10monitoring18CollectionRegistry7DefaultEv"
_COLLECT = "_ZNK3tsl10monitoring18CollectionRegistry14CollectMetricsERKNS1_21CollectMetricsOptionsE"
_WORD, _STRING, _VECTOR, _MAP, _NODE_HEADER = 8, 32, 24, 48, 32  # Sizes in bytes.
_INT64_VALUE = 0  # ValueType::kInt64
_PLAUSIBLE_SIZE = 1 << 20


class _Returned(ctypes.Structure):
    """Too large for registers, so ctypes passes the hidden pointer that a `unique_ptr` result needs."""

    _fields_ = (("pointer", ctypes.c_size_t), ("unused", ctypes.c_size_t * 3))


def read() -> list[tuple[Series, int]]:
    try:
        with Path("/proc/self/mem").open("rb", buffering=0) as file:
            memory = _Memory(file.fileno())
            return [point for collected in _collect() for point in _points(memory, collected)]
    except (OSError, AttributeError, ValueError, OverflowError, struct.error, ServingError):
        return []


def _collect() -> Iterator[int]:
    """Some builds keep a registry in each library. Nothing exported frees a result: a few kB stay."""
    seen = set()
    for stem in ("libtensorflow_cc", "libtensorflow_framework"):
        library = ctypes.CDLL(str(installation.library(stem)))
        default, collect = library[_DEFAULT], library[_COLLECT]
        default.restype, collect.restype = ctypes.c_size_t, _Returned
        if (registry := default()) not in seen:
            seen.add(registry)
            with_descriptors = ctypes.c_bool(False)
            yield collect(ctypes.c_void_p(registry), ctypes.byref(with_descriptors)).pointer


class _Memory:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def number(self, address: int, layout: str = "q") -> int:
        return int(struct.unpack_from(layout, os.pread(self._descriptor, _WORD, address))[0])

    def string(self, address: int) -> str:
        size = _plausible(self.number(address + _WORD))
        return os.pread(self._descriptor, size, self.number(address)).decode(errors="replace")

    def vector(self, address: int, stride: int) -> range:
        """The addresses of the elements."""
        begin = self.number(address)
        return range(begin, begin + _plausible(self.number(address + _WORD) - begin), stride)

    def map(self, address: int) -> Iterator[int]:
        """The addresses of the entries, which are the nodes of a tree."""
        nodes = [self.number(address + 2 * _WORD)]
        for _ in range(_plausible(self.number(address + 5 * _WORD))):
            node = nodes.pop() if nodes else 0
            nodes += filter(None, (self.number(node + 2 * _WORD), self.number(node + 3 * _WORD)))
            yield node + _NODE_HEADER


def _plausible(size: int) -> int:
    if not 0 <= size <= _PLAUSIBLE_SIZE:
        raise ValueError(size)
    return size


def _points(memory: _Memory, collected: int) -> Iterator[tuple[Series, int]]:
    """The structures are those of TensorFlow's `collected_metrics.h`."""
    for entry in memory.map(collected + _MAP):
        name = re.sub(r"\W", ":", memory.string(entry))
        point_set = memory.number(entry + _STRING)
        for point in map(memory.number, memory.vector(point_set + _STRING, _WORD)):
            if memory.number(point + _VECTOR, "i") == _INT64_VALUE:
                pairs = memory.vector(point, 2 * _STRING)
                labels = tuple((memory.string(pair), memory.string(pair + _STRING)) for pair in pairs)
                yield (name, labels), memory.number(point + _VECTOR + _WORD)
