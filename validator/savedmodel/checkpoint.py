"""Reading a checkpoint's index, which says how long each file of weights must be.

The index is a LevelDB table: blocks of sorted entries, a block that lists them, and a fixed footer.
"""

from collections.abc import Iterator

from google.protobuf.message import DecodeError

from validator.core import protos

_MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER_BYTES = 48
_BUNDLE = "tensorflow.core.protobuf.tensor_bundle_pb2"
_MOST_SHARDS = 99_999  # their names have five digits


def shard_lengths(index: bytes) -> dict[str, int] | None:
    """The least length of each shard that holds a tensor; None for an index that is compressed.

    Raises ValueError if it is damaged.
    """
    if len(index) < _FOOTER_BYTES or not index.endswith(_MAGIC):
        raise ValueError("it has no footer")
    try:
        return _lengths(index)
    except NotImplementedError:
        return None
    except (IndexError, DecodeError, StopIteration) as error:
        raise ValueError("its entries do not parse") from error


def _lengths(index: bytes) -> dict[str, int]:
    (_, _, offset, length), _ = protos.varints(index, len(index) - _FOOTER_BYTES, 4)
    blocks = dict.fromkeys(
        tuple(protos.varints(handle, 0, 2)[0]) for handle in _values(index, offset, length)
    )
    if sum(length for _, length in blocks) > len(index):
        raise ValueError("its blocks overlap")
    values = (value for offset, length in blocks for value in _values(index, offset, length))
    count = protos.message(_BUNDLE, "BundleHeaderProto").FromString(next(values)).num_shards
    lengths: dict[int, int] = {}
    for entry in map(protos.message(_BUNDLE, "BundleEntryProto").FromString, values):
        if not entry.slices:  # a partitioned variable has an entry of its own for each part
            lengths[entry.shard_id] = max(lengths.get(entry.shard_id, 0), entry.offset + entry.size)
    if count > _MOST_SHARDS or any(not 0 <= shard < count for shard in lengths):
        raise ValueError("it names shards that cannot exist")
    return {f"variables.data-{shard:05}-of-{count:05}": length for shard, length in sorted(lengths.items())}


def _values(index: bytes, offset: int, length: int) -> Iterator[bytes]:
    if index[offset + length] == 1:  # Snappy, which TensorFlow reads but does not write here
        raise NotImplementedError
    block = index[offset : offset + length]
    restarts = int.from_bytes(block[-4:], "little")
    position, end = 0, length - 4 * (restarts + 1)
    while position < end:
        (_, key_length, value_length), position = protos.varints(block, position, 3)
        position += key_length + value_length
        yield block[position - value_length : position]
