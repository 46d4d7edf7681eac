"""TensorFlow in Python as the reference for the server's answers, in a child process."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from validator.core import protos
from validator.core.deadline import Deadline
from validator.core.tensors import to_proto
from validator.core.text import shorten
from validator.features.reference.facts import ReferenceAnswer
from validator.inputs.request import Request
from validator.runtimes.host.child import Child, python_module, start_child
from validator.runtimes.host.scratch import scratch_folder
from validator.savedmodel.model import SavedModel
from validator.savedmodel.packages import modules_for
from validator.serving.environment import XLA_VARIABLES
from validator.serving.rpc import read_prediction

_ENV = {
    "CUDA_VISIBLE_DEVICES": "-1",  # so that it never competes with the server for a GPU's memory
    "OPENBLAS_NUM_THREADS": "1",  # NumPy only converts here, and its idle threads spin on every core
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "NO_GCE_CHECK": "true",
}
_RESERVE = 5  # seconds of the run's time that a slow reference may not use up


class Reference:
    """Holds one model at a time, and answers requests in the order that they were submitted."""

    def __init__(self, child: Child, folder: Path) -> None:
        self._child, self._folder = child, folder
        self._sent = 0
        self._unanswered: set[int] = set()
        self._gave_up: str | None = None
        self.models_loaded = 0

    @property
    def has_ended(self) -> bool:
        return self._child.exit() is not None

    @property
    def is_free(self) -> bool:
        """Whether it can take another model."""
        return not (self._unanswered or self.has_ended)

    def load(self, model: SavedModel) -> None:
        self.models_loaded += 1
        what = {"export_dir": str(model.path), "tags": sorted(model.tags), "modules": modules_for(model)}
        self._send("load", json.dumps(what).encode())

    def submit(self, request: Request) -> int:
        message = protos.message("tensorflow_serving.apis.predict_pb2", "PredictRequest")()
        message.model_spec.signature_name = request.signature
        for name, value in request.inputs.items():
            message.inputs[name].CopyFrom(to_proto(value))
        number = self._send("request", message.SerializeToString())
        self._unanswered.add(number)
        return number

    def collect(self, number: int, seconds: float, deadline: Deadline) -> ReferenceAnswer:
        end = time.monotonic() + min(seconds, deadline.remaining() - _RESERVE)
        while True:
            ended = self._child.exit()
            if answer := self._answer(number):
                self._unanswered.discard(number)
                return answer
            if ended:
                memory = ", which often means that memory ran out" if ended.code == 137 else ""
                self._gave_up = f"its process ended with code {ended.code}{memory}"
            elif time.monotonic() > end:
                self._gave_up = "it took too long"
            if self._gave_up:
                return ReferenceAnswer(unavailable=self._gave_up)
            deadline.sleep(0.01)

    def _send(self, kind: str, content: bytes) -> int:
        draft = self._folder / "draft"
        draft.write_bytes(content)
        draft.replace(self._folder / f"{self._sent}.{kind}")
        self._sent += 1
        return self._sent - 1

    def _answer(self, number: int) -> ReferenceAnswer | None:
        for kind in ("response", "session"):
            if (response := self._folder / f"{number}.{kind}").exists():
                return ReferenceAnswer(read_prediction(response.read_bytes()).outputs, kind == "session")
        if (error := self._folder / f"{number}.error").exists():
            return ReferenceAnswer(refusal=shorten(error.read_text()))
        if (error := self._folder / f"{number}.unloadable").exists():
            return ReferenceAnswer(
                unavailable=f"it cannot load the model ({shorten(error.read_text(), 200)})"
            )
        return None


@contextmanager
def start_reference() -> Iterator[Reference]:
    with scratch_folder() as folder:
        env = {name: value for name, value in os.environ.items() if name not in XLA_VARIABLES}
        command = (*python_module("validator.workers.reference"), str(folder))
        with start_child(command, {**env, **_ENV, "TMPDIR": str(folder)}) as child:
            yield Reference(child, folder)
