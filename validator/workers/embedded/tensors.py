"""Conversions between arrays, `TensorProto` messages and the C API's tensors."""

import contextlib
import ctypes
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from tensorflow.core.framework.tensor_pb2 import TensorProto

from . import dtypes, native
from .dtypes import Array

_STRING_STRIDE = 24  # sizeof(TF_TString)


def to_proto(array: Array) -> Any:
    """With the values in the field of their type, as replies carry them."""
    proto, kind, values = _header(array), dtypes.of(array), array.ravel()
    if kind.field == "half_val":
        values = values.view(np.uint16)
    elif kind.field == "int_val":
        values = values.astype(np.int32)
    elif values.dtype.kind == "c":
        values = values.view(values.real.dtype)
    getattr(proto, kind.field).extend(values.tolist())
    return proto


def from_proto(proto: Any) -> Array:
    """TensorFlow does the parsing, so its rules for short, packed and malformed values hold."""
    with _parsed(proto) as handle:
        return from_native(handle)


def to_native(array: Array) -> contextlib.AbstractContextManager[int]:
    if array.dtype == object:
        return _parsed(to_proto(array))
    proto = _header(array)
    proto.tensor_content = array.tobytes()
    return _parsed(proto)


def from_native(handle: int) -> Array:
    api = native.api()
    dtype = dtypes.numbered(api.TF_TensorType(handle)).numpy
    shape = [api.TF_Dim(handle, axis) for axis in range(api.TF_NumDims(handle))]
    array = np.empty(math.prod(shape), dtype)
    if not array.size:  # it has no buffer, and asking for its data would crash
        return array.reshape(shape)
    data = api.TF_TensorData(handle)
    if array.dtype == object:
        for index in range(array.size):
            string = data + index * _STRING_STRIDE
            array[index] = ctypes.string_at(api.TF_StringGetDataPointer(string), api.TF_StringGetSize(string))
    else:
        ctypes.memmove(array.ctypes.data, data, array.nbytes)
    return array.reshape(shape)


def _header(array: Array) -> Any:
    shape = {"dim": [{"size": size} for size in array.shape]}
    return TensorProto(dtype=dtypes.of(array).number, tensor_shape=shape)


@contextlib.contextmanager
def _parsed(proto: Any) -> Iterator[int]:
    api = native.api()
    handle = api.TF_AllocateTensor(1, None, 0, 4)  # Any tensor will do: parsing replaces it.
    try:
        with native.buffer(proto) as serialized:
            native.call(api.TF_TensorFromProto, serialized, handle)
        yield handle
    finally:
        api.TF_DeleteTensor(handle)
