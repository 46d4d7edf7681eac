"""Models that go wrong only with many requests, and sound ones that resemble them."""

import tensorflow as tf

from tests.support.models.saving import floats, longs, save

ROWS = floats(None, 3)


def _delay(x):
    """Zero, after some milliseconds."""
    square = tf.ones([300, 300]) * tf.reduce_mean(x)
    return tf.cast(tf.math.is_nan(tf.reduce_sum(square @ square @ square)), x.dtype)


def takes_a_while(path):
    save(path, lambda x: {"y": x + _delay(x)}, x=ROWS)


def parks_its_input(path):
    """Requests that overlap get each other's answers."""
    last = tf.Variable(tf.zeros([1, 3]), shape=[None, 3], name="last_input")

    def serve(x):
        last.assign(x)
        start = tf.cast(_delay(tf.identity(last)), tf.int32)
        return {"y": last.sparse_read(start + tf.range(tf.shape(x)[0]))}

    save(path, serve, [last], x=ROWS)


def wide_layer(path):
    """Sound. A request holds 256 MiB while it runs."""

    def serve(x):
        wide = tf.cumsum(tf.fill([32, 1 << 20], tf.reduce_sum(x)), axis=1)
        return {"y": x + tf.cast(tf.math.is_nan(tf.reduce_max(wide)), x.dtype)}

    save(path, serve, x=ROWS)


def counts_in_forties(path):
    """Sound. `period` stays the same for as many requests as the probes send, and changes under load."""
    calls = tf.Variable(0, dtype=tf.int64)
    save(path, lambda x: {"y": 2 * x, "period": calls.assign_add(1) // 40}, [calls], x=ROWS)


def _remembering(path, slot_of):
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, tf.zeros([1 << 14]))

    def serve(user):
        table.insert(slot_of(user[:1]), tf.ones([1, 1 << 14]))
        return {"y": tf.cast(user, tf.float32)}

    save(path, serve, [table], user=longs(None))


def remembers_every_user(path):
    """64 KiB for each."""
    _remembering(path, lambda user: user)


def remembers_fifty_users(path):
    _remembering(path, lambda user: user % 50)
