"""Answer requests with `tf.saved_model.load`, as the model's author would in Python.

Usage: python reference.py MODEL TAGS FOLDER

The parent writes FOLDER/N.request, a PredictRequest, for N = 0, 1, ... We answer with N.response, a
PredictResponse, or with N.error. If the model does not load, the reason goes in load.error.
"""

import itertools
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


def main(path: str, tags: str, folder: Path) -> None:
    import tensorflow as tf
    from tensorflow_serving.apis import predict_pb2

    try:
        model = tf.saved_model.load(path, tags=tags.split(","))
    except Exception as error:
        write(folder / "load.error", describe(error))
        return
    for number in itertools.count():
        request = folder / f"{number}.request"
        while not request.exists():
            time.sleep(0.005)
        try:
            write(request.with_suffix(".response"), answer(tf, predict_pb2, model, request.read_bytes()))
        except Exception as error:
            write(request.with_suffix(".error"), describe(error))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
