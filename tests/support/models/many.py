"""Models for jobs with several models or images."""

import numpy as np
import tensorflow as tf

from tests.support.models.saving import floats, save, save_tf1, strings, tf1_session, v1


def close_labels(path):
    """One of 64 labels, whose scores are close enough for bfloat16 to change about one in a hundred."""
    weights = tf.Variable(np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32))

    def classify(x):
        scores = x @ weights @ weights
        return {"label": tf.argmax(scores, 1), "scores": scores}

    save(path, classify, [weights], x=floats(None, 64))


def _tf1_table(path, default, offset):
    with tf1_session() as session:
        word = v1.placeholder(tf.string, strings(None).shape)
        rows = tf.lookup.KeyValueTensorInitializer(["red", "green"], [default + 1, default + 2])
        table = tf.lookup.StaticHashTable(rows, default, name="words")
        shift = v1.get_variable("shift", initializer=offset)
        answer = tf.cast(table.lookup(word), tf.float32) + shift
        session.run(v1.global_variables_initializer())
        signature = v1.saved_model.predict_signature_def({"word": word}, {"y": answer})
        save_tf1(path, session, signature, main_op=v1.tables_initializer())


def tf1_words(path):
    _tf1_table(path, 0, 1.0)


def tf1_other_words(path):
    """Its table and its variable have the names of `tf1_words`'s, and other values."""
    _tf1_table(path, 100, 5000.0)
