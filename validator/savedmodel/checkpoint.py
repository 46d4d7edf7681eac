"""Reading a checkpoint's index, which says where each tensor is in the files of weights.

The index is a LevelDB table: blocks of sorted entries, a block that lists them, and a fixed footer.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import DecodeError

from validator.core import protos
from validator.core.tensors import dtype_name
from validator.savedmodel.graph import shape_from

INDEX_FILE = Path("variables", "variables.index")

_MAX_INDEX_BYTES = 256 << 20
_MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER_BYTES = 48
_MAX_KEY_BYTES = 4096
_BUNDLE = "tensorflow.core.protobuf.tensor_bundle_pb2"
_MOST_SHARDS = 99_999  # their names have five digits


@dataclass(frozen=True)
class StoredTensor:
    """A tensor in a checkpoint. A partitioned one has several of these under one key."""

    key: str
    dtype: str
    shape: tuple[int | None, ...]
    file: str
    offset: int
    size: int
    checksum: int  # a masked CRC-32C


def read_index(folder: Path) -> list[StoredTensor]:
    """Empty if the index is compressed, or beyond our limit. Raises ValueError if it is damaged."""
    path = folder / INDEX_FILE
    if path.stat().st_size > _MAX_INDEX_BYTES:
        return []
    index = path.read_bytes()
    if len(index) < _FOOTER_BYTES or not index.endswith(_MAGIC):
        raise ValueError("it has no footer")
    try:
        return list(_tensors(index))
    except NotImplementedError:
        return []
    except (IndexError, DecodeError) as error:
        raise ValueError("its entries do not parse") from error


def shard_lengths(folder: Path) -> dict[str, int]:
    """The least length of each file that holds a tensor. Raises ValueError if the index is damaged."""
    lengths: dict[str, int] = {}
    for tensor in read_index(folder):
        lengths[tensor.file] = max(lengths.get(tensor.file, 0), tensor.offset + tensor.size)
    return dict(sorted(lengths.items()))


def _tensors(index: bytes) -> Iterator[StoredTensor]:
    (_, _, offset, length), _ = protos.varints(index, len(index) - _FOOTER_BYTES, 4)
    blocks = dict.fromkeys(
        tuple(protos.varints(handle, 0, 2)[0]) for _, handle in _entries(index, offset, length)
    )
    if sum(length for _, length in blocks) > len(index):
        raise ValueError("its blocks overlap")
    entries = [entry for offset, length in blocks for entry in _entries(index, offset, length)]
    count = protos.message(_BUNDLE, "BundleHeaderProto").FromString(entries[0][1]).num_shards
    entry_class = protos.message(_BUNDLE, "BundleEntryProto")
    for key, value in entries[1:]:
        entry = entry_class.FromString(value)
        if entry.slices:  # each part has an entry of its own
            continue
        if count > _MOST_SHARDS or not 0 <= entry.shard_id < count:
            raise ValueError("it names shards that cannot exist")
        # A part's key is a zero byte, the whole tensor's key, an end mark, and the part's extent.
        name = key[1:].partition(b"\0\1")[0] if key.startswith(b"\0") else key
        yield StoredTensor(
            name.decode(errors="replace"),
            dtype_name(entry.dtype),
            shape_from(entry.shape) or (),
            f"variables.data-{entry.shard_id:05}-of-{count:05}",
            entry.offset,
            entry.size,
            entry.crc32c,
        )


def _entries(index: bytes, offset: int, length: int) -> Iterator[tuple[bytes, bytes]]:
    if index[offset + length] == 1:  # Snappy, which TensorFlow reads but does not write here
        raise NotImplementedError
    block = index[offset : offset + length]
    restarts = int.from_bytes(block[-4:], "little")
    position, end, key = 0, length - 4 * (restarts + 1), b""
    while position < end:
        (shared, key_length, value_length), position = protos.varints(block, position, 3)
        key = (key[:shared] + block[position : position + key_length])[:_MAX_KEY_BYTES]
        position += key_length + value_length
        yield key, block[position - value_length : position]
