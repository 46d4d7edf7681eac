"""Models for a GPU: those that break on one, and sound ones that made-up values could make look broken."""

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from tests.support.models.saving import floats, ints, save, save_all, trace

ROWS = floats(None, 3)
PICTURES = floats(None, 2, 8, 8)


def _compiled(function):
    return tf.function(function, jit_compile=True, autograph=False)


def _after_a_false_alarm(x):
    """`x`, after an assertion that holds only if the sum was really computed."""
    total = tf.reduce_sum(tf.abs(x) + 1)
    as_text = tf.strings.as_string(tf.minimum(total, 1), precision=0)  # made on the CPU, from the GPU's value
    with tf.control_dependencies([tf.debugging.Assert(tf.equal(as_text, "1"), [total])]):
        return tf.identity(x)


def big_activation(path):
    """A request of one row makes a tensor of 2.1 GiB."""
    save(path, lambda x: {"y": tf.reduce_sum(tf.tile(x[:1, :1], [1000, 570_000]), axis=1)}, x=ROWS)


def jit_maths(path):
    softmax = _compiled(lambda x: tf.nn.softmax(tf.sin(x)))
    save(path, lambda x: {"y": softmax(x)}, x=ROWS)


def jit_arithmetic(path):
    """It has no function that libdevice supplies."""
    double = _compiled(lambda x: x * 2 + 1)
    save(path, lambda x: {"y": double(x)}, x=ROWS)


def depthwise_channels_first(path):
    """TensorFlow's own CPU kernel refuses this layout."""
    kernel = tf.Variable(tf.ones([3, 3, 2, 1]))

    def serve(x):
        return {"y": tf.nn.depthwise_conv2d(x, kernel, [1] * 4, "SAME", data_format="NCHW")}

    save(path, serve, [kernel], x=PICTURES)


def exp_after_assertion(path):
    """Its Exp needs libdevice, and a simulated GPU stops before it."""
    save(path, lambda x: {"y": tf.exp(_after_a_false_alarm(x))}, x=ROWS)


def constant_exp_after_assertion(path):
    """Its Exp is computed once, on the CPU."""
    save(path, lambda x: {"y": _after_a_false_alarm(x) * tf.exp(tf.constant([1.0, 2.0, 3.0]))}, x=ROWS)


def cpu_exp_after_assertion(path):
    def serve(x):
        with tf.device("/CPU:0"):
            return {"y": tf.exp(_after_a_false_alarm(x))}

    save(path, serve, x=ROWS)


def _loop_until(x):
    """Only the values end the loop."""
    start = (tf.abs(x) + 1,)
    return {"y": tf.while_loop(lambda v: tf.reduce_sum(v) < 100.0, lambda v: (v * 2,), start)[0]}


def _grow_until(x):
    """Doubles a tensor a few times. With a condition that stays true, it would fill any GPU."""
    grown = tf.while_loop(
        lambda v: tf.reduce_sum(v) < 100.0,
        lambda v: (tf.concat([v, v], 0),),
        (tf.abs(tf.reshape(x, [-1])) + 1,),
        shape_invariants=(tf.TensorShape([None]),),
    )
    return {"y": tf.reduce_sum(grown[0])[None]}


def _sized_by_a_value(x):
    """Its tensor has 3 elements. If the GPU's result reads as 0, it has over a billion."""
    one = tf.cast(tf.minimum(tf.reduce_sum(tf.abs(x)) + 1, 1), tf.int32)
    return {"y": tf.reduce_sum(tf.tile(x[0], [400_000_000 - 399_999_999 * one]))[None]}


def _select_rows(ids):
    """Where and Unique give shapes that depend on values."""
    kept = tf.boolean_mask(ids, ids >= 0)
    return {"y": tf.reduce_sum(tf.one_hot(tf.unique(kept).y, 8), 0)}


def steered_by_values(path):
    """Sound. On a simulated GPU each signature goes another way, and the warmup file fails."""
    signatures = {
        "serving_default": trace(lambda x: {"y": _after_a_false_alarm(x) * 2}, x=ROWS),
        "loop_until": trace(_loop_until, x=ROWS),
        "grow_until": trace(_grow_until, x=ROWS),
        "sized_by_a_value": trace(_sized_by_a_value, x=ROWS),
        "unique_rows": trace(_select_rows, ids=ints(None)),  # called last, as it may crash the server there
    }
    save_all(path, signatures)
    log = prediction_log_pb2.PredictionLog()
    log.predict_log.request.inputs["x"].CopyFrom(tf.make_tensor_proto(np.ones((1, 3), np.float32)))
    tf.io.gfile.makedirs(f"{path}/assets.extra")
    with tf.io.TFRecordWriter(f"{path}/assets.extra/tf_serving_warmup_requests") as writer:
        writer.write(log.SerializeToString())


def exp_in_a_branch(path):
    """A request can finish without the Exp."""
    save(path, lambda x: {"y": tf.cond(x[0, 0] < 1e6, lambda: x * 2, lambda: tf.exp(x))}, x=ROWS)


def sized_by_its_shape(path):
    """Its tensor's size follows from the request's shape alone."""
    save(path, lambda x: {"y": tf.reduce_sum(tf.fill([tf.shape(x)[0] * 2, 4], x[0, 0]), 1)}, x=ROWS)
