"""Models whose errors point at the wrong cause, each beside a sound model that resembles it."""

from pathlib import Path

import tensorflow as tf

from tests.support.models.saving import (
    floats,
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


def _save_tf1_outputs(path, outputs_of, **options):
    with tf1_session() as session:
        x = v1.placeholder(tf.float32, [None, 3], name="x")
        signature = v1.saved_model.predict_signature_def({"x": x}, outputs_of(x))
        save_tf1(path, session, signature, **options)


def iterator_without_init(path):
    def outputs_of(x):
        rows = v1.data.make_initializable_iterator(tf.data.Dataset.from_tensors(x))
        return {"y": rows.get_next() + 1}

    _save_tf1_outputs(path, outputs_of)


def iterator_made_per_request(path):
    save(path, lambda x: {"y": next(iter(tf.data.Dataset.from_tensors(x))) + 1}, x=ROWS)


def input_as_output(path):
    _save_tf1_outputs(path, lambda x: {"y": x + 1, "key": x})


def input_copied_to_output(path):
    _save_tf1_outputs(path, lambda x: {"y": x + 1, "key": tf.identity(x)})


def saved_as_text(path):
    _save_tf1_outputs(path, lambda x: {"y": x + 1}, as_text=True)


def saved_as_text_with_newer_field(path):
    saved_as_text(path)
    file = Path(path, "saved_model.pbtxt")
    file.write_text(file.read_text().replace("graph_def {", "graph_def {\nadded_later: true", 1))


def custom_sentencepiece_op(path):
    """The op of SentencePiece's own library, which TensorFlow Text has never had."""
    save(path, lambda text: {"y": tf.strings.upper(text)}, text=strings(None))
    rename_op(path, "StringUpper", "SentencepieceEncodeDense")


def _save_vocabulary(path, deployed):
    with text_file("colours.txt", "red\ngreen\n") as file:
        words = tf.lookup.TextFileInitializer(file, tf.string, -2, tf.int64, -1)
        table = tf.lookup.StaticHashTable(words, -1)
        save(path, lambda text: {"id": table.lookup(text)}, [table], text=strings(None))
    Path(path, "assets", "colours.txt").write_text(deployed)


def vocabulary_empty(path):
    _save_vocabulary(path, "")


def vocabulary_with_repeated_word(path):
    _save_vocabulary(path, "red\ngreen\nred\n")


def vocabulary_of_one_word(path):
    _save_vocabulary(path, "red")


def reads_empty_asset(path):
    with text_file("prefix.txt", "") as file:
        prefix = tf.saved_model.Asset(file)
        save(path, lambda text: {"y": tf.io.read_file(prefix) + text}, [prefix], text=strings(None))


def example_for_predict(path):
    """It parses tf.Example records, and has no signature for the Classify API."""
    features = {"age": tf.io.FixedLenFeature([], tf.float32)}
    save(path, lambda records: {"y": tf.io.parse_example(records, features)["age"]}, records=strings(None))


def plain_text(path):
    save(path, lambda text: {"y": tf.strings.length(text)}, text=strings(None))


def joins_one_fixed_row(path):
    """It declares any number of rows, and works with one."""
    save(path, lambda x: {"y": tf.concat([x, tf.ones([1, 2])], axis=1)}, x=ROWS)


def _writing(write):
    def function(x):
        with tf.control_dependencies([write(x)]):
            return {"y": x + 1}

    return function


def writes_fixed_file(path):
    save(path, _writing(lambda x: tf.io.write_file("/tmp/last-request", tf.io.serialize_tensor(x))), x=ROWS)


def prints_to_fixed_file(path):
    save(path, _writing(lambda x: tf.print(x, output_stream="file:///tmp/requests.log")), x=ROWS)


def prints_to_the_log(path):
    save(path, _writing(tf.print), x=ROWS)


def saves_to_missing_folder(path):
    def write(x):
        prefix = "/proc/no-such-folder/state"
        return tf.raw_ops.SaveV2(prefix=prefix, tensor_names=["x"], shape_and_slices=[""], tensors=[x])

    save(path, _writing(write), x=ROWS)


def channels_first_ops(path):
    images, kernel = floats(None, 4, 2, 2), tf.ones([1, 1, 4, 1])
    signatures = {
        "depthwise": lambda x: tf.nn.depthwise_conv2d(x, kernel, [1] * 4, "SAME", data_format="NCHW"),
        "depth_to_space": lambda x: tf.nn.depth_to_space(x, 2, data_format="NCHW"),
    }
    save_all(path, {name: trace(function, x=images) for name, function in signatures.items()})
