"""Kinds of NVIDIA GPU, by name or by their numbers."""

import re
from dataclasses import dataclass

from validator.core import values
from validator.core.text import size


@dataclass(frozen=True)
class GpuModel:
    name: str
    capability: tuple[int, int]  # the compute capability: major, minor
    memory: int  # bytes

    def __str__(self) -> str:
        return (
            f"{self.name} (compute capability {self.capability[0]}.{self.capability[1]}, {size(self.memory)})"
        )


def _gpu(name: str, major: int, minor: int, mebibytes: int) -> GpuModel:
    return GpuModel(name, (major, minor), mebibytes << 20)


# The memory is what nvidia-smi shows, which is less than the advertised size where ECC takes a share.
KNOWN_GPUS = {
    "p4": _gpu("P4", 6, 1, 7680),
    "p100": _gpu("P100", 6, 0, 16384),
    "v100": _gpu("V100", 7, 0, 16384),
    "v100-32gb": _gpu("V100 32GB", 7, 0, 32768),
    "t4": _gpu("T4", 7, 5, 15360),
    "a100": _gpu("A100", 8, 0, 40960),
    "a100-80gb": _gpu("A100 80GB", 8, 0, 81920),
    "a30": _gpu("A30", 8, 0, 24576),
    "a10": _gpu("A10", 8, 6, 23028),
    "a10g": _gpu("A10G", 8, 6, 23028),
    "a40": _gpu("A40", 8, 6, 46068),
    "rtx3090": _gpu("RTX 3090", 8, 6, 24576),
    "l4": _gpu("L4", 8, 9, 23034),
    "l40": _gpu("L40", 8, 9, 46068),
    "l40s": _gpu("L40S", 8, 9, 46068),
    "rtx4090": _gpu("RTX 4090", 8, 9, 24564),
    "h100": _gpu("H100", 9, 0, 81559),
    "h200": _gpu("H200", 9, 0, 143771),
    "b200": _gpu("B200", 10, 0, 183359),
    "rtx5090": _gpu("RTX 5090", 12, 0, 32607),
}

_NUMBERS = re.compile(r"([1-9]\d?)\.(\d):(.+)", re.ASCII)
_LEAST_MEMORY = 256 << 20
_MOST_MEMORY = 1 << 40


def gpu_model(text: str) -> GpuModel:
    """A name such as `t4`, or `CAPABILITY:MEMORY` such as `8.6:24g`. Raises ValueError with the reason."""
    if gpu := _named(text):
        return gpu
    match = _NUMBERS.fullmatch(text.strip())
    if not match:
        names = ", ".join(KNOWN_GPUS)
        raise ValueError(f"{text!r} is neither CAPABILITY:MEMORY, such as 8.6:24g, nor one of {names}")
    memory = values.memory(match[3])
    if not _LEAST_MEMORY <= memory <= _MOST_MEMORY:
        raise ValueError(f"the memory in {text!r} is not between 256m and 1t; write it with a unit, as 24g")
    return GpuModel("GPU", (int(match[1]), int(match[2])), memory)


def _named(text: str) -> GpuModel | None:
    """Drivers and clouds write `NVIDIA A100-SXM4-80GB`, `NVIDIA H100 80GB HBM3` and `nvidia-tesla-t4`."""
    known = {_plain(key): gpu for key, gpu in KNOWN_GPUS.items()}
    advertised = re.search(r"\b([1-9]\d{0,2}) ?gb\b", text.replace("_", "-"), re.IGNORECASE)
    if _plain(text) in known or not advertised:
        return known.get(_plain(text))
    gpu, memory = known.get(_plain(text.replace(advertised[0], ""))), int(advertised[1]) << 30
    if gpu and not 0.9 < gpu.memory / memory < 1.1:
        return GpuModel(f"{gpu.name} {advertised[1]}GB", gpu.capability, memory)
    return gpu


def _plain(name: str) -> str:
    return re.sub(r"nvidia|tesla|geforce|pcie|sxm\d?|hbm\de?|mega|[\s_-]", "", name.lower())
