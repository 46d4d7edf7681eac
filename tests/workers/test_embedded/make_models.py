"""Run as a program: writes a TF1 model with every kind of signature, and warmup files, to a folder."""

import sys
from pathlib import Path

import tensorflow.compat.v1 as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog


def export(folder):
    vocabulary = folder / "colours.txt"
    vocabulary.write_text("red\ngreen\n")
    lines = tf.lookup.TextFileInitializer(str(vocabulary), tf.int64, -1, tf.string, -2)
    table = tf.lookup.StaticHashTable(lines, "")
    examples, x = tf.placeholder(tf.string, [None]), tf.placeholder(tf.float32)
    age = tf.io.parse_example(examples, {"age": tf.io.FixedLenFeature([1], tf.float32)})["age"]
    weight = tf.Variable(2.0)
    classes = table.lookup(tf.tile(tf.constant([[0, 1]], tf.int64), [tf.shape(age)[0], 1]))
    never = tf.queue.FIFOQueue(1, tf.float32).dequeue()
    saved = tf.saved_model
    signatures = {
        "serving_default": saved.predict_signature_def({"x": x}, {"y": x * weight, "same": tf.identity(x)}),
        "stuck": saved.predict_signature_def({"x": x}, {"y": never}),
        "regress": saved.regression_signature_def(examples, age * weight),
        "classify": saved.classification_signature_def(examples, classes, tf.concat([age, -age], 1)),
    }
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        builder = saved.Builder(str(folder / "model"))
        assets = tf.get_collection(tf.GraphKeys.ASSET_FILEPATHS)
        builder.add_meta_graph_and_variables(
            session, ["serve"], signatures, assets_collection=assets, main_op=tf.tables_initializer()
        )
        builder.save(as_text=True)
    vocabulary.unlink()


def write_warmup(path, alias):
    request = {"inputs": {alias: tf.make_tensor_proto([1.0])}}
    with tf.io.TFRecordWriter(str(path)) as writer:
        for _ in range(2):
            writer.write(PredictionLog(predict_log={"request": request}).SerializeToString())


if __name__ == "__main__":
    target = Path(sys.argv[1])
    tf.disable_v2_behavior()
    export(target)
    write_warmup(target / "good_warmup", "x")
    write_warmup(target / "bad_warmup", "wrong")
