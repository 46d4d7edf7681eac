"""Reading the test models, and making changed copies of them without TensorFlow."""

import contextlib
import shutil

from tests.support.models import model_path
from validator.core import protos
from validator.savedmodel.reader import read_model

SERVE = frozenset({"serve"})


def read(name):
    return read_model(model_path(name) / "1", SERVE)


def copy_of(name, folder):
    """The version folder of a copy, under `folder`, that a test may change."""
    return shutil.copytree(model_path(name) / "1", folder / "1")


def saved_model_class():
    return protos.message("tensorflow.core.protobuf.saved_model_pb2", "SavedModel")


@contextlib.contextmanager
def editing(version):
    """The graph in a version folder, written back afterwards."""
    file = version / "saved_model.pb"
    model = saved_model_class().FromString(file.read_bytes())
    yield model.meta_graphs[0]
    file.write_bytes(model.SerializeToString())


@contextlib.contextmanager
def building(version):
    """A new graph whose signature takes the float32 vector `x` and returns `y`, a node still to be added."""
    model = saved_model_class()(saved_model_schema_version=1)
    graph = model.meta_graphs.add()
    graph.meta_info_def.tags.append("serve")
    graph.graph_def.node.add(name="x", op="Placeholder")
    signature = graph.signature_def["serving_default"]
    for info, name in ((signature.inputs["x"], "x:0"), (signature.outputs["y"], "y:0")):
        info.name, info.dtype = name, 1
        info.tensor_shape.dim.add(size=-1)
    yield graph
    version.mkdir(exist_ok=True)
    (version / "saved_model.pb").write_bytes(model.SerializeToString())


def add_function(graph, name, *ops):
    """A function that passes its one argument through these ops, or functions, in turn."""
    function = graph.graph_def.library.function.add()
    function.signature.name = name
    function.signature.input_arg.add(name="x")
    function.signature.output_arg.add(name="y")
    last = "x"
    for number, op in enumerate(ops):
        function.node_def.add(name=f"n{number}", op=op, input=[last])
        last = f"n{number}:y:0"
    function.ret["y"] = last
    return function
