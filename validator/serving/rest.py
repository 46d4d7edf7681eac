"""The paths, bodies and replies of TF Serving's REST API."""

import base64
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from urllib.parse import quote

import numpy as np
import orjson
from google.protobuf.json_format import ParseDict, ParseError

from validator.core import protos
from validator.core.tensors import Tensor, Tensors, dtype_of, numpy_dtype
from validator.serving import packed_json, rpc
from validator.serving.packed_json import Columns, Json, unpacked
from validator.serving.reply import MALFORMED, OK, Address, Metadata, Reply

DTYPES = frozenset(
    ("bool", "float32", "float64", "int8", "int16", "int32", "int64", "string", "uint8", "uint32", "uint64")
)
"""The dtypes that the server's JSON layer can read and write."""

MAX_REPLY_BYTES = 256 << 20

_DECODER = json.JSONDecoder(strict=False)
_UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError, ParseError)


def path_of(address: Address) -> str:
    path = f"/v1/models/{quote(address.model, safe='')}"
    if address.label:
        return f"{path}/labels/{quote(address.label, safe='')}"
    return path if address.version is None else f"{path}/versions/{address.version}"


def request_body(signature_name: str, inputs: Tensors) -> dict[str, Json]:
    """A predict request in the columnar format, which puts no condition on shapes."""
    return {
        "signature_name": signature_name,
        "inputs": {name: to_json(value) for name, value in inputs.items()},
    }


def has_rows(inputs: Tensors) -> bool:
    """Whether the inputs share a first dimension, as the row format needs."""
    counts = {value.shape[:1] for value in inputs.values()}
    return len(counts) == 1 and not counts <= {(), (0,)}


def encode_request(signature_name: str, inputs: Tensors, *, rows: bool = False) -> bytes:
    """The body to send. Its numbers go from arrays to text directly, unless orjson would write a null."""
    direct = all(value.dtype.kind != "f" or np.isfinite(value).all() for value in inputs.values())
    values = {name: _for_orjson(value) if direct else to_json(value) for name, value in inputs.items()}
    body: dict[str, Json] = {"signature_name": signature_name}
    if not rows:
        body["inputs"] = values
    elif len(values) == 1:
        (body["instances"],) = values.values()
    else:
        body["instances"] = [
            dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)
        ]
    return orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY) if direct else json.dumps(body).encode()


def _for_orjson(tensor: Tensor) -> Json:
    is_supported = tensor.ndim and tensor.size and dtype_of(tensor) in DTYPES - {"string"}
    return np.ascontiguousarray(tensor) if is_supported else to_json(tensor)


def examples_body(signature_name: str, records: Tensor) -> dict[str, Json]:
    """A classify or regress request, from serialized `tf.Example` records."""
    return {"signature_name": signature_name, "examples": [_example(record) for record in records.flat]}


def read_reply(status: int, content: bytes, read: Callable[[Json], Reply] = lambda _: Reply(OK)) -> Reply:
    # The server copies a string output's bytes into the JSON unchecked.
    try:
        text, valid = content.decode(), True
    except UnicodeDecodeError:
        text, valid = content.decode(errors="surrogateescape"), False
    excerpt = content[:2000].decode(errors="replace")
    try:
        reply = _loads(text)
        if status != 200:
            return Reply(f"HTTP {status}", error=str(reply["error"]))
        return replace(read(reply), valid_text=valid)
    except _UNREADABLE as error:
        if status != 200:
            return Reply(f"HTTP {status}", error=excerpt)
        return Reply(MALFORMED, error=f"not an answer to this request ({error}): {excerpt[:200]}")


def _loads(text: str) -> Json:
    value, end = packed_json.decode(_DECODER, text, len(text) - len(text.lstrip()))
    if text[end:].strip():
        raise ValueError("more text follows the JSON")
    return value


def read_outputs(reply: Json, dtypes: Mapping[str, str]) -> Reply:
    rows = "predictions" in reply
    values = reply["predictions" if rows else "outputs"]
    if len(dtypes) == 1:  # a lone output comes without its name
        values = dict.fromkeys(dtypes, values)
    elif isinstance(values, Columns):
        values = values.by_name
    elif rows:
        values = {name: [row[name] for row in values] for name in dtypes}
    return Reply(OK, {name: _tensor(values[name], dtype) for name, dtype in dtypes.items()})


def read_metadata(reply: Json) -> Reply:
    signatures = rpc.api_message("get_model_metadata", "SignatureDefMap")()
    ParseDict(reply["metadata"][rpc.METADATA_FIELD], signatures, ignore_unknown_fields=True)
    return Reply(OK, metadata=Metadata(int(reply["model_spec"]["version"]), dict(signatures.signature_def)))


def read_status(reply: Json) -> Reply:
    response = rpc.api_message("get_model_status", "GetModelStatusResponse")()
    ParseDict({key: unpacked(value) for key, value in reply.items()}, response, ignore_unknown_fields=True)
    return rpc.read_status(response.SerializeToString())


def to_json(tensor: Tensor) -> Json:
    """The server takes neither complex numbers nor 16-bit floats, but the user's files may hold them."""
    if tensor.dtype == object:
        return _map_leaves(tensor.tolist(), _string)
    if tensor.dtype.kind == "c":
        return _map_leaves(tensor.tolist(), lambda number: {"real": number.real, "imag": number.imag})
    return (tensor.astype(float) if dtype_of(tensor) == "bfloat16" else tensor).tolist()


def _string(value: bytes) -> Json:
    try:
        if (text := value.decode()).isprintable():
            return text
    except UnicodeDecodeError:
        pass
    return {"b64": base64.b64encode(value).decode()}


def _bytes(value: Json) -> bytes:
    if isinstance(value, dict):
        return base64.b64decode(value["b64"])
    return bytes(value.encode(errors="surrogateescape"))


def _map_leaves(value: Json, convert: Callable[[Json], Json]) -> Json:
    return [_map_leaves(item, convert) for item in value] if isinstance(value, list) else convert(value)


def _tensor(values: Json, dtype: str) -> Tensor:
    if dtype == "string":
        return np.array(_map_leaves(unpacked(values), _bytes), dtype=object)
    if np.asarray(values).dtype.kind in "UO":  # NumPy would read "1.5" as a number, and null as NaN
        raise ValueError(f"a {dtype} output holds strings, objects or nulls")
    with np.errstate(over="ignore"):
        return np.array(values, dtype=numpy_dtype(dtype))


def _example(record: bytes) -> dict[str, Json]:
    example = protos.message("tensorflow.core.example.example_pb2", "Example").FromString(record)
    features = {}
    for name, feature in example.features.feature.items():
        kind = feature.WhichOneof("kind")
        if values := list(getattr(feature, kind).value) if kind else []:
            features[name] = _map_leaves(values, _string) if kind == "bytes_list" else values
    return features


def read_results(reply: Json, method: str) -> Reply:
    results = reply["results"]
    if method == "regress":
        return Reply(OK, {"outputs": _tensor(results, "float32")})
    labels = _tensor([[label for label, _ in row] for row in results], "string")
    scores = _tensor([[score for _, score in row] for row in results], "float32")
    return Reply(OK, {"classes": labels, "scores": scores})
