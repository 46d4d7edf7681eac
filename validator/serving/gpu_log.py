"""What TensorFlow logs about CUDA's libraries and the GPU's memory, when TF_CPP_VMODULE asks for it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

LIBRARY_LOGGING = "dso_loader=1"

_OPENED = re.compile(r"Successfully opened dynamic library (libcu[\w.]{1,40})")
_NOT_OPENED = re.compile(r"Could not load dynamic library '(libcu(?!pti)[\w.]{1,40})'; dlerror: [^;]{0,300}")
_LIMIT = re.compile(r"device:GPU:0 with (\d{1,9}) MB memory")
_PEAK = re.compile(r"New Peak memory usage of (\d{1,18}) bytes for GPU_\d+_bfc")


@dataclass(frozen=True)
class GpuLog:
    opened: frozenset[str] = frozenset()  # sonames
    not_opened: Mapping[str, str] = field(default_factory=dict)  # soname -> the server's words
    peak_memory: int | None = None  # the most that tensors took at once, in bytes
    memory_limit: int | None = None  # the most that TensorFlow may take of the first GPU, in bytes

    def with_line(self, line: str) -> "GpuLog":
        if match := _PEAK.search(line):
            return replace(self, peak_memory=max(int(match[1]), self.peak_memory or 0))
        if match := _LIMIT.search(line):
            return replace(self, memory_limit=int(match[1]) << 20)
        if match := _OPENED.search(line):
            return replace(self, opened=self.opened | {match[1]})
        if match := _NOT_OPENED.search(line):
            return replace(self, not_opened={match[1]: match[0], **self.not_opened})
        return self
