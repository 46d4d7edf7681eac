"""Answer requests with `tf.saved_model.load`, as the model's author would in Python.

Usage: python reference.py FOLDER

The parent writes one file in FOLDER for each N = 0, 1, ... N.load holds a model's path and tags as JSON,
and that model replaces the last. N.request holds a PredictRequest. We answer it with N.response, a
PredictResponse, or with the reason in N.error, or in N.unloadable if the model did not load.
"""

import gc
import itertools
import json
import sys
import time
from pathlib import Path
from typing import Any


def write(path: Path, data: bytes) -> None:
    draft = path.with_suffix(".part")
    draft.write_bytes(data)
    draft.replace(path)


def describe(error: Exception) -> bytes:
    # TensorFlow puts a Python stack before the message that a server would give.
    message = str(getattr(error, "message", error))
    return f"{type(error).__name__}: {message[-1500:]}".encode(errors="replace")


def answer(tf: Any, messages: Any, model: Any, data: bytes) -> bytes:
    request, response = messages.PredictRequest.FromString(data), messages.PredictResponse()
    function = model.signatures[request.model_spec.signature_name]
    inputs = {
        name: tf.constant(tf.make_ndarray(value), value.dtype) for name, value in request.inputs.items()
    }
    for name, value in function(**inputs).items():
        response.outputs[name].CopyFrom(tf.make_tensor_proto(value.numpy(), value.dtype))
    return bytes(response.SerializeToString())


def main(folder: Path) -> None:
    import tensorflow as tf
    from tensorflow_serving.apis import predict_pb2

    model, load_error = None, b""
    for number in itertools.count():
        load, request = folder / f"{number}.load", folder / f"{number}.request"
        while not (load.exists() or request.exists()):
            time.sleep(0.005)
        if load.exists():
            if model is not None:
                model = None
                gc.collect()  # a loaded model is full of cycles, and holds all its weights
            try:
                model = tf.saved_model.load(**json.loads(load.read_bytes()))
            except Exception as error:
                load_error = describe(error)
        elif model is None:
            write(request.with_suffix(".unloadable"), load_error)
        else:
            try:
                write(request.with_suffix(".response"), answer(tf, predict_pb2, model, request.read_bytes()))
            except Exception as error:
                write(request.with_suffix(".error"), describe(error))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
