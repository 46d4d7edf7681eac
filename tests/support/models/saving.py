"""What the recipes share."""

import contextlib
import tempfile
from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

v1 = tf.compat.v1


def floats(*shape):
    return tf.TensorSpec(shape, tf.float32)


def ints(*shape):
    return tf.TensorSpec(shape, tf.int32)


def longs(*shape):
    return tf.TensorSpec(shape, tf.int64)


def strings(*shape):
    return tf.TensorSpec(shape, tf.string)


def trace(function, **specs):
    """A concrete function whose inputs are named as the keywords are."""
    named = (
        tf.TensorSpec.from_spec(spec, name) if isinstance(spec, tf.TensorSpec) else spec
        for name, spec in specs.items()
    )
    return tf.function(function, autograph=False).get_concrete_function(*named)


def save_all(path, signatures, keep=()):
    """`keep` holds the variables, tables and layers that the signatures use."""
    root = tf.Module()
    root.kept = list(keep)
    tf.saved_model.save(root, path, signatures=signatures)


def save(path, function, keep=(), **specs):
    save_all(path, {"serving_default": trace(function, **specs)}, keep)


@contextlib.contextmanager
def text_file(name, text):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_text(text)
        yield str(Path(folder, name))


@contextlib.contextmanager
def tf1_session():
    with tf.Graph().as_default(), v1.Session() as session:
        yield session


def save_tf1(path, session, signature, as_text=False, **options):
    session.run(v1.global_variables_initializer())
    builder = v1.saved_model.Builder(path)
    builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature}, **options)
    builder.save(as_text=as_text)


def rename_op(path, old, new):
    file = Path(path, "saved_model.pb")
    model = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    for function in model.meta_graphs[0].graph_def.library.function:
        for node in function.node_def:
            if node.op == old:
                node.op = new
    file.write_bytes(model.SerializeToString())
