"""TFRecord files, and the one of warmup requests that a model may carry."""

import itertools
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import google_crc32c
from google.protobuf.message import DecodeError

from validator.core import protos
from validator.core.errors import UnavailableError
from validator.core.text import size

WARMUP_FILE = Path("assets.extra", "tf_serving_warmup_requests")
MAX_WARMUP_RECORDS = 1000  # the server's limit
MAX_RECORD_FILE_BYTES = 256 << 20  # ours

_HEADER = struct.Struct("<8sI")


class RecordError(ValueError):
    """The bytes are not the records that they should be."""


class RecordLimitError(RecordError):
    """They may be sound, but are more than we read."""


def is_record_file(start: bytes) -> bool:
    return len(start) >= _HEADER.size and _HEADER.unpack_from(start)[1] == masked_checksum(start[:8])


def read_records(file: BinaryIO, limit: int = MAX_RECORD_FILE_BYTES) -> Iterator[bytes]:
    """Like TensorFlow, takes a last few bytes that are too short for a header as the end."""
    total = 0
    for number in itertools.count(1):
        header = file.read(_HEADER.size)
        if len(header) < _HEADER.size:
            return
        if not is_record_file(header):
            problem = "it is not in TFRecord format" if number == 1 else f"record {number} is damaged"
            raise RecordError(problem)
        length = int.from_bytes(header[:8], "little")
        total += length
        if total > limit:
            raise RecordLimitError(f"it holds more than the limit of {size(limit)}")
        record, checksum = file.read(length), file.read(4)
        if len(checksum) < 4:
            raise RecordError(f"record {number} is cut short")
        if int.from_bytes(checksum, "little") != masked_checksum(record):
            raise RecordError(f"record {number} is damaged")
        yield record


def write_records(records: Iterable[bytes]) -> bytes:
    parts = []
    for record in records:
        length = len(record).to_bytes(8, "little")
        parts += [
            _HEADER.pack(length, masked_checksum(length)),
            record,
            masked_checksum(record).to_bytes(4, "little"),
        ]
    return b"".join(parts)


def prediction_log() -> protos.Message:
    """An empty PredictionLog."""
    return protos.message("tensorflow_serving.apis.prediction_log_pb2", "PredictionLog")()


def read_warmup(folder: Path) -> list[protos.Message]:
    """A version's PredictionLog records; none if it has no warmup file.

    Raises RecordError if the server would refuse the file, and UnavailableError if it is too large for us.
    """
    path = folder / WARMUP_FILE
    if not path.exists():
        return []
    if not path.is_file():
        raise RecordError("it is not a file")
    try:
        with path.open("rb") as file:
            records = list(itertools.islice(read_records(file), MAX_WARMUP_RECORDS + 1))
    except RecordLimitError as error:
        raise UnavailableError(f"Cannot read {path}", cause=f"{error}.") from error
    if len(records) > MAX_WARMUP_RECORDS:
        raise RecordError(f"it has more than the {MAX_WARMUP_RECORDS} records that the server allows")
    return [parse_log(record, number) for number, record in enumerate(records, 1)]


def parse_log(record: bytes, number: int) -> protos.Message:
    log = prediction_log()
    try:
        log.ParseFromString(record)
    except DecodeError as error:
        raise RecordError(f"record {number} is not a PredictionLog") from error
    return log


def calls_in(log: protos.Message) -> list[tuple[str, protos.Message]] | None:
    """Each signature that a record names ("" for the default), with its request. None if not replayable."""
    kind = log.WhichOneof("log_type")
    if kind not in ("predict_log", "classify_log", "regress_log", "multi_inference_log"):
        return None
    request = getattr(log, kind).request
    tasks = request.tasks if kind == "multi_inference_log" else [request]
    return [(task.model_spec.signature_name, request) for task in tasks]


def masked_checksum(data: bytes) -> int:
    crc: int = google_crc32c.value(data)  # type: ignore[no-untyped-call,unused-ignore]
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def stray_warmup(folder: Path) -> str | None:
    """If a version has no warmup file: one in the wrong folder, or with an extension."""
    if (folder / WARMUP_FILE).exists():
        return None
    patterns = (f"{place}{WARMUP_FILE.stem.removesuffix('s')}*" for place in ("", "*/", "assets/*/"))
    found = (path for pattern in patterns for path in sorted(folder.glob(pattern)))
    return next((str(path.relative_to(folder)) for path in found), None)
