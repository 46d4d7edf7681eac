"""What the values in a checkpoint show. They are read a piece at a time, and never held."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from validator.core.tensors import Tensor
from validator.savedmodel.checkpoint import INDEX_FILE, StoredTensor, read_index
from validator.savedmodel.influence import outputs_from_variables
from validator.savedmodel.model import SavedModel, Signature
from validator.savedmodel.reassignment import Reassignment, find_reassignment

_PIECE_BYTES = 1 << 20

# dtype -> the unsigned integer of its width, and the bits of infinity. Larger magnitudes are NaN.
_BITS = {
    "float16": ("<u2", 0x7C00),
    "bfloat16": ("<u2", 0x7F80),
    "float32": ("<u4", 0x7F80 << 16),
    "float64": ("<u8", 0x7FF0 << 48),
}
_BITS |= {"complex64": _BITS["float32"], "complex128": _BITS["float64"]}


@dataclass(frozen=True)
class Values:
    """The floating-point numbers under one key of the checkpoint."""

    count: int
    nans: int
    all_zero: bool
    is_matrix: bool  # and so no bias


@dataclass(frozen=True)
class Weights:
    """By variable, for those that any signature reads."""

    values: Mapping[str, Values] = field(default_factory=dict)
    reassignments: Mapping[str, Reassignment] = field(default_factory=dict)


def read_weights(model: SavedModel, stop: threading.Event | None = None) -> Weights:
    """Empty for a checkpoint that is missing or damaged, which `model.faults` reports, or once stopped."""
    read = {name for signature in model.signatures.values() for name in signature.variables}
    keys = {name: key for name, key in model.restored.items() if name in read}
    if not keys:
        return Weights()
    try:
        parts: dict[str, list[StoredTensor]] = defaultdict(list)
        for tensor in read_index(model.path):
            parts[tensor.key].append(tensor)
        floats = {key for key in keys.values() if parts[key] and parts[key][0].dtype in _BITS}
        values = {key: _count(model.path, parts[key], stop or threading.Event()) for key in sorted(floats)}
    except (OSError, ValueError):
        return Weights()
    reassignments = {
        name: reassignment
        for name, site in model.reassigned.items()
        if name in keys and (reassignment := find_reassignment(model, site, parts[keys[name]]))
    }
    return Weights({name: values[key] for name, key in keys.items() if key in values}, reassignments)


def behind_outputs(model: SavedModel, signature: Signature, variables: Sequence[str]) -> list[str]:
    """Those of the variables that an output depends on, from the first that is shown to be one."""
    read = [name for name in variables if name in signature.variables]
    if not read or not outputs_from_variables(model, signature, read):
        return []
    while not outputs_from_variables(model, signature, read[:1]) and len(read) > 1:
        read = read[1:]
    return read


def _count(folder: Path, parts: Sequence[StoredTensor], stop: threading.Event) -> Values:
    unsigned, infinity = _BITS[parts[0].dtype]
    count = nans = largest = 0
    for part in parts:
        for bits in _pieces(folder, part, unsigned):
            if stop.is_set():
                raise InterruptedError
            magnitudes = bits & (np.iinfo(bits.dtype).max >> 1)
            largest = max(largest, int(magnitudes.max()))
            count += magnitudes.size
            if largest > infinity:
                nans += int(np.count_nonzero(magnitudes > infinity))
    is_matrix = any(size != 1 for size in parts[0].shape[:-1])
    return Values(count, nans, all_zero=count > 0 and largest == 0, is_matrix=is_matrix)


def _pieces(folder: Path, tensor: StoredTensor, dtype: str) -> Iterator[Tensor]:
    with (folder / INDEX_FILE).with_name(tensor.file).open("rb") as file:
        file.seek(tensor.offset)
        for start in range(0, tensor.size, _PIECE_BYTES):
            length = min(_PIECE_BYTES, tensor.size - start)
            data = file.read(length)
            if len(data) < length:
                raise ValueError("the file is cut short")
            yield np.frombuffer(data, dtype)
