"""Answer requests with `tf.saved_model.load`, as the model's author would, or else with a graph Session.

Usage: python reference.py FOLDER [FIRST]

The parent writes one file in FOLDER for each N = 0, 1, ... N.load holds JSON: a model's path, its tags,
and the modules that register its ops. That model replaces the last. N.request holds a PredictRequest.
We answer it with a PredictResponse in N.response, or in N.session if a Session gave it. Otherwise the
reason is in N.error, or in N.unloadable if the model did not load.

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


class Model:
    """With all of TensorFlow, a Session does what `tf.saved_model.load` cannot."""

    def __init__(self, tf: Any, whole: bool, export_dir: str, tags: list[str], modules: list[str]) -> None:
        self._tf, self._whole, self._files = tf, whole, (tags, export_dir)
        self._loaded = self._session = None
        if modules and not whole:
            raise ImportError("these modules need all of TensorFlow")
        for module in modules:
            importlib.import_module(module)
        try:
            self._loaded = tf.load(export_dir, tags)
        except Exception:
            self._open_session()

    def call(self, signature: str, inputs: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """For TensorProtos, the suffix of the answer's file, and each output with its dtype."""
        tf = self._tf
        arrays = {name: tf.make_ndarray(value) for name, value in inputs.items()}
        if self._loaded is not None:
            try:
                tensors = {name: tf.constant(arrays[name], value.dtype) for name, value in inputs.items()}
                outputs = self._loaded.signatures[signature](**tensors)
                return ".response", {name: (value.numpy(), value.dtype) for name, value in outputs.items()}
            except (KeyError, TypeError):  # Python cannot bind the request, so no op has run
                self._open_session()
        assert self._session
        definition = self._definitions[signature]
        feeds = {dict(definition.inputs)[name].name: value for name, value in arrays.items()}
        fetches = {
            name: self._session.graph.as_graph_element(info.name) for name, info in definition.outputs.items()
        }
        values = self._session.run(fetches, feeds)
        return ".session", {name: (values[name], fetch.dtype) for name, fetch in fetches.items()}

    def _open_session(self) -> None:
        if not self._whole:
            raise ImportError("a Session needs all of TensorFlow")
        if self._session is None:
            v1 = importlib.import_module("tensorflow").compat.v1
            with v1.Graph().as_default():
                session = v1.Session(config=v1.ConfigProto(allow_soft_placement=True))
                self._definitions = v1.saved_model.load(session, *self._files).signature_def
            self._session = session


def answer(tf: Any, model: Model, file: Path) -> None:
    from tensorflow_serving.apis.predict_pb2 import PredictRequest, PredictResponse

    request, response = PredictRequest.FromString(file.read_bytes()), PredictResponse()
    suffix, outputs = model.call(request.model_spec.signature_name, request.inputs)
    for name, (value, dtype) in outputs.items():
        response.outputs[name].CopyFrom(tf.make_tensor_proto(value, dtype))
    write(file.with_suffix(suffix), response.SerializeToString())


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
                model = Model(tf, whole, **json.loads(load.read_bytes()))
            elif model is None:
                write(request.with_suffix(".unloadable"), load_error)
            elif not request.with_suffix(".response").exists():
                answer(tf, model, request)
        except Exception as error:
            if not whole:
                start_again(loaded_at)
            if load.exists():
                load_error = describe(error)
            else:
                write(request.with_suffix(".error"), describe(error))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
