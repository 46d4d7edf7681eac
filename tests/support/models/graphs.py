"""Models whose graphs could mislead a reader about what they need."""

import sys
import tempfile

import keras
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from tests.support.models.saving import (
    floats,
    save,
    save_all,
    save_tf1,
    strings,
    text_file,
    tf1_session,
    trace,
    v1,
)

ROWS = floats(None, 3)


def _function(python, **options):
    return tf.function(python, autograph=False, **options)


def _compiled(python):
    return _function(python, jit_compile=True)


def _loop(step, *state):
    return tf.while_loop(lambda i, *_: i < 2, lambda i, *rest: (i + 1, *step(*rest)), (0, *state))[1:]


def dead_code(path):
    """XLA and Python are in the file, but nothing that is served reaches them."""
    pair = _function(lambda x: (x + 1, _compiled(tf.sin)(x)))
    second_ignored = _function(lambda x, _unused: x * 2)
    root = tf.Module()
    root.train = _function(lambda x: tf.py_function(tf.negative, [_compiled(tf.cos)(x)], tf.float32))
    root.train.get_concrete_function(ROWS)
    signatures = {
        "unused_result": trace(lambda x: pair(x)[0], x=ROWS),
        "unused_argument": trace(lambda x: second_ignored(x, _compiled(tf.tan)(x)), x=ROWS),
        "used_result": trace(lambda x: pair(x)[1], x=ROWS),
    }
    tf.saved_model.save(root, path, signatures)


def hidden_code(path):
    """Each signature reaches something in a way that is easy to miss."""
    sine = _compiled(tf.sin)

    def side_effect(x):
        tf.py_function(print, [x], [])
        return x

    def asserting(x):
        tf.debugging.assert_all_finite(x, "a string, which XLA drops with the assertion")
        tf.debugging.assert_greater(x, -1e9, "so is this one")
        return x * tf.strings.to_number("2")

    cases = {
        "loop": lambda x: _loop(lambda y: [sine(y)], x)[0],
        "case": lambda x: tf.switch_case(tf.size(x), [lambda: x, lambda: sine(x), lambda: -x]),
        "dataset": lambda x: tf.data.Dataset.from_tensors(x).map(sine).get_single_element(),
        "side_effect": side_effect,
        "xla_op_inside": _compiled(lambda x: xla.dynamic_update_slice(x, [[1.0]], [0, 0])),
        "compiled_assertion": lambda x: _compiled(asserting)(x),
    }
    save_all(path, {name: trace(function, x=ROWS) for name, function in cases.items()})


def stateful(path):
    total, seeds = tf.Variable(0.0, name="total"), keras.random.SeedGenerator(1)
    generator = tf.random.Generator.from_seed(1)
    seen = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
    mixed = _function(lambda x: (x + 1, x + tf.random.normal([3])))

    def remember(x):
        seen.insert(tf.size(x, tf.int64), 1)
        return x

    cases = {
        "partly_random": lambda x: dict(zip(("steady", "noisy"), mixed(x), strict=True)),
        "random_in_loop": lambda x: {"y": _loop(lambda y: [y + tf.random.uniform([])], x)[0], "x": x},
        "fixed_seed": lambda x: x + tf.random.stateless_normal([3], [1, 2]),
        "keras_seed": lambda x: {"y": keras.random.dropout(x, 0.5, seed=seeds), "x": x},
        "generator": lambda x: {"y": x + generator.normal([3])},
        "clock": lambda x: {"y": tf.timestamp()},
        "scratch": lambda x: tf.map_fn(tf.sin, x),
        "reads_table": lambda x: seen[tf.size(x, tf.int64)],
        "writes_in_loop": lambda x: _loop(lambda y: [y + total.assign_add(1.0)], x)[0],
        "writes_table": remember,
    }
    signatures = {name: trace(function, x=ROWS) for name, function in cases.items()}
    save_all(path, signatures, [total, seeds.state.value, generator, seen])


def files(path):
    with text_file("note.txt", "2") as file:
        note = tf.saved_model.Asset(file)
        read = _function(lambda name: tf.io.read_file(name))

        def write(name):
            tf.io.write_file(note, name)
            return name

        def log(name, stream):
            tf.print(name, output_stream=stream)
            return name

        cases = {
            "own_asset": lambda _: read(note),
            "own_asset_in_loop": lambda name: _loop(lambda _: [read(note)], name)[0],
            "prints": lambda name: log(name, sys.stderr),
            "constant": lambda _: read(tf.constant("/srv/labels.txt")),
            "from_request": lambda name: read(name),
            "beside_asset": lambda name: read(note.asset_path + name),
            "swapped_in_loop": lambda name: _loop(lambda a, b: [read(a), b], note.asset_path, name)[0],
            "writes_asset": write,
            "prints_to_file": lambda name: log(name, "file:///srv/log.txt"),
        }
        save_all(path, {name: trace(function, name=strings()) for name, function in cases.items()}, [note])


def unused_asset(path):
    with text_file("licence.txt", "free") as file:
        save(path, lambda x: x + 1, [tf.saved_model.Asset(file)], x=ROWS)


def tf1_vocabulary(path):
    """An asset, a partitioned variable, and a variable that only the main op sets."""
    with text_file("vocab.txt", "red\ngreen\n") as file, tf1_session() as session:
        word = v1.placeholder(tf.string, [None], name="word")
        table = tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer(file, tf.string, -2, tf.int64, -1), -1
        )
        partitioner = v1.fixed_size_partitioner(2)
        vectors = v1.get_variable("vectors", [2, 4], partitioner=partitioner, use_resource=False)
        offset = v1.Variable(1.0, name="offset", collections=[v1.GraphKeys.LOCAL_VARIABLES])
        y = tf.gather(tf.convert_to_tensor(vectors), table[word]) + offset
        save_tf1(
            path,
            session,
            v1.saved_model.predict_signature_def({"word": word}, {"y": y}),
            main_op=tf.group(v1.tables_initializer(), v1.local_variables_initializer()),
            assets_collection=v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
        )


def resaved(path):
    """A loaded model inside a new one, as with TensorFlow Hub."""
    with tempfile.TemporaryDirectory() as folder, text_file("vocab.txt", "red\ngreen\n") as file:
        table = tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer(file, tf.string, -2, tf.int64, -1), -1
        )
        vectors = tf.Variable([1.0, 2.0])
        save(folder, lambda word: tf.gather(vectors, table[word]), [table, vectors], word=strings(None))
        old = tf.saved_model.load(folder)
        save(path, lambda word: old.signatures["serving_default"](word), [old], word=strings(None))


def tf1_fed_midway(path):
    """The signature feeds a tensor that training drew at random; and there is a TF1 loop."""
    with tf1_session() as session:
        v1.disable_control_flow_v2()
        try:
            batch = tf.random.normal([v1.placeholder(tf.int32, []), 3])
            weight = v1.Variable(2.0, name="weight", use_resource=True)
            (y,) = _loop(lambda x: [tf.sin(x) * weight], batch)
        finally:
            v1.enable_control_flow_v2()
        save_tf1(path, session, v1.saved_model.predict_signature_def({"x": batch}, {"y": y}))


def tf1_local_variable(path):
    """Nothing gives the variable a value: it is not saved, and there is no main op."""
    with tf1_session() as session:
        x = v1.placeholder(tf.float32, [None, 3], name="x")
        offset = v1.Variable(
            1.0, name="offset", use_resource=False, collections=[v1.GraphKeys.LOCAL_VARIABLES]
        )
        save_tf1(path, session, v1.saved_model.predict_signature_def({"x": x}, {"y": x + offset}))


def tf1_stray_python(path):
    """No signature reaches the Python op, but it is in the main graph, so a real server cannot load it."""
    with tf1_session() as session:
        x = v1.placeholder(tf.float32, [None, 3], name="x")
        v1.py_func(abs, [x], tf.float32)
        save_tf1(path, session, v1.saved_model.predict_signature_def({"x": x}, {"y": x + 1}))
