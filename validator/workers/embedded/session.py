"""A TensorFlow graph session.

The C API's older session hands the graph straight to the runtime, as TF Serving does. The newer one
imports it first, and so would refuse at load an unknown op that a server meets only at a request.
"""

import contextlib
import math
import time
import weakref
from collections.abc import Sequence
from ctypes import c_char_p, c_void_p
from typing import Any

from tensorflow.core.protobuf.config_pb2 import RunOptions

from . import native, tensors
from .dtypes import Array, Tensors

_LONGEST_TIMEOUT_MS = 2**31 - 1


class Session:
    def __init__(self, graph: Any, config: Any) -> None:
        api = native.api()
        options, settings = api.TF_NewSessionOptions(), config.SerializeToString()
        try:
            native.call(api.TF_SetConfig, options, settings, len(settings))
            self._handle = native.call(api.TF_NewDeprecatedSession, options)
        finally:
            api.TF_DeleteSessionOptions(options)
        # An unloaded version thus lives until its last request has been answered.
        weakref.finalize(self, native.call, api.TF_DeleteDeprecatedSession, self._handle)
        serialized = graph.SerializeToString()
        native.call(api.TF_ExtendGraph, self._handle, serialized, len(serialized))

    def run(
        self, feeds: Tensors, fetches: Sequence[str], deadline: float, targets: Sequence[str] = ()
    ) -> list[Array]:
        """`deadline` is on the monotonic clock, and may be infinite."""
        api = native.api()
        with contextlib.ExitStack() as stack:
            inputs = [stack.enter_context(tensors.to_native(array)) for array in feeds.values()]
            outputs: Any = (c_void_p * len(fetches))()
            native.call(
                api.TF_Run,
                self._handle,
                stack.enter_context(native.buffer(_run_options(deadline))),
                *(_names(list(feeds)), (c_void_p * len(inputs))(*inputs), len(inputs)),
                *(_names(fetches), outputs, len(fetches)),
                *(_names(targets), len(targets)),
                None,
            )
            for output in outputs:
                stack.callback(api.TF_DeleteTensor, output)
            return [tensors.from_native(output) for output in outputs]


def _names(names: Sequence[str]) -> Any:
    return (c_char_p * len(names))(*(name.encode() for name in names))


def _run_options(deadline: float) -> Any:
    left = (deadline - time.monotonic()) * 1000
    return RunOptions(timeout_in_ms=0 if left > _LONGEST_TIMEOUT_MS else max(1, math.ceil(left)))
