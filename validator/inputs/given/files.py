"""Requests that someone else wrote: the user's `--inputs` and `--expect` files, and a model's warmup file."""

import base64
import contextlib
import gzip
import itertools
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from validator.core.errors import UnavailableError, UsageError
from validator.core.tensors import to_proto
from validator.core.text import read_text
from validator.inputs.given.arrays import UNNAMED, Arrays
from validator.inputs.given.fit import (
    FORMS,
    MAX_REQUESTS,
    MisfitError,
    Recording,
    Signatures,
    check_size,
    located,
)
from validator.inputs.given.json_file import JsonFile
from validator.inputs.given.records import Records, replayable
from validator.inputs.request import Expectation, Origin, Request
from validator.savedmodel import formats, warmup
from validator.savedmodel.model import SavedModel

T = TypeVar("T")

MAX_JSON_BYTES = 64 << 20
MAX_BINARY_BYTES = 256 << 20  # once unpacked

_GZIP, _ZLIB = b"\x1f\x8b", b"\x78\x9c"


@dataclass(frozen=True, eq=False)
class RequestFile:
    """A file of requests, read and parsed, that can be fitted to any model's signatures."""

    path: Path
    contents: JsonFile | Records | Arrays

    def requests_for(self, signatures: Signatures) -> list[Request]:
        """Raises UsageError if a request does not fit."""
        return self._all(self.contents.requests(self.path.name, signatures))

    def recordings(self) -> list[Recording]:
        """Each request with its answer. Raises UsageError if one has none."""
        return self._all(self.contents.recordings(self.path.name))

    def expectation_for(self, recording: Recording, signatures: Signatures) -> Expectation:
        """Raises UsageError if the request or its answer does not fit."""
        with _as_usage_error(self.path), located(recording.where):
            return recording.fit(signatures)

    def _all(self, requests: Iterator[T]) -> list[T]:
        with _as_usage_error(self.path):
            found = list(itertools.islice(requests, MAX_REQUESTS + 1))
        if not found:
            raise UsageError(f"{self.path} holds no requests.", FORMS)
        if len(found) > MAX_REQUESTS:
            summary = f"{self.path} holds more than the limit of {MAX_REQUESTS:,} requests."
            raise UsageError(summary, "Put fewer requests in the file.")
        return found


def place(path: Path, where: str) -> str:
    return f"{path}, {where}" if where else str(path)


def read_request_file(path: Path) -> RequestFile:
    """The file's form is told by its content. Raises UsageError."""
    with _as_usage_error(path):
        return RequestFile(path, _read(path))


def from_memory(name: Path, value: object) -> RequestFile:
    """An array, arrays by name, or a REST body, which may hold arrays and bytes. Raises UsageError."""
    with _as_usage_error(name):
        try:
            if not isinstance(value, Mapping):
                return RequestFile(name, Arrays.from_values({UNNAMED: value}))
            if all(hasattr(each, "__array__") for each in value.values()):
                return RequestFile(name, Arrays.from_values(value))
            return RequestFile(name, JsonFile.parse(json.dumps(dict(value), default=_for_json)))
        except (TypeError, ValueError) as error:
            raise MisfitError(f"it is not an array or a request body ({error})") from error


def _for_json(value: Any) -> object:
    if isinstance(value, bytes):
        return {"b64": base64.b64encode(value).decode()}
    if not hasattr(value, "__array__"):
        raise TypeError(f"JSON cannot hold a {type(value).__name__}")
    return np.asarray(value).tolist()


def warmup_requests(model: SavedModel) -> list[Request]:
    """Those that we can replay. What is wrong with the file is among the model's `faults`."""
    try:
        logs = warmup.read_warmup(model.path)
    except (warmup.RecordError, UnavailableError, OSError):
        return []
    requests = []
    for number, log in enumerate(logs, 1):
        with contextlib.suppress(MisfitError):
            for name, inputs in replayable(log, model):
                requests.append(Request(name, inputs, Origin.WARMUP, f"warmup record {number}"))
    return requests


def warmup_file(requests: Iterable[Request], signatures: Signatures, model_name: str) -> bytes:
    """Every record is a predict request, since Predict can call any signature that works at all."""
    known = (request for request in requests if request.signature in signatures)
    logs = []
    for request in itertools.islice(known, warmup.MAX_WARMUP_RECORDS):
        log = warmup.prediction_log()
        call = log.predict_log.request
        call.model_spec.name, call.model_spec.signature_name = model_name, request.signature
        for name, tensor in request.inputs.items():
            call.inputs[name].CopyFrom(to_proto(tensor))
        logs.append(log.SerializeToString(deterministic=True))
    return warmup.write_records(logs)


@contextlib.contextmanager
def _as_usage_error(path: Path) -> Iterator[None]:
    try:
        yield
    except MisfitError as error:
        raise UsageError(f"{place(path, error.where)}: {error.message}.", error.fix) from error
    except OSError as error:
        raise UsageError(f"Cannot read the file {path}: {error.strerror or error}.") from error


def _read(path: Path) -> JsonFile | Records | Arrays:
    start = formats.head(path) if path.is_file() else b""  # a pipe can be read only once, and so only as text
    if start and (file_type := formats.placeholder(path)):
        raise MisfitError(f"it is {file_type.what}", file_type.fix)
    if warmup.is_record_file(start):
        return Records.parse(_bytes_of(path))
    if start.startswith(b"\x93NUMPY"):
        return Arrays.from_npy(_bytes_of(path))
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return Arrays.from_npz(path, MAX_BINARY_BYTES)
    if start.startswith((_GZIP, _ZLIB)):
        return _from_compressed(path, start)
    if start.startswith(b"\x80"):
        raise MisfitError("it is a pickle, which is never loaded, because loading one runs code", FORMS)
    return JsonFile.parse(read_text(path, "the file", MAX_JSON_BYTES))


def _bytes_of(path: Path) -> bytes:
    with path.open("rb") as file:
        data = file.read(MAX_BINARY_BYTES + 1)
    check_size(len(data), MAX_BINARY_BYTES)
    return data


def _from_compressed(path: Path, start: bytes) -> JsonFile | Records:
    try:
        if start.startswith(_GZIP):
            with gzip.open(path) as file:
                data = file.read(MAX_BINARY_BYTES + 1)
        else:
            unpacker = zlib.decompressobj()
            data = unpacker.decompress(_bytes_of(path), MAX_BINARY_BYTES + 1)
            if not unpacker.eof and len(data) <= MAX_BINARY_BYTES:
                raise EOFError("it ends early")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise MisfitError(f"it is compressed, and damaged ({error})") from error
    check_size(len(data), MAX_BINARY_BYTES)
    if warmup.is_record_file(data):
        return Records.parse(data)
    check_size(len(data), MAX_JSON_BYTES)
    try:
        return JsonFile.parse(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        raise MisfitError("once unpacked, it is neither TFRecord nor text", FORMS) from error
