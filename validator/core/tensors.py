"""Tensors as NumPy arrays, and their TensorProto form.

A string tensor is an object array of `bytes`. Dtypes go by TensorFlow's Python names.
"""

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from validator.core import protos

Tensor = NDArray[Any]
Tensors = Mapping[str, Tensor]

MAX_TENSOR_BYTES = 2 << 30
"""A protobuf message holds no more, so no request or reply does."""


@dataclass(frozen=True)
class _Dtype:
    number: int
    name: str
    field: str | None = None


_ALL_DTYPES = (
    _Dtype(1, "float32", "float_val"),
    _Dtype(2, "float64", "double_val"),
    _Dtype(3, "int32", "int_val"),
    _Dtype(4, "uint8", "int_val"),
    _Dtype(5, "int16", "int_val"),
    _Dtype(6, "int8", "int_val"),
    _Dtype(7, "string", "string_val"),
    _Dtype(8, "complex64", "scomplex_val"),
    _Dtype(9, "int64", "int64_val"),
    _Dtype(10, "bool", "bool_val"),
    _Dtype(11, "qint8"),
    _Dtype(12, "quint8"),
    _Dtype(13, "qint32"),
    _Dtype(14, "bfloat16", "half_val"),
    _Dtype(15, "qint16"),
    _Dtype(16, "quint16"),
    _Dtype(17, "uint16", "int_val"),
    _Dtype(18, "complex128", "dcomplex_val"),
    _Dtype(19, "float16", "half_val"),
    _Dtype(20, "resource"),
    _Dtype(21, "variant"),
    _Dtype(22, "uint32", "uint32_val"),
    _Dtype(23, "uint64", "uint64_val"),
)
_BY_NUMBER = {dtype.number: dtype for dtype in _ALL_DTYPES}
_BY_NAME = {dtype.name: dtype for dtype in _ALL_DTYPES}
_MANY = 1000  # values
_REFERENCE_OFFSET = 100  # TF1 numbers a reference to a dtype 100 above the dtype

DTYPES = tuple(dtype.name for dtype in _ALL_DTYPES if dtype.field)
"""The dtypes that we can hold in an array."""


def dtype_name(number: int) -> str:
    """The name of a DataType enum value; `invalid` for 0 and for values that we do not know."""
    dtype = _BY_NUMBER.get(number % _REFERENCE_OFFSET)
    return dtype.name if dtype else "invalid"


def dtype_number(name: str) -> int:
    return _BY_NAME[name].number


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes  # takes most of a second

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(object if name == "string" else name)


def dtype_of(tensor: Tensor) -> str:
    return "string" if tensor.dtype == object else tensor.dtype.name


def is_inexact(name: str) -> bool:
    return "float" in name or "complex" in name


def fits_shape(shape: Sequence[int | None], declared: Sequence[int | None]) -> bool:
    return len(shape) == len(declared) and all(d in (None, n) for n, d in zip(shape, declared, strict=True))


def to_proto(tensor: Tensor) -> protos.Message:
    proto = protos.message("tensorflow.core.framework.tensor_pb2", "TensorProto")()
    proto.dtype = dtype_number(dtype_of(tensor))
    proto.tensor_shape.SetInParent()
    for length in tensor.shape:
        proto.tensor_shape.dim.add(size=length)
    if tensor.dtype == object:
        proto.string_val.extend(tensor.flat)
    else:
        proto.tensor_content = tensor.tobytes()
    return proto


def size_of_proto(proto: protos.Message) -> int:
    """The bytes that its array takes, without decoding it; 0 if it cannot be decoded."""
    name = dtype_name(proto.dtype)
    count = math.prod(max(dim.size, 0) for dim in proto.tensor_shape.dim)
    return int(count * numpy_dtype(name).itemsize) if name in DTYPES else 0


def from_proto(proto: protos.Message, limit: int = MAX_TENSOR_BYTES) -> Tensor:
    """Raises ValueError if the message is inconsistent, over `limit` bytes, or of a dtype not in DTYPES."""
    name = dtype_name(proto.dtype)
    if name not in DTYPES:
        raise ValueError(f"tensors of dtype {name} cannot be read")
    dtype = numpy_dtype(name)
    shape = tuple(dim.size for dim in proto.tensor_shape.dim)
    count = math.prod(shape)
    if min(shape, default=0) < 0 or count * dtype.itemsize > limit:
        raise ValueError(f"a {name} tensor of shape {list(shape)} exceeds the size limit")
    if content := proto.tensor_content:
        packed = _packed_strings(content, count) if name == "string" else np.frombuffer(content, dtype)
        return packed.reshape(shape)
    values = _listed_values(proto, name)
    if values.size < count:  # the format repeats the last value, and an empty list means zeros
        last = values[-1] if values.size else (b"" if name == "string" else 0)
        padding = np.empty(count - values.size, dtype)
        padding[:] = last
        values = np.concatenate([values, padding])
    return values.reshape(shape)


def _packed_strings(content: bytes, count: int) -> Tensor:
    """Every length as a varint, and then every string."""
    try:
        lengths, start = protos.varints(content, 0, count)
    except IndexError as error:
        raise ValueError("the packed strings are truncated") from error
    if sum(lengths) != len(content) - start:
        raise ValueError("the packed strings do not have their stated lengths")
    stream = io.BytesIO(content[start:])
    return np.array([stream.read(length) for length in lengths], object)


def _listed_values(proto: protos.Message, name: str) -> Tensor:
    field, dtype = _BY_NAME[name].field, numpy_dtype(name)
    values = getattr(proto, str(field))
    if field in ("float_val", "double_val") and len(values) > _MANY:
        return _packed_floats(proto, field, dtype)
    if field == "half_val":
        return np.fromiter(values, np.int32, len(values)).astype(np.uint16).view(dtype)
    if field == "int_val":
        return np.fromiter(values, np.int32, len(values)).astype(dtype)
    if dtype.kind == "c":
        return np.fromiter(values, np.finfo(dtype).dtype, len(values)).view(dtype)
    return np.fromiter(values, dtype, len(values))


def _packed_floats(proto: protos.Message, field: str, dtype: np.dtype[Any]) -> Tensor:
    """On the wire, the values lie side by side. That spares making a Python float of each."""
    alone = type(proto)()
    alone.CopyFrom(proto)
    alone.DiscardUnknownFields()
    for other, _ in proto.ListFields():
        if other.name != field:
            alone.ClearField(other.name)
    data = alone.SerializeToString()
    start = len(data) - len(getattr(proto, field)) * dtype.itemsize
    return np.frombuffer(data, dtype.newbyteorder("<"), offset=start).astype(dtype)
