"""Replays the requests in a model's warmup file. One that fails, fails the load."""

import math
import struct
import time
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import DecodeError
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from . import examples
from .config import read_file
from .log import log
from .servable import Servable
from .status import Code, ServingError, invalid

_MOST_RECORDS = 1000
_CALLS = {
    "predict_log": Servable.predict_message,
    "classify_log": examples.classify,
    "regress_log": examples.regress,
    "multi_inference_log": examples.multi_inference,
}


def replay(servable: Servable, folder: Path, iterations: int) -> None:
    path = folder / "assets.extra" / "tf_serving_warmup_requests"
    try:
        path.stat()
    except OSError:
        log.info("No warmup data file found at %s", path)
        return
    options = f"num_request_iterations {{ value: {iterations} }}" if iterations > 0 else ""
    log.info("Starting to read warmup data for model at %s with model-warmup-options %s", path, options)
    started, count = time.monotonic(), 0
    for count, record in enumerate(_records(read_file(path)), 1):
        if count > _MOST_RECORDS:
            raise invalid(f"Number of warmup records exceeds the maximum ({_MOST_RECORDS}) at {path}")
        for _ in range(max(1, iterations)):
            _send(servable, record, path)
    took = (time.monotonic() - started) * 1e6
    servable.metrics.observe("model_warmup_latency", took, model_path=str(folder), status="OK")
    log.info(
        "Finished reading warmup data for model at %s. Number of warmup records read: %d. "
        "Elapsed time (microseconds): %d.",
        *(path, count, took),
    )


def _send(servable: Servable, record: bytes, path: Path) -> None:
    try:
        entry = PredictionLog.FromString(record)
    except DecodeError as error:
        raise invalid(f"Failed to parse warmup record: {record[:100]!r} from {path}") from error
    kind = entry.WhichOneof("log_type")
    if kind not in _CALLS:
        raise ServingError(Code.UNIMPLEMENTED, f"Unsupported log_type for warmup: {kind or 0}")
    _CALLS[kind](servable, getattr(entry, kind).request, math.inf)


def _records(data: bytes) -> Iterator[bytes]:
    """A TFRecord file is a row of lengths and payloads, each followed by its checksum."""
    offset = 0
    while offset < len(data):
        (length,) = struct.unpack("<Q", _checked(data, offset, 8))
        yield _checked(data, offset + 12, length)
        offset += length + 16


def _checked(data: bytes, offset: int, length: int) -> bytes:
    end = offset + length
    if end + 4 > len(data):
        fault = "truncated"
    elif data[end : end + 4] != _checksum(data[offset:end]):
        fault = "corrupted"
    else:
        return data[offset:end]
    advice = "Please verify your warmup data is in TFRecord format."
    raise ServingError(Code.DATA_LOSS, f"{fault} record at {offset}. {advice}")


def _crc_step(value: int) -> int:
    for _ in range(8):
        value = value >> 1 ^ (0x82F63B78 if value & 1 else 0)
    return value


_CRC_TABLE = tuple(map(_crc_step, range(256)))


def _checksum(data: bytes) -> bytes:
    """CRC-32C, masked as TFRecord stores it."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
