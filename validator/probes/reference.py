"""TensorFlow in Python as the reference for the server's answers, in a child process."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from validator.core import protos
from validator.core.deadline import Deadline
from validator.core.tensors import to_proto
from validator.core.text import shorten
from validator.facts.trial import ReferenceAnswer
from validator.inputs.request import Request
from validator.runtimes.host.child import Child, python_module, start_child
from validator.runtimes.host.scratch import scratch_folder
from validator.savedmodel.model import SavedModel
from validator.serving.environment import XLA_VARIABLES
from validator.serving.rpc import read_prediction

# On the CPU, so that it never competes with the server for a GPU's memory.
_ENV = {"CUDA_VISIBLE_DEVICES": "-1", "TF_CPP_MIN_LOG_LEVEL": "3", "NO_GCE_CHECK": "true"}
_RESERVE = 5  # seconds of the run's time that a slow reference may not use up


class Reference:
    """Answers requests in the order that they were submitted."""

    def __init__(self, child: Child, folder: Path) -> None:
        self._child, self._folder = child, folder
        self._submitted = 0
        self._gave_up: str | None = None

    def submit(self, request: Request) -> int:
        message = protos.message("tensorflow_serving.apis.predict_pb2", "PredictRequest")()
        message.model_spec.signature_name = request.signature
        for name, value in request.inputs.items():
            message.inputs[name].CopyFrom(to_proto(value))
        draft = self._folder / "draft"
        draft.write_bytes(message.SerializeToString())
        draft.replace(self._folder / f"{self._submitted}.request")
        self._submitted += 1
        return self._submitted - 1

    def collect(self, number: int, seconds: float, deadline: Deadline) -> ReferenceAnswer:
        response, error = self._folder / f"{number}.response", self._folder / f"{number}.error"
        end = time.monotonic() + min(seconds, deadline.remaining() - _RESERVE)
        while True:
            ended = self._child.exit()
            if response.exists():
                return ReferenceAnswer(outputs=read_prediction(response.read_bytes()).outputs)
            if error.exists():
                return ReferenceAnswer(refusal=shorten(error.read_text()))
            if (unloadable := self._folder / "load.error").exists():
                self._gave_up = f"it cannot load the model ({shorten(unloadable.read_text(), 200)})"
            elif ended:
                memory = ", as when memory runs out" if ended.code == 137 else ""
                self._gave_up = f"its process ended with code {ended.code}{memory}"
            elif time.monotonic() > end:
                self._gave_up = "it took too long"
            if self._gave_up:
                return ReferenceAnswer(unavailable=self._gave_up)
            deadline.sleep(0.01)


@contextmanager
def start_reference(model: SavedModel) -> Iterator[Reference]:
    with scratch_folder() as folder:
        env = {name: value for name, value in os.environ.items() if name not in XLA_VARIABLES}
        command = (
            *python_module("validator.workers.reference"),
            str(model.path),
            ",".join(model.tags),
            str(folder),
        )
        with start_child(command, {**env, **_ENV, "TMPDIR": str(folder)}) as child:
            yield Reference(child, folder)
