"""Models for recorded answers, selections and sample requests."""

import tensorflow as tf

from tests.support.models.saving import floats, save_all, trace

ROWS = floats(None, 3)


def scores_and_noise(path):
    """`label` is the place of the largest input, `score` is twice that input, and `noise` is random."""

    def answer(x):
        label = tf.argmax(x, 1)
        return {
            "label": label,
            "name": tf.gather(tf.constant(["ant", "bee", "cat"]), label),
            "score": 2 * tf.reduce_max(x, 1),
            "noise": tf.random.uniform(tf.shape(x)),
        }

    save_all(path, {"serving_default": trace(answer, x=ROWS)})


def plain_and_compiled(path):
    """Only the signature `xla` needs XLA."""
    compiled = tf.function(lambda x: tf.tanh(x), jit_compile=True, autograph=False)
    plain = trace(lambda x: {"y": x + 1}, x=ROWS)
    save_all(path, {"serving_default": plain, "xla": trace(lambda x: {"y": compiled(x)}, x=ROWS)})


def refuses_invented(path):
    """Both signatures want inputs that add up to 12345."""

    def picky(x):
        with tf.control_dependencies([tf.debugging.assert_equal(tf.reduce_sum(x), 12345.0)]):
            return {"y": tf.identity(x)}

    save_all(path, {"serving_default": trace(picky, x=ROWS), "other": trace(picky, x=floats(None))})
