"""Writing the canaries: tiny SavedModels whose replies show what a server can do.

They are written as plain graphs with long-standing ops, so every release loads them. All that a server
might lack sits inside functions, which it looks into only when a request calls them.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from validator.calls.canary import Route
from validator.core import protos
from validator.core.tensors import Tensor, dtype_number, to_proto
from validator.savedmodel import gpu_ops
from validator.savedmodel.gpu_work import Kernel

INPUT: Tensor = np.array([[0.25, 0.5, 0.75, 1.0]], np.float32)
NEVER_ANSWERS, UNKNOWN_METHOD = "never_answers", "unknown_method"  # signatures of the flags canary

_FLOAT, _INT32 = dtype_number("float32"), dtype_number("int32")
_CPU = "/device:CPU:0"
_MATHS = ("Sin", "Exp", "Tanh", "Square", "Neg", "Exp")  # on a GPU these need libdevice
_PRODUCER = 440  # the graph version of TensorFlow 2.3


def signature_name(route: Route, on_cpu: bool) -> str:
    """Unless held on the CPU, a canary runs wherever the server puts it: on a GPU if it has one."""
    return f"{route.name.lower()}_{'cpu' if on_cpu else 'anywhere'}"


def expected(route: Route) -> Tensor:
    if route is Route.ON_DEMAND:
        return np.array([[0.25, 9.0, 0.75, 1.0]], np.float32)
    return np.asarray(np.exp(-np.square(np.tanh(np.exp(np.sin(INPUT))))))


def kernel_signature(kernel: Kernel) -> str:
    return f"{kernel.op}_{kernel.dtype}"


def write_xla_canary(base: Path, tags: Iterable[str], kernels: Iterable[Kernel] = ()) -> None:
    """A signature for each route and device, and for each of `kernels`, whose ops the server must have."""
    model = _Model(tags)
    for on_cpu in (True, False):
        device = _CPU if on_cpu else ""
        for route in Route:
            name = signature_name(route, on_cpu)
            function = model.function(name)
            fill = _update_slice if route is Route.ON_DEMAND else _maths
            function.ret["y"] = fill(function, device)
            call = model.call(name, device)
            if route is Route.MUST_COMPILE:
                function.attr["_XlaMustCompile"].b = call.attr["_XlaMustCompile"].b = True
    for kernel in kernels:
        model.kernel(kernel)
    model.write(base)


def write_ops_canary(base: Path, tags: Iterable[str], ops: Sequence[str]) -> None:
    """Signature `op_N` fails with "not registered" if the server lacks `ops[N]`.

    It fails in another way if the server has the op, since the node's input does not exist: no op runs.
    """
    model = _Model(tags)
    for index, op in enumerate(ops):
        function = model.function(f"op_{index}")
        function.node_def.add(name="asked", op=op, input=["absent:output:0"])
        function.ret["y"] = "asked:output:0"
        model.call(f"op_{index}", _CPU)
    model.write(base)


def write_flags_canary(base: Path, tags: Iterable[str]) -> None:
    model = _Model(tags)
    model.empty_queue(NEVER_ANSWERS)
    model.identity(UNKNOWN_METHOD, method="unknown")
    model.write(base)


def _maths(function: protos.Message, device: str) -> str:
    value = "x"
    for index, op in enumerate(_MATHS):
        function.node_def.add(name=f"n{index}", op=op, input=[value], device=device).attr["T"].type = _FLOAT
        value = f"n{index}:y:0"
    return value


def _update_slice(function: protos.Message, device: str) -> str:
    for name, value in (("update", np.array([[9]], np.float32)), ("start", np.array([0, 1], np.int32))):
        constant = function.node_def.add(name=name, op="Const", device=device)
        constant.attr["value"].tensor.CopyFrom(to_proto(value))
        constant.attr["dtype"].type = constant.attr["value"].tensor.dtype
    inputs = ["x", "update:output:0", "start:output:0"]
    node = function.node_def.add(name="slice", op="XlaDynamicUpdateSlice", input=inputs, device=device)
    node.attr["T"].type, node.attr["Tindices"].type = _FLOAT, _INT32
    return "slice:output:0"


class _Model:
    """A SavedModel whose signatures each hand one float input to one function."""

    def __init__(self, tags: Iterable[str]) -> None:
        self._saved = protos.message("tensorflow.core.protobuf.saved_model_pb2", "SavedModel")()
        self._saved.saved_model_schema_version = 1
        self._meta = self._saved.meta_graphs.add()
        self._meta.meta_info_def.tags.extend(sorted(tags))
        self._graph = self._meta.graph_def
        self._graph.versions.producer = _PRODUCER
        self._graph.node.add(name="x", op="Placeholder").attr["dtype"].type = _FLOAT

    def function(self, name: str) -> protos.Message:
        function = self._graph.library.function.add()
        function.signature.name = f"canary_{name}"
        function.signature.input_arg.add(name="x", type=_FLOAT)
        function.signature.output_arg.add(name="y", type=_FLOAT)
        return function

    def call(self, name: str, device: str) -> protos.Message:
        node = self._graph.node.add(name=name, op="PartitionedCall", input=["x"], device=device)
        node.attr["f"].func.name = f"canary_{name}"
        node.attr["Tin"].list.type.append(_FLOAT)
        node.attr["Tout"].list.type.append(_FLOAT)
        self._sign(name)
        return node

    def kernel(self, kernel: Kernel) -> None:
        name, dtype = kernel_signature(kernel), dtype_number(kernel.dtype)
        cast = self._graph.node.add(name=f"{name}/input", op="Cast", input=["x"], device=_CPU)
        cast.attr["SrcT"].type, cast.attr["DstT"].type = _FLOAT, dtype
        inputs = [cast.name] * (2 if kernel.op in gpu_ops.BINARY else 1)
        self._graph.node.add(name=name, op=kernel.op, input=inputs).attr["T"].type = dtype
        self._sign(name)

    def empty_queue(self, name: str) -> None:
        """A request waits for an item, without using the processor, until its time is up."""
        queue = self._graph.node.add(name=f"{name}/queue", op="FIFOQueueV2", device=_CPU)
        take = self._graph.node.add(name=name, op="QueueDequeueV2", input=[queue.name], device=_CPU)
        for node in (queue, take):
            node.attr["component_types"].list.type.append(_FLOAT)
        self._sign(name)

    def identity(self, name: str, method: str) -> None:
        self._graph.node.add(name=name, op="Identity", input=["x"], device=_CPU).attr["T"].type = _FLOAT
        self._sign(name, method)

    def _sign(self, name: str, method: str = "tensorflow/serving/predict") -> None:
        signature = self._meta.signature_def[name]
        signature.method_name = method
        for info, tensor in ((signature.inputs["x"], "x:0"), (signature.outputs["y"], f"{name}:0")):
            info.name, info.dtype, info.tensor_shape.unknown_rank = tensor, _FLOAT, True

    def write(self, base: Path) -> None:
        (base / "1").mkdir(parents=True, exist_ok=True)
        (base / "1" / "saved_model.pb").write_bytes(self._saved.SerializeToString())
