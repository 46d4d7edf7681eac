"""A server that computes with NumPy, for the probes to call."""

import numpy as np

from validator.calls.trial import Trial
from validator.core import protos
from validator.core.findings import Subject
from validator.core.tensors import dtype_number
from validator.inputs.request import Origin, Request
from validator.savedmodel.reader import from_signatures
from validator.serving.reply import OK, Address, Reply


class NumpyServer:
    """Answers with `compute(**inputs)`, and claims to have taken `seconds(**inputs)`."""

    rest = None

    def __init__(self, compute, seconds=lambda **_: 0.001):
        self.grpc, self.received = self, []
        self._compute, self._seconds = compute, seconds

    def call(self, request, _seconds=None):
        return request(1)

    def predict(self, _address, _signature, inputs, _timeout):
        self.received.append(inputs)
        try:
            answer = self._compute(**inputs)
        except ValueError as error:
            return Reply("INVALID_ARGUMENT", error=str(error))
        named = answer if isinstance(answer, dict) else {"y": answer}
        outputs = {name: np.asarray(value) for name, value in named.items()}
        return Reply(OK, outputs, seconds=self._seconds(**inputs))


def trial_of(inputs, outputs):
    """For a signature with no graph, whose tensors are floats of these shapes."""
    definition = protos.message("tensorflow.core.protobuf.meta_graph_pb2", "SignatureDef")()
    for tensors, shapes in ((definition.inputs, inputs), (definition.outputs, outputs)):
        for name, shape in shapes.items():
            tensors[name].name, tensors[name].dtype = f"{name}:0", dtype_number("float32")
            tensors[name].tensor_shape.SetInParent()
            for size in shape:
                tensors[name].tensor_shape.dim.add(size=size or -1)
    model = from_signatures({"serving_default": definition})
    subject = Subject("model", 1, "serving_default")
    return Trial(subject, Address("model", 1), model, model.signatures["serving_default"])


def given(label="your request", **inputs):
    tensors = {name: np.float32(value) for name, value in inputs.items()}
    return Request("serving_default", tensors, Origin.GIVEN, label)
