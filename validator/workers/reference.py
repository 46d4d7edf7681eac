"""Answer requests with `tf.saved_model.load`, as the model's author would in Python.

Usage: python reference.py FOLDER [FIRST]

The parent writes one file in FOLDER for each N = 0, 1, ... N.load holds a model's path and tags as JSON,
and that model replaces the last. N.request holds a PredictRequest. We answer it with N.response, a
PredictResponse, or with the reason in N.error, or in N.unloadable if the model did not load.

Only TensorFlow's loader is imported at first, which saves nearly half of the time. That is no public API, so
whenever it fails, this program starts again at file FIRST with all of TensorFlow, and that result counts.
"""

import gc
import importlib.util
import itertools
import json
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn


def write(path: Path, data: bytes) -> None:
    draft = path.with_suffix(".part")
    draft.write_bytes(data)
    draft.replace(path)


def describe(error: Exception) -> bytes:
    # TensorFlow puts a Python stack before the message that a server would give.
    message = str(getattr(error, "message", error))
    return f"{type(error).__name__}: {message[-1500:]}".encode(errors="replace")


def import_all() -> Any:
    import tensorflow as tf

    return SimpleNamespace(
        load=tf.saved_model.load,
        constant=tf.constant,
        make_ndarray=tf.make_ndarray,
        make_tensor_proto=tf.make_tensor_proto,
    )


def import_loader() -> Any:
    """The same four functions, without running `tensorflow/__init__`."""
    spec = importlib.util.find_spec("tensorflow")
    assert spec
    sys.modules["tensorflow"] = importlib.util.module_from_spec(spec)
    os.environ["TF2_BEHAVIOR"] = "1"
    importlib.import_module("tensorflow.python.pywrap_tensorflow")  # it loads the libraries
    importlib.import_module("tensorflow.python.tf2").enable()
    from tensorflow.python.framework import constant_op, tensor_util
    from tensorflow.python.saved_model.load import load

    return SimpleNamespace(
        load=load,
        constant=constant_op.constant,
        make_ndarray=tensor_util.MakeNdarray,
        make_tensor_proto=tensor_util.make_tensor_proto,
    )


def answer(tf: Any, model: Any, data: bytes) -> bytes:
    from tensorflow_serving.apis.predict_pb2 import PredictRequest, PredictResponse

    request, response = PredictRequest.FromString(data), PredictResponse()
    function = model.signatures[request.model_spec.signature_name]
    inputs = {
        name: tf.constant(tf.make_ndarray(value), value.dtype) for name, value in request.inputs.items()
    }
    for name, value in function(**inputs).items():
        response.outputs[name].CopyFrom(tf.make_tensor_proto(value.numpy(), value.dtype))
    return bytes(response.SerializeToString())


def start_again(first: int) -> NoReturn:
    os.execv(sys.executable, [*sys.orig_argv, str(first)])


def main(folder: Path, first: int | None = None) -> None:
    gc.disable()  # importing and loading make many objects, which all stay
    whole = first is not None
    try:
        tf = import_all() if whole else import_loader()
    except Exception:
        if whole:
            raise
        start_again(0)
    gc.freeze()  # so that collecting a model does not walk all of TensorFlow's objects
    model, loaded_at, load_error = None, 0, b""
    for number in itertools.count(first or 0):
        load, request = folder / f"{number}.load", folder / f"{number}.request"
        while not (load.exists() or request.exists()):
            time.sleep(0.005)
        try:
            if load.exists():
                if model is not None:
                    model = None
                    gc.collect()  # a loaded model is full of cycles, and holds all its weights
                loaded_at = number
                model = tf.load(**json.loads(load.read_bytes()))
            elif model is None:
                write(request.with_suffix(".unloadable"), load_error)
            elif not request.with_suffix(".response").exists():
                write(request.with_suffix(".response"), answer(tf, model, request.read_bytes()))
        except Exception as error:
            if not whole:
                start_again(loaded_at)
            if load.exists():
                load_error = describe(error)
            else:
                write(request.with_suffix(".error"), describe(error))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
