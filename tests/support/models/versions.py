"""Models that succeed one another."""

import numpy as np
import tensorflow as tf

from tests.support.models.saving import floats, save, save_all, strings, trace


def _scorer(path, weights, finish):
    kernel = tf.Variable(np.array(weights, np.float32)[:, None])
    score = trace(lambda x: {"score": finish(x @ kernel)}, x=floats(None, 3))
    save_all(path, {"serving_default": score, "serve": score}, [kernel])


def scorer(path):
    _scorer(path, [1, -2, 0.5], tf.sigmoid)


def scorer_retrained(path):
    _scorer(path, [1.1, -1.9, 0.6], tf.sigmoid)


def _reader(path, **defaults):
    features = {name: tf.io.FixedLenFeature([], tf.float32, default) for name, default in defaults.items()}
    save(
        path,
        lambda records: {"y": sum(tf.io.parse_example(records, features).values())},
        records=strings(None),
    )


def reads_age(path):
    _reader(path, age=None)


def reads_optional_tenure(path):
    _reader(path, age=None, tenure=0.0)


def reads_required_tenure(path):
    _reader(path, age=None, tenure=None)


def large_table(path):
    """A few bytes on disk. Its 400 MiB are made when it is loaded."""

    class Filled(tf.saved_model.experimental.TrackableResource):
        def _create_resource(self):
            return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[100 << 20], shared_name="filled")

        def _initialize(self):
            values = tf.fill([100 << 20], tf.random.uniform([], 0.0, 1e-30))
            tf.raw_ops.AssignVariableOp(resource=self.resource_handle, value=values)

    table = Filled()

    def serve(x):
        first = tf.raw_ops.ResourceGather(resource=table.resource_handle, indices=[0], dtype=tf.float32)
        return {"y": x + first}

    save(path, serve, [table], x=floats(None, 3))
