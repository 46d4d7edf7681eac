"""Sound and broken models, one for each thing that can happen on a server."""

import keras
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from tests.support.models.saving import (
    floats,
    longs,
    rename_op,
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


def affine(path):
    """y = x * [0.5, 1, 2] + 2"""
    scale = tf.Variable([0.5, 1.0, 2.0], name="scale")
    save(path, lambda x: {"y": scale * x + 2}, [scale], x=ROWS)


def dtypes(path):
    """An echo for each dtype, under the dtype's name, and three signatures that REST treats specially."""
    names = ["bool", "string", "bfloat16", "complex64"]
    names += [f"float{bits}" for bits in (16, 32, 64)]
    names += [f"int{bits}" for bits in (8, 16, 32, 64)] + [f"uint{bits}" for bits in (8, 32, 64)]
    signatures = {name: trace(lambda x: {"y": x}, x=tf.TensorSpec([None], name)) for name in names}
    signatures["bytes"] = trace(lambda x: {"y_bytes": x}, x=strings(None))
    signatures["scalar"] = trace(lambda x: {"y": x + 1}, x=floats())
    signatures["two"] = trace(
        lambda a, b: {"sum": a + b, "total": tf.reduce_sum(a)}, a=floats(None), b=floats(None)
    )
    save_all(path, signatures)


def lookup(path):
    """red, green and blue are 0, 1 and 2, by assets/vocab.txt; any other word is -1."""
    index = tf.lookup.TextFileIndex
    with text_file("vocab.txt", "red\ngreen\nblue\n") as file:
        rows = tf.lookup.TextFileInitializer(file, tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER)
        table = tf.lookup.StaticHashTable(rows, -1)
        save(path, lambda word: {"id": table[word]}, [table], word=strings(None))


def embedding(path):
    """Ids from 0 to 4."""
    vectors = tf.Variable([[4.0 * row + column for column in range(4)] for row in range(5)], name="vectors")
    save(path, lambda ids: {"y": tf.nn.embedding_lookup(vectors, ids)}, [vectors], ids=longs(None, None))


def _two_layers():
    keras.utils.set_random_seed(1)
    x = keras.Input((3,), name="x")
    return keras.Model(x, keras.layers.Dense(2)(keras.layers.Dense(4)(x)))


def keras3_export(path):
    _two_layers().export(path)


def keras3_saved_directly(path):
    """Loads, and then cannot find its variables."""
    keras.utils.set_random_seed(1)
    layers = [keras.Input((3,), name="x"), keras.layers.Dense(4), keras.layers.Dense(2)]
    tf.saved_model.save(keras.Sequential(layers), path)


def clusterable(path):
    """No XLA of its own, but enough arithmetic for auto-clustering to take."""
    save(path, lambda x: {"y": tf.cos(tf.sigmoid(x * x - 1) * 2) + tf.exp(-tf.square(x))}, x=ROWS)


def scalar_output(path):
    save(path, lambda x: {"total": tf.reduce_sum(x)}, x=ROWS)


def _compiled():
    def squash(x):
        return 2 * tf.tanh(x) + 1

    return tf.function(squash, jit_compile=True, autograph=False)


def jit(path):
    squash = _compiled()
    save(path, lambda x: {"y": squash(x)}, x=ROWS)


def jit_on_gpu(path):
    squash = _compiled()

    def serve(x):
        with tf.device("/GPU:0"):
            return {"y": squash(x)}

    save(path, serve, x=ROWS)


def jit_string(path):
    """XLA has no strings, and saving does not check."""
    count = tf.function(lambda text: tf.strings.length(text), jit_compile=True, autograph=False)
    save(path, lambda text: {"y": count(text)}, text=strings(None))


def xla_in_untaken_branch(path):
    """Needs XLA only when the input adds up to more than a million."""
    squash = _compiled()
    save(path, lambda x: {"y": tf.cond(tf.reduce_sum(x) > 1e6, lambda: squash(x), lambda: x + 1)}, x=ROWS)


def on_demand(path):
    """A bare XLA op, outside any compiled function."""
    save(path, lambda x: {"y": xla.dynamic_update_slice(x, [[1.0]], [0, 1])}, x=ROWS)


def _from_jax(path, platform):
    import jax
    from jax.experimental import jax2tf

    wave = jax2tf.convert(
        lambda x: 2 * jax.numpy.sin(x),
        polymorphic_shapes=["rows, 3"],
        native_serialization_platforms=[platform],
        with_gradient=False,
    )
    save(path, lambda x: {"y": wave(x)}, x=ROWS)


def jax_cpu(path):
    _from_jax(path, "cpu")


def jax_cuda(path):
    _from_jax(path, "cuda")


def py_function(path):
    save(path, lambda x: {"y": tf.py_function(tf.negative, [x], tf.float32)}, x=ROWS)


def missing_op(path):
    """Uses CaseFoldUTF8, which belongs to TensorFlow Text."""
    save(path, lambda s: {"y": tf.strings.strip(s)}, s=strings(None))
    rename_op(path, "StringStrip", "CaseFoldUTF8")


def no_signature(path):
    save_all(path, None, [tf.Variable(1.0)])


def other_signature_name(path):
    save_all(path, {"predict": trace(lambda x: {"y": x + 1}, x=ROWS)})


def not_finite(path):
    """y is NaN and z is Inf, whatever the input."""
    save(path, lambda x: {"y": tf.sqrt(-1 - x * x), "z": (1 + x * x) / 0.0}, x=ROWS)


def dropout(path):
    save(path, lambda x: {"y": tf.nn.dropout(1 + tf.repeat(x, 16, axis=1), rate=0.5)}, x=ROWS)


def examples(path):
    def serve(examples):
        spec = {"age": tf.io.FixedLenFeature([1], tf.float32), "city": tf.io.FixedLenFeature([1], tf.string)}
        row = tf.io.parse_example(examples, spec)
        return {"score": tf.cast(tf.strings.length(row["city"]), tf.float32) * row["age"]}

    save(path, serve, examples=strings(None))


def image_bytes(path):
    def colour(jpeg):
        return tf.reduce_mean(tf.cast(tf.io.decode_jpeg(jpeg, 3), tf.float32), [0, 1])

    def serve(image_bytes):
        return {"mean": tf.map_fn(colour, image_bytes, fn_output_signature=tf.float32)}

    save(path, serve, image_bytes=strings(None))


def counter(path):
    """Each request adds one to a variable, which the answer includes."""
    calls = tf.Variable(0.0, name="calls")
    save(path, lambda x: {"y": x + calls.assign_add(1.0)}, [calls], x=ROWS)


def no_inputs(path):
    version = tf.Variable([1, 2, 3], name="version")
    save(path, lambda: {"y": version + 0}, [version])


def variable_length(path):
    """The mean of each row, which padding changes."""
    save(path, lambda x: {"y": tf.reduce_mean(x, axis=1, keepdims=True)}, x=floats(None, None))


def reads_file(path):
    """Reads a file that is not one of its assets, and that exists nowhere."""

    def serve(x):
        return {"y": x * tf.strings.to_number(tf.io.read_file("/srv/training/scale.txt"))}

    save(path, serve, x=ROWS)


def ragged_output(path):
    save(path, lambda text: {"words": tf.strings.split(text)}, text=strings(None))


def nchw_pool(path):
    save(path, lambda x: {"y": tf.nn.max_pool2d(x, 2, 2, "VALID", "NCHW")}, x=floats(None, 3, 4, 4))


def big_output(path):
    """4.6 MiB for each row."""
    save(path, lambda x: {"y": tf.tile(x, [1, 400_000])}, x=ROWS)


def _tf1_score():
    records = v1.placeholder(tf.string, [None], name="records")
    x = tf.io.parse_example(records, {"x": tf.io.FixedLenFeature([3], tf.float32)})["x"]
    weights = v1.Variable([[1.0], [-2.0], [0.5]], name="weights", use_resource=False)
    return records, tf.matmul(x, weights)


def tf1_classify(path):
    with tf1_session() as session:
        records, score = _tf1_score()
        scores = tf.nn.softmax(tf.concat([score, -score], axis=1))
        classes = tf.tile([["yes", "no"]], [tf.shape(records)[0], 1])
        save_tf1(path, session, v1.saved_model.classification_signature_def(records, classes, scores))


def tf1_regress(path):
    with tf1_session() as session:
        save_tf1(path, session, v1.saved_model.regression_signature_def(*_tf1_score()))


def tf1_table_without_init(path):
    with tf1_session() as session:
        code = v1.placeholder(tf.int32, [None], name="code")
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1, 2], ["one", "two"]), "?")
        save_tf1(path, session, v1.saved_model.predict_signature_def({"code": code}, {"name": table[code]}))
