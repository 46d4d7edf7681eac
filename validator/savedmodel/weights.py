"""What the values of a model's weights show. A checkpoint is read a piece at a time, and never held."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from validator.core.tensors import dtype_name
from validator.savedmodel.checkpoint import INDEX_FILE, StoredTensor, read_index
from validator.savedmodel.graph import attribute
from validator.savedmodel.model import SavedModel, Signature, Site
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
    """The floating-point numbers of one variable or constant."""

    count: int
    nans: int
    infinities: int
    all_zero: bool
    is_matrix: bool  # and so no bias

    @property
    def none_is_finite(self) -> bool:
        return 0 < self.count == self.nans + self.infinities


@dataclass(frozen=True)
class Weights:
    values: Mapping[str, Values] = field(default_factory=dict)  # of the variables that any signature reads
    reassignments: Mapping[str, Reassignment] = field(default_factory=dict)  # of the same
    constants: Mapping[Site, Values] = field(default_factory=dict)  # those with NaN, or no finite value

    def read_by(self, signature: Signature) -> dict[str, Values]:
        """The values of its variables, sorted by name."""
        return {name: self.values[name] for name in sorted(signature.variables & self.values.keys())}


def read_weights(model: SavedModel, stop: threading.Event | None = None) -> Weights:
    """Empty for a checkpoint that is missing or damaged, which `model.faults` reports, or once stopped."""
    stop = stop or threading.Event()
    read = {name for signature in model.signatures.values() for name in signature.variables}
    keys = {name: key for name, key in model.restored.items() if name in read}
    parts: dict[str, list[StoredTensor]] = defaultdict(list)
    try:
        for tensor in read_index(model.path) if keys else ():
            parts[tensor.key].append(tensor)
        by_key = {
            key: _count(_stored_pieces(model.path, parts[key]), first.dtype, first.shape, stop)
            for key in sorted(set(keys.values()))
            if parts[key] and (first := parts[key][0]).dtype in _BITS
        }
        constants = {site: each for site, each in _constants(model, stop) if each.nans or each.none_is_finite}
    except (OSError, ValueError):
        return Weights()
    reassignments = {
        name: reassignment
        for name, site in model.reassigned.items()
        if name in keys and (reassignment := find_reassignment(model, site, parts[keys[name]]))
    }
    values = {name: by_key[key] for name, key in keys.items() if key in by_key}
    return Weights(values, reassignments, constants)


def _constants(model: SavedModel, stop: threading.Event) -> Iterator[tuple[Site, Values]]:
    """Those that were made from an array, as the weights of a frozen graph are."""
    graph = model.meta_graph.graph_def
    functions = ((function.signature.name, function.node_def) for function in graph.library.function)
    for function_name, nodes in ((None, graph.node), *functions):
        for node in (node for node in nodes if node.op == "Const"):
            tensor = attribute(node, "value").tensor
            dtype = dtype_name(tensor.dtype)
            if dtype in _BITS and (content := memoryview(tensor.tensor_content)):
                pieces = (content[at : at + _PIECE_BYTES] for at in range(0, len(content), _PIECE_BYTES))
                shape = [dim.size for dim in tensor.tensor_shape.dim]
                yield Site(node.op, node.name, function_name), _count(pieces, dtype, shape, stop)


def _stored_pieces(folder: Path, parts: Sequence[StoredTensor]) -> Iterator[bytes]:
    for part in parts:
        with (folder / INDEX_FILE).with_name(part.file).open("rb") as file:
            file.seek(part.offset)
            for start in range(0, part.size, _PIECE_BYTES):
                length = min(_PIECE_BYTES, part.size - start)
                data = file.read(length)
                if len(data) < length:
                    raise ValueError("the file is cut short")
                yield data


def _count(
    pieces: Iterable[bytes | memoryview], dtype: str, shape: Sequence[int | None], stop: threading.Event
) -> Values:
    unsigned, infinity = _BITS[dtype]
    count = nans = infinities = largest = 0
    for piece in pieces:
        if stop.is_set():
            raise InterruptedError
        bits = np.frombuffer(piece, unsigned)
        magnitudes = bits & (np.iinfo(bits.dtype).max >> 1)
        largest = max(largest, int(magnitudes.max()))
        count += magnitudes.size
        if largest >= infinity:
            nans += int(np.count_nonzero(magnitudes > infinity))
            infinities += int(np.count_nonzero(magnitudes == infinity))
    is_matrix = any(size != 1 for size in shape[:-1])
    return Values(count, nans, infinities, all_zero=count > 0 and largest == 0, is_matrix=is_matrix)
