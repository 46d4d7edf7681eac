"""Ordinary mistakes of export scripts, each beside a sound model that resembles it."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from tests.support.models.saving import (
    floats,
    longs,
    rename_op,
    save,
    save_tf1,
    strings,
    text_file,
    tf1_session,
    v1,
)

WORDS = [f"item{number}" for number in range(500)]


def _rows(count):
    return tf.Variable(np.random.default_rng(0).normal(size=(count, 2)).astype("float32"))


def _export_ranker(path, unknown_ids, rows):
    item, age = keras.Input((1,), dtype="string", name="item"), keras.Input((1,), name="age")
    ids = keras.layers.StringLookup(vocabulary=WORDS, num_oov_indices=unknown_ids)(item)
    embedded = keras.layers.Flatten()(keras.layers.Embedding(rows, 2)(ids))
    score = keras.layers.Dense(1)(keras.layers.Concatenate()([embedded, age]))
    keras.Model({"item": item, "age": age}, {"score": score}).export(path, verbose=False)


def item_ranker(path):
    _export_ranker(path, 1, 501)


def item_ranker_one_row_short(path):
    _export_ranker(path, 1, 500)


def item_ranker_without_unknown_id(path):
    _export_ranker(path, 0, 500)


def _save_records(path, rows, label):
    """The vocabulary is a file, longer than the part that is read to invent a request."""
    with text_file("words.txt", "\n".join(f"word{number}" for number in range(20000))) as file:
        words = tf.lookup.TextFileInitializer(file, tf.string, -2, tf.int64, -1)
        table, embedding = tf.lookup.StaticVocabularyTable(words, 1), _rows(rows)
        spec = {
            "word": tf.io.FixedLenFeature([], tf.string),
            "key": tf.io.FixedLenFeature([], tf.int64),
            "label": label,
        }

        def score(records):
            parsed = tf.io.parse_example(records, spec)
            tf.cast(parsed["label"], tf.float32)
            return {"y": tf.gather(embedding, table.lookup(parsed["word"])), "key": parsed["key"]}

        save(path, score, [table, embedding], records=strings(None))


def records_with_optional_label(path):
    _save_records(path, 20001, tf.io.FixedLenFeature([], tf.int64, 0))


def records_with_required_label(path):
    _save_records(path, 20001, tf.io.FixedLenFeature([], tf.int64))


def records_without_row_for_unknown(path):
    _save_records(path, 20000, tf.io.FixedLenFeature([], tf.int64, 0))


def tf1_records(path):
    with tf1_session() as session:
        records = v1.placeholder(tf.string, [None])
        x = tf.io.parse_example(records, {"x": tf.io.FixedLenFeature([1], tf.float32)})["x"]
        save_tf1(path, session, v1.saved_model.regression_signature_def(records, tf.identity(x * 2)))


def _characters():
    """The last of them has the id 300."""
    keys, ids = [chr(33 + number) for number in range(300)], tf.range(1, 301, dtype=tf.int64)
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, ids), 0)


def _save_sparse_feature(path, rows):
    table, embedding = _characters(), _rows(rows)

    def embed(records):
        tags = tf.io.parse_example(records, {"tags": tf.io.VarLenFeature(tf.string)})["tags"]
        return tf.nn.safe_embedding_lookup_sparse(embedding, table.lookup(tags))

    save(path, embed, [table, embedding], records=strings(None))


def sparse_tags(path):
    _save_sparse_feature(path, 301)


def sparse_tags_one_row_short(path):
    _save_sparse_feature(path, 300)


def characters_one_row_short(path):
    table, embedding = _characters(), _rows(300)

    def embed(text):
        ids = tf.ragged.map_flat_values(table.lookup, tf.strings.unicode_split(text, "UTF-8"))
        return tf.reduce_sum(tf.gather(embedding, ids), 1)

    save(path, embed, [table, embedding], text=strings(None))


def _save_id_table(path, default):
    keys, ids = tf.range(10, 310, dtype=tf.int64), tf.range(300, dtype=tf.int64)
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, ids), default)
    embedding = _rows(300)
    save(path, lambda user: tf.gather(embedding, table.lookup(user)), [table, embedding], user=longs(None))


def unknown_user_is_zero(path):
    _save_id_table(path, 0)


def unknown_user_is_minus_one(path):
    _save_id_table(path, -1)


def _save_buckets(path, rows):
    embedding = _rows(rows)

    def embed(price):
        return tf.gather(embedding, tf.raw_ops.Bucketize(input=price, boundaries=[0.3, 0.6, 1e5]))

    save(path, embed, [embedding], price=floats(None))


def price_buckets(path):
    _save_buckets(path, 4)


def price_buckets_one_row_short(path):
    _save_buckets(path, 3)


def hashes_beyond_embedding(path):
    embedding = _rows(2)

    def embed(word):
        return tf.gather(embedding, tf.strings.to_hash_bucket_fast(word, 100000))

    save(path, embed, [embedding], word=strings(None))


def refuses_empty_text(path):
    def length(text):
        tf.debugging.assert_positive(tf.strings.length(text))
        return tf.strings.length(text)

    save(path, length, text=strings(None))


def keras2_optimizer_slots(path):
    """Keras 2 lists an optimizer's slots, and tf.saved_model.load cannot restore them without Keras 2."""
    weight, slot = tf.Variable([2.0, 3.0]), tf.Variable([0.0, 0.0])
    save(path, lambda x: x * weight, [weight, slot, tf.Module()], x=floats(None, 2))
    file = Path(path, "saved_model.pb")
    model = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    nodes = model.meta_graphs[0].object_graph_def.nodes
    original, copy, optimizer = (child.node_id for child in nodes[nodes[0].children[0].node_id].children)
    nodes[optimizer].slot_variables.add(
        original_variable_node_id=original, slot_name="m", slot_variable_node_id=copy
    )
    file.write_bytes(model.SerializeToString())


def folds_case_with_tf_text(path):
    save(path, lambda text: tf.strings.upper(text), text=strings(None))
    rename_op(path, "StringUpper", "CaseFoldUTF8")


def boosted_trees_bucketize(path):
    def bucketize(x):
        return tf.raw_ops.BoostedTreesBucketize(float_values=[x], bucket_boundaries=[[0.5]])[0]

    save(path, bucketize, x=floats(None))


def branches_of_different_types(path):
    """The gradient makes each branch return optional values, as in an Estimator's export."""
    with tf1_session() as session:
        x = v1.placeholder(tf.float32, [None], name="x")
        y = tf.cond(
            tf.reduce_sum(x) > -1e9,
            lambda: tf.cast(tf.abs(tf.cast(x, tf.float64)) + 1, tf.float32) * x,
            lambda: tf.sin(tf.exp(x)) * x + x,
        )
        tf.gradients(y, x)
        save_tf1(path, session, v1.saved_model.predict_signature_def({"x": x}, {"y": y}))


def _save_sigmoid(path, mean, bias):
    weights = tf.Variable([[0.5], [0.25]])

    def score(x):
        return tf.sigmoid(tf.nn.relu(mean - x if mean else x) @ weights + bias)

    save(path, score, [weights], x=floats(None, 2))


def sigmoid_always_one(path):
    _save_sigmoid(path, 0, 30.0)


def sigmoid_one_for_large_values(path):
    _save_sigmoid(path, 0, 3.0)


def sigmoid_of_values_near_a_million(path):
    _save_sigmoid(path, 1e6, 0.0)


def sequence_of_one_step(path):
    def frames(records):
        spec = {"frames": tf.io.FixedLenSequenceFeature([3], tf.float32)}
        parsed = tf.io.parse_single_sequence_example(records[0], sequence_features=spec)[1]
        return tf.ensure_shape(parsed["frames"], [1, 3])

    save(path, frames, records=strings(1))


def regress_declared_as_float(path):
    with tf1_session() as session:
        records = v1.placeholder(tf.string, name="records")
        y = tf.io.parse_example(records, {"x": tf.io.FixedLenFeature([1], tf.float32)})["x"] * 2
        signature = v1.saved_model.regression_signature_def(records, y)
        signature.inputs["inputs"].dtype = tf.float32.as_datatype_enum
        signature.inputs["inputs"].tensor_shape.unknown_rank = False
        save_tf1(path, session, signature)


def text_declared_as_float(path):
    save(path, lambda text: tf.strings.length(tf.cast(text, tf.string)), text=floats(None))


def _save_characters(path, padding):
    def mean(text):
        codes = tf.strings.unicode_decode(text, "UTF-8").to_tensor(shape=[None, padding])
        return tf.nn.softmax(tf.reduce_mean(tf.cast(codes, tf.float32), 1, keepdims=True) * [0.01, 0.02])

    save(path, mean, text=strings(None))


def padded_to_the_longest(path):
    _save_characters(path, None)


def padded_to_a_fixed_length(path):
    _save_characters(path, 64)


def centred_on_the_batch(path):
    save(path, lambda x: x - tf.reduce_mean(x, 0), x=floats(None, 3))
