"""TensorFlow's element types. Inside the server a tensor is a NumPy array; strings are `bytes` objects."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .status import Code, ServingError

Array = NDArray[Any]
Tensors = dict[str, Array]


class DataType(NamedTuple):
    number: int
    name: str
    numpy: np.dtype[Any]
    field: str
    """Where a `TensorProto` lists values of this type."""


def _quantized(number: int, name: str) -> DataType:
    return DataType(number, name, np.dtype([(name, name[1:])]), "int_val")


_TYPES = (
    DataType(1, "float", np.dtype("float32"), "float_val"),
    DataType(2, "double", np.dtype("float64"), "double_val"),
    DataType(3, "int32", np.dtype("int32"), "int_val"),
    DataType(4, "uint8", np.dtype("uint8"), "int_val"),
    DataType(5, "int16", np.dtype("int16"), "int_val"),
    DataType(6, "int8", np.dtype("int8"), "int_val"),
    DataType(7, "string", np.dtype(object), "string_val"),
    DataType(8, "complex64", np.dtype("complex64"), "scomplex_val"),
    DataType(9, "int64", np.dtype("int64"), "int64_val"),
    DataType(10, "bool", np.dtype(bool), "bool_val"),
    _quantized(11, "qint8"),
    _quantized(12, "quint8"),
    _quantized(13, "qint32"),
    DataType(14, "bfloat16", np.dtype(ml_dtypes.bfloat16), "half_val"),
    _quantized(15, "qint16"),
    _quantized(16, "quint16"),
    DataType(17, "uint16", np.dtype("uint16"), "int_val"),
    DataType(18, "complex128", np.dtype("complex128"), "dcomplex_val"),
    DataType(19, "half", np.dtype("float16"), "half_val"),
    DataType(22, "uint32", np.dtype("uint32"), "uint32_val"),
    DataType(23, "uint64", np.dtype("uint64"), "uint64_val"),
)
_BY_NUMBER = {each.number: each for each in _TYPES}
_BY_NUMPY = {each.numpy: each for each in _TYPES}


def numbered(number: int) -> DataType:
    if number not in _BY_NUMBER:
        raise ServingError(Code.UNIMPLEMENTED, f"Data type {number} is not implemented by this server.")
    return _BY_NUMBER[number]


def of(array: Array) -> DataType:
    return _BY_NUMPY[array.dtype]
