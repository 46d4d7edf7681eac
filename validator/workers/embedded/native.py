"""The few functions of TensorFlow's C API that a server needs, through ctypes."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from . import installation
from .status import Code, ServingError

_P = c_void_p
_PROTOTYPES: dict[str, tuple[Any, ...]] = {  # The result, then the parameters.
    "TF_NewStatus": (_P,),
    "TF_GetCode": (c_int, _P),
    "TF_Message": (c_char_p, _P),
    "TF_DeleteStatus": (None, _P),
    "TF_NewBufferFromString": (_P, c_char_p, c_size_t),
    "TF_DeleteBuffer": (None, _P),
    "TF_AllocateTensor": (_P, c_int, _P, c_int, c_size_t),
    "TF_TensorFromProto": (None, _P, _P, _P),
    "TF_TensorType": (c_int, _P),
    "TF_NumDims": (c_int, _P),
    "TF_Dim": (c_int64, _P, c_int),
    "TF_TensorData": (_P, _P),
    "TF_DeleteTensor": (None, _P),
    "TF_StringGetDataPointer": (_P, _P),
    "TF_StringGetSize": (c_size_t, _P),
    "TF_NewSessionOptions": (_P,),
    "TF_SetConfig": (None, _P, c_char_p, c_size_t, _P),
    "TF_DeleteSessionOptions": (None, _P),
    "TF_NewDeprecatedSession": (_P, _P, _P),
    "TF_ExtendGraph": (None, _P, c_char_p, c_size_t, _P),
    "TF_Run": (None, _P, _P, _P, _P, c_int, _P, _P, c_int, _P, c_int, _P, _P),
    "TF_DeleteDeprecatedSession": (None, _P, _P),
    "_ZN10tensorflow21DisableXlaCompilationEv": (None,),
}


@functools.cache
def api() -> ctypes.CDLL:
    path = installation.library("libtensorflow_cc")
    try:
        library = ctypes.CDLL(str(path))
        for name, (result, *parameters) in _PROTOTYPES.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, parameters
    except (OSError, AttributeError) as error:
        raise ServingError(Code.FAILED_PRECONDITION, f"Could not use {path}: {error}") from error
    return library


def disable_xla_compilation() -> None:
    api()._ZN10tensorflow21DisableXlaCompilationEv()


def call(function: Any, *arguments: Any) -> Any:
    """Call a function whose last parameter is a status, and raise what it reports."""
    status = api().TF_NewStatus()
    try:
        result = function(*arguments, status)
        if code := api().TF_GetCode(status):
            raise ServingError(Code(code), api().TF_Message(status).decode(errors="backslashreplace"))
        return result
    finally:
        api().TF_DeleteStatus(status)


@contextlib.contextmanager
def buffer(message: Any) -> Iterator[int]:
    """A protobuf message as a `TF_Buffer`."""
    data = message.SerializeToString()
    handle = api().TF_NewBufferFromString(data, len(data))
    try:
        yield handle
    finally:
        api().TF_DeleteBuffer(handle)
