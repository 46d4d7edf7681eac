"""Requests that someone else wrote: the user's `--inputs` file, and a model's warmup file."""

import contextlib
import gzip
import io
import itertools
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from validator.core.errors import UnavailableError, UsageError
from validator.core.tensors import Tensor, Tensors, to_proto
from validator.core.text import encoding_of, read_text, size
from validator.inputs.given import records, rest_bodies
from validator.inputs.given.fit import MisfitError, Signatures, fit_arrays, for_best_signature, located
from validator.inputs.request import Origin, Request
from validator.savedmodel import formats, warmup
from validator.savedmodel.model import SavedModel, Signature

MAX_JSON_BYTES = 64 << 20
MAX_BINARY_BYTES = 256 << 20  # once unpacked
MAX_REQUESTS = 10_000

_FORMS = "Give a REST body, JSON Lines, a NumPy .npz file or a TFRecord file."


def load_inputs(path: Path, signatures: Mapping[str, Signature]) -> list[Request]:
    """The requests in a file, whose form is told by its content. Raises UsageError."""
    try:
        requests = list(itertools.islice(_read(path, signatures), MAX_REQUESTS + 1))
    except MisfitError as error:
        place = f"{path}, {error.where}" if error.where else path
        raise UsageError(f"{place}: {error.message}.", error.fix) from error
    except OSError as error:
        raise UsageError(f"Cannot read the inputs file {path}: {error.strerror or error}.") from error
    if not requests:
        raise UsageError(f"{path} holds no requests.", _FORMS)
    if len(requests) > MAX_REQUESTS:
        raise UsageError(f"{path} holds more than the limit of {MAX_REQUESTS:,} requests.", "Give a sample.")
    return requests


def warmup_requests(model: SavedModel) -> list[Request]:
    """Those that we can replay. What is wrong with the file is among the model's `faults`."""
    try:
        logs = warmup.read_warmup(model.path)
    except (warmup.RecordError, UnavailableError, OSError):
        return []
    requests = []
    for number, log in enumerate(logs, 1):
        with contextlib.suppress(MisfitError):
            for name, inputs in records.replayable(log, model):
                requests.append(Request(name, inputs, Origin.WARMUP, f"warmup record {number}"))
    return requests


def warmup_file(requests: Iterable[Request], signatures: Mapping[str, Signature], model_name: str) -> bytes:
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


def _read(path: Path, signatures: Signatures) -> Iterator[Request]:
    if not path.is_file():  # a pipe can be read only once, and so only as text
        return rest_bodies.requests(read_text(path, "the inputs file", MAX_JSON_BYTES), path.name, signatures)
    start = formats.head(path)
    if start and (identity := formats.placeholder(path)):
        raise MisfitError(f"it is {identity.what}", identity.fix)
    if warmup.is_record_file(start):
        return records.requests(_limited(path.open("rb")), path.name, signatures)
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06", b"\x93NUMPY")):
        return iter([_from_arrays(path, signatures)])
    if start.startswith((b"\x1f\x8b", b"\x78\x9c")):
        return _from_packed(path, start, signatures)
    if start.startswith(b"\x80"):
        raise MisfitError("it is a pickle, which we never load, since loading one runs code", _FORMS)
    return rest_bodies.requests(read_text(path, "the inputs file", MAX_JSON_BYTES), path.name, signatures)


def _limited(file: io.BufferedIOBase) -> bytes:
    with file:
        return _within(file.read(MAX_BINARY_BYTES + 1), MAX_BINARY_BYTES)


def _within(data: bytes, limit: int) -> bytes:
    if len(data) > limit:
        raise _too_large(limit)
    return data


def _too_large(limit: int) -> MisfitError:
    return MisfitError(f"it holds more than the limit of {size(limit)}", "Give a sample.")


def _from_packed(path: Path, start: bytes, signatures: Signatures) -> Iterator[Request]:
    try:
        if start.startswith(b"\x1f"):
            data = _limited(gzip.open(path))  # noqa: SIM115 - _limited closes it
        else:
            unpacker = zlib.decompressobj()
            data = _within(
                unpacker.decompress(_limited(path.open("rb")), MAX_BINARY_BYTES + 1), MAX_BINARY_BYTES
            )
            if not unpacker.eof:
                raise EOFError("it ends early")
        if warmup.is_record_file(data):
            return records.requests(data, path.name, signatures)
        text = _within(data, MAX_JSON_BYTES).decode(encoding_of(data))
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise MisfitError(f"it is compressed, and damaged ({error})") from error
    except UnicodeDecodeError as error:
        raise MisfitError("once unpacked, it is neither TFRecord nor text", _FORMS) from error
    return rest_bodies.requests(text, path.name, signatures)


def _from_arrays(path: Path, signatures: Signatures) -> Request:
    arrays = _arrays(path)

    def convert(signature: Signature) -> Request:
        required = signature.inputs.keys() - signature.defaults.keys() or signature.inputs.keys()
        unnamed = list(arrays) == ["arr_0"] and len(required) == 1  # as np.savez(file, x) names it
        named = dict.fromkeys(required, arrays["arr_0"]) if unnamed else arrays
        return Request(signature.name, fit_arrays(named, signature), Origin.GIVEN, path.name)

    return for_best_signature(None, signatures, convert)


def _arrays(path: Path) -> Tensors:
    if formats.head(path).startswith(b"\x93NUMPY"):
        return {"arr_0": _array(_limited(path.open("rb")))}
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            if sum(member.file_size for member in members) > MAX_BINARY_BYTES:
                raise _too_large(MAX_BINARY_BYTES)
            if len(members) < len(archive.infolist()):
                raise MisfitError("it is a zip archive, but not one of NumPy arrays", _FORMS)
            arrays = {}
            for member in members:
                name = member.filename.removesuffix(".npy")
                with located(f"array {name}"), archive.open(member) as file:
                    arrays[name] = _array(file.read(member.file_size))
            return arrays
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise MisfitError(f"it is a damaged .npz file ({error})") from error


def _array(data: bytes) -> Tensor:
    """Read by its header, because `np.load` would allocate whatever size the header claims."""
    file = io.BytesIO(data)
    try:
        old = np.lib.format.read_magic(file) == (1, 0)  # type: ignore[no-untyped-call,unused-ignore]
        read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, fortran, dtype = read(file)  # type: ignore[no-untyped-call,unused-ignore]
        if dtype.hasobject:
            raise MisfitError(
                "it holds pickled objects, which we never load, since loading them runs code",
                "Save text with dtype=str, or dtype=bytes.",
            )
        return np.frombuffer(data, dtype, offset=file.tell()).reshape(shape, order="F" if fortran else "C")
    except MisfitError:
        raise
    except Exception as error:  # NumPy hands the header to Python's parser, which has many ways to object
        raise MisfitError(f"it is not a whole NumPy array ({error})") from error
