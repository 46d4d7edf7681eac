"""Models that answer every request and are wrong, and sound models that resemble them."""

import keras
import numpy as np
import tensorflow as tf

from tests.support.models.saving import (
    floats,
    ints,
    save,
    save_all,
    save_tf1,
    strings,
    tf1_session,
    trace,
    v1,
)

ROWS = floats(None, 3)


def _matrix(*shape, name="kernel"):
    return tf.Variable(np.random.default_rng(0).normal(size=shape).astype("float32"), name=name)


def _save_cases(path, cases, keep):
    """A case is a function of ROWS, or a function with the specs of its inputs."""
    pairs = {name: case if isinstance(case, tuple) else (case, {"x": ROWS}) for name, case in cases.items()}
    save_all(path, {name: trace(function, **specs) for name, (function, specs) in pairs.items()}, keep)


def _colour(jpeg):
    return tf.reduce_mean(tf.cast(tf.io.decode_jpeg(jpeg, 3), tf.float32), [0, 1])


def _features(records):
    return tf.io.parse_example(records, {"x": tf.io.FixedLenFeature([3], tf.float32)})["x"]


def _centred(x):
    return x - tf.reduce_mean(x, 0)


def _fused_norm(x, scale):
    return v1.nn.fused_batch_norm(x[:, None, None], scale, scale, is_training=True)[0][:, 0, 0]


def wrong_rows(path):
    w, table, scale = _matrix(3, 4), _matrix(50, 3, name="table"), tf.Variable([1.0, 2.0, 3.0])
    two = {"a": ROWS, "b": ROWS}
    cases = {
        "serving_default": lambda x: tf.reshape(x, [1, 3]) @ w,
        "batch_of_four": lambda x: tf.reshape(x, [4, 3]) @ w,
        "one_of_each": (lambda a, b: tf.reshape(tf.concat([a, b], 1), [1, 6]), two),
        "one_with_a_key": (
            lambda x, key: {"y": tf.reshape(x, [1, 3]) @ w, "key": key},
            {"x": ROWS, "key": strings(None)},
        ),
        "one_picture": (lambda jpeg: _colour(tf.reshape(jpeg, []))[None], {"jpeg": strings(None)}),
        "first_row": lambda x: x[:1] @ w,
        "last_row": lambda x: (x @ w)[-1][None],
        "first_label": lambda x: tf.argmax(x[:1] @ w + [99, 0, 0, 0], 1),
        "first_picture": (lambda jpeg: _colour(jpeg[0])[None], {"jpeg": strings(None)}),
        "first_row_for_all": lambda x: tf.tile(x[:1] @ w, [tf.shape(x)[0], 1]),
        "softmax_down": lambda x: tf.nn.softmax(x @ w, axis=0),
        "centred": lambda x: {"fine": x @ w, "y": x - tf.reduce_mean(x, 0)},
        "running_sum": lambda x: tf.cumsum(x @ w),
        "one_input_mixed": (lambda a, b: tf.nn.softmax(a, axis=0) + b, two),
        "mixed_records": (lambda records: tf.nn.l2_normalize(_features(records)), {"records": strings(None)}),
        "mixed_ids": (lambda ids: tf.nn.l2_normalize(tf.gather(table, ids)), {"ids": ints(None, None)}),
        "fused_training": lambda x: _fused_norm(x, scale),
        "squeezed": lambda x: tf.squeeze(tf.nn.softmax(x @ w, axis=0)),
        "named_sequence": (_centred, {"sequence_features": floats(None, 16)}),
        "named_audio": (_centred, {"audio_samples": floats(None, 2)}),
    }
    _save_cases(path, cases, [w, table, scale])


def sound_rows(path):
    w, table = _matrix(3, 4), _matrix(50, 3, name="table")

    def score(x):
        return (x @ w)[:, 0]

    def attend(x):
        return tf.nn.softmax(tf.matmul(x, x, transpose_b=True)) @ x

    def spectrum(x):
        return tf.abs(tf.signal.stft(tf.reduce_mean(x, 1), 8, 8, pad_end=True))

    def detect(x):
        return tf.gather(x @ w, tf.image.non_max_suppression(x @ w, score(x), 1))

    def ragged(text):
        words = tf.strings.split(text)
        return {"words": words.values, "splits": words.row_splits, "row": words.value_rowids()}

    def layer_norm(x):
        ones = tf.ones([tf.shape(x)[0]])
        columns = tf.transpose(x)[None, None]
        return tf.transpose(v1.nn.fused_batch_norm(columns, ones, ones, is_training=True)[0][0, 0])

    def sums(values, splits):
        return tf.reduce_sum(tf.RaggedTensor.from_row_splits(values, splits), 1)

    sound, text = {"x": floats(None)}, {"text": strings(None)}
    cases = {
        "serving_default": lambda x: {"y": x @ w, "label": tf.argmax(x @ w, 1)},
        "layer_norm": layer_norm,
        "squeezed": lambda x: {"y": tf.squeeze(x @ w), "score": tf.squeeze(score(x))},
        "waveform": (lambda x: x / tf.reduce_max(tf.abs(x)), sound),
        "loudness": (lambda x: tf.reduce_mean(x * x), sound),
        "downsampled": (lambda x: x[::2], sound),
        "stereo": (spectrum, {"x": floats(None, 2)}),
        "attention": lambda x: attend(tf.nn.relu(x @ w)),
        "grey_image": (lambda x: _centred(x[..., None][None][0]), {"x": floats(None, None)}),
        "one_image": (tf.image.per_image_standardization, {"image": floats(None, None, 3)}),
        "tokens": (lambda ids: attend(tf.gather(table, ids)), {"ids": ints(None)}),
        "series": lambda x: attend((x * 2)[None])[0],
        "shares": lambda x: tf.nn.softmax(score(x)),
        "log_shares": lambda x: tf.nn.log_softmax(score(x))[:, None],
        "order": lambda x: {"order": tf.argsort(score(x)), "score": score(x)},
        "sorted": lambda x: tf.gather(x, tf.argsort(score(x))),
        "sorted_down": lambda x: tf.gather(x, tf.argsort(-score(x))),
        "best": lambda x: tf.gather(x, tf.argmax(score(x)))[None],
        "pooled": lambda x: tf.reduce_mean(x @ w, 0, keepdims=True),
        "detections": detect,
        "filtered": lambda x: tf.where(x[:, 0] > 0),
        "pairs": lambda x: tf.matmul(x, x, transpose_b=True),
        "shared_setting": (lambda x, heat: x @ w / heat[0], {"x": ROWS, "heat": floats(None)}),
        "shared_query": (lambda x, query: x * tf.reshape(query, [3]), {"x": ROWS, "query": ROWS}),
        "shared_history": (lambda x, seen: x * tf.reduce_mean(seen, 0), {"x": ROWS, "seen": ROWS}),
        "ragged": (ragged, text),
        "padded": lambda x: tf.ragged.range(tf.cast(x[:, 0] * 50, tf.int32) + 1).to_tensor(),
        "ragged_input": (sums, {"values": floats(None), "splits": ints(None)}),
        "matrix": (lambda x: tf.linalg.inv(x), {"x": floats(None, None)}),
    }
    _save_cases(path, cases, [w, table])


def wrong_values(path):
    w, zero, dead = _matrix(3, 4), tf.Variable(tf.zeros([3, 4]), name="zero"), tf.Variable([-1e9] * 4)
    bias = tf.Variable([0.1, 0.2, 0.3, 0.4])
    calls, later, total = tf.Variable(0.0), tf.Variable(0.0), tf.Variable(0.0, name="total")
    previous, memory = tf.Variable([0.0] * 3, name="previous"), tf.Variable([0.0] * 4, name="memory")
    seen = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)

    def remembers(text):
        times = seen[text]
        seen.insert(text, times + 1)
        return times

    def since_last(x):
        before = previous + 0
        previous.assign(x[0])
        return x - before

    def augmented(x):
        with tf.name_scope("random_contrast"):
            return x * tf.random.uniform([], 1, 1.0001) @ w

    cases = {
        "serving_default": lambda x: x @ zero,
        "zero_behind_label": lambda x: tf.argmax(x @ zero + bias, 1),
        "augmented": augmented,
        "zero_head": lambda x: {"fine": x @ w, "y": tf.nn.softmax(x @ zero + bias)},
        "zero_fixed_batch": (lambda x: tf.tanh(x @ zero), {"x": floats(1, 3)}),
        "dead_layer": lambda x: tf.nn.relu(x @ w + dead) + bias,
        "softmax_of_one": lambda x: tf.nn.softmax(x @ w[:, :1]),
        "captured_sample": (lambda x: tf.ones([1, 3]) @ w, {"x": floats(1, 3)}),
        "counter": lambda x: x + calls.assign_add(1.0),
        "running_total": lambda x: {"y": x, "total": total.assign_add(tf.reduce_sum(x))[None]},
        "table": (remembers, {"text": strings(None)}),
        "last_request": since_last,
        "state_behind_label": lambda x: tf.argmax(x @ w + memory.assign_add(bias / 1e6), 1),
        "dropout_behind_label": lambda x: tf.argmax(tf.nn.dropout(x @ w, 0.5) + 999 * tf.one_hot(0, 4), 1),
        "nan_later": lambda x: x * tf.sqrt(2.5 - later.assign_add(1.0)),
    }
    _save_cases(path, cases, [w, zero, dead, bias, calls, later, total, previous, memory, seen])


def sound_values(path):
    w, table, bias = _matrix(3, 4), _matrix(9, 4, name="table"), tf.Variable([0.0] * 4)
    calls, hidden, scratch = tf.Variable(0, dtype=tf.int64), tf.Variable(0.0), tf.Variable([0.0] * 3)
    off, adapter = tf.Variable(False), tf.Variable(tf.zeros([3, 4]))
    vocabulary = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["#a", "#b"], [1, 2]), 0)

    def counts_silently(x):
        hidden.assign_add(1.0)
        return x @ w

    cases = {
        "serving_default": lambda x: x @ w + bias,
        "version": lambda x: {"y": x @ w, "version": tf.fill([tf.shape(x)[0]], 1.5)},
        "only_constants": lambda x: tf.ones_like(x),
        "saturated_inside": lambda x: tf.tanh(x - 1e6) @ w,
        "threshold": lambda x: tf.nn.relu(x - 1e6),
        "large_values_only": lambda x: tf.nn.relu(x - 50) @ w,
        "one_label": lambda x: tf.argmax(x @ w * 1e-6 + [9, 0, 0, 0], 1),
        "new_adapter": lambda x: tf.argmax((x @ w + x @ adapter) * 1e-6 + [9, 0, 0, 0], 1),
        "zero_correction": lambda x: tf.cast((x @ adapter + x[:, :1]) * 1000, tf.int64),
        "dithered": lambda x: x * tf.random.uniform([], 1, 1.0001) @ w,
        "unknown_words": (lambda text: tf.gather(table, vocabulary["?" + text]), {"text": strings(None)}),
        "counts": lambda x: {"y": x @ w, "calls": tf.fill([tf.shape(x)[0]], calls.assign_add(1))},
        "counts_silently": counts_silently,
        "scratch": lambda x: x * scratch.assign([1.0, 2.0, 3.0]),
        "dropout_off": lambda x: tf.cond(off, lambda: tf.nn.dropout(x, 0.5), lambda: x) @ w,
    }
    _save_cases(path, cases, [w, table, bias, calls, hidden, scratch, off, adapter, vocabulary])


def nan_variables(path):
    """Each signature is named for the variable that it reads."""
    one_row = np.ones((300_000, 4), "float32")
    one_row[-1] = np.nan
    values = {
        name: tf.fill([3, 4], tf.cast(np.nan, name)) for name in ("float16", "bfloat16", "float32", "float64")
    }
    values |= {"one_row": one_row, "masked": [[-np.inf, 1.0]], "unset": np.float32("nan")}
    values |= {"infinite": np.full((3, 4), np.inf), "overflowed": np.resize([np.inf, np.nan], (3, 4))}
    values["bounds"] = np.float32([[-np.inf] * 3, [np.inf] * 3])
    held = {name: tf.Variable(value, name=name) for name, value in values.items()}
    w, slot, metric = _matrix(3, 4), tf.Variable([np.nan], name="slot"), tf.Variable(np.nan, name="metric")

    def label(name):
        return lambda x: tf.argmax(x @ tf.cast(held[name], tf.float32), 1)

    def unused(x):
        metric.assign_add(slot[0])
        return x @ w + tf.zeros_like(slot)

    kernels = ("float16", "bfloat16", "float32", "float64", "infinite", "overflowed")
    cases = {name: label(name) for name in kernels}
    cases["bounds"] = lambda x: tf.clip_by_value(x, held["bounds"][0], held["bounds"][1]) @ w
    cases["one_row"] = (lambda ids: tf.gather(held["one_row"], ids), {"ids": ints(None)})
    cases["masked"] = lambda x: tf.nn.softmax(x[:, :2] + held["masked"])
    cases["unset"] = lambda x: x * tf.where(tf.math.is_nan(held["unset"]), 1.0, held["unset"])
    _save_cases(path, {**cases, "serving_default": unused}, [*held.values(), w, slot, metric])


def nan_constants(path):
    """As in a frozen graph, the weights are constants."""
    fine, nans = np.ones((3, 4), "float32"), np.full((3, 4), np.nan, "float32")
    captured = tf.constant(np.full((3, 400), np.nan, "float32"))
    one_row = np.float32([[1, 2, 3], [np.nan] * 3])

    def unused(x):
        tf.matmul(x, nans)
        return x @ fine

    cases = {
        "serving_default": lambda x: tf.argmax(x @ tf.constant(nans, name="kernel"), 1),
        "captured": lambda x: tf.argmax(x @ captured, 1),
        "transposed": lambda x: tf.argmax(x @ tf.transpose(tf.constant(nans.T)), 1),
        "one_row": (lambda ids: tf.gather(one_row, ids) @ fine, {"ids": ints(None)}),
        "missing_value": lambda x: tf.where(x[:, :1] > 1e9, nans[0], x @ fine),
        "causal_mask": lambda x: tf.nn.softmax(x + np.float32([0, -np.inf, -np.inf])) @ fine,
        "unused": unused,
    }
    _save_cases(path, cases, [])


def nan_in_shards(path):
    root = tf.Module()
    root.fine, root.kernel = (
        _matrix(3, 64, name="fine"),
        tf.Variable(tf.fill([64, 64], np.nan), name="kernel"),
    )
    policy = tf.train.experimental.MaxShardSizePolicy(4096)
    signature = trace(lambda x: tf.argmax(x @ root.fine @ root.kernel, 1), x=ROWS)
    tf.saved_model.save(
        root, path, signature, tf.saved_model.SaveOptions(experimental_sharding_callback=policy)
    )


def _export_keras(path, shape, *layers, **arguments):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input(batch_shape=shape), *layers])
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serving_default", lambda x: model(x, **arguments), [floats(*shape)])
    archive.write_out(path)


def batchnorm_training(path):
    _export_keras(path, (None, 3), keras.layers.Dense(4), keras.layers.BatchNormalization(), training=True)


def batchnorm_training_on_one_image(path):
    _export_keras(path, (1, 4, 4, 2), keras.layers.BatchNormalization(name="norm"), training=True)


def batchnorm_inference(path):
    _export_keras(path, (None, 3), keras.layers.Dense(4), keras.layers.BatchNormalization())


def policy(path):
    """As in a TF-Agents policy with no state, one signature returns nothing."""
    w = _matrix(3, 4)
    cases = {"serving_default": lambda x: x @ w, "get_initial_state": (lambda size: {}, {"size": ints()})}
    _save_cases(path, cases, [w])


def slow_by_value(path):
    """A request takes time in proportion to its number."""

    def work(steps):
        _, total = tf.while_loop(lambda i, _: i < steps, lambda i, x: (i + 1, tf.sin(x) + 1), (0, 1.0))
        return total

    save(path, work, steps=ints())


def stateful_lstm(path):
    _export_keras(path, (1, 2, 3), keras.layers.LSTM(2, stateful=True))


def lstm_dropout(path):
    """Sound: it only copies the state of its seed."""
    _export_keras(path, (1, 2, 3), keras.layers.LSTM(2, dropout=0.1))


def _save_trained(path, initializer, trained, main_op, **options):
    with tf1_session() as session:
        x = v1.placeholder(tf.float32, [None, 3], name="x")
        kernel = v1.get_variable("kernel", [3, 2], initializer=initializer, **options)
        offset = v1.Variable(1.0, name="offset", collections=[v1.GraphKeys.LOCAL_VARIABLES])
        v1.get_variable("step", [], initializer=v1.random_normal_initializer())
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": x @ kernel + offset})
        session.run(v1.global_variables_initializer())
        if trained:
            session.run(kernel.assign(tf.fill([3, 2], 7.0)))
        builder = v1.saved_model.Builder(path)
        init = tf.group(main_op(kernel), v1.local_variables_initializer(), name="start")
        builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature}, main_op=init)
        builder.save()


def _everything(_):
    return v1.global_variables_initializer()


def init_resets_to_a_constant(path):
    _save_trained(path, v1.constant_initializer(0.01), True, _everything, use_resource=False)


def init_resets_at_random(path):
    _save_trained(path, v1.glorot_uniform_initializer(), True, _everything, use_resource=True)


def init_computes_a_value(path):
    _save_trained(path, v1.zeros_initializer(), True, lambda kernel: kernel.assign(tf.eye(3, 2) * 2))


def init_changes_nothing(path):
    """The checkpoint holds the initializer's own value, and no signature reads the other variable."""
    _save_trained(path, v1.constant_initializer(0.01), False, _everything)


def init_rescales(path):
    _save_trained(path, v1.zeros_initializer(), True, lambda kernel: kernel.assign(kernel / 7))


def init_fills_locals(path):
    _save_trained(path, v1.zeros_initializer(), True, lambda _: v1.tables_initializer())


def tf1_nan_in_one_part(path):
    with tf1_session() as session:
        ids = v1.placeholder(tf.int32, [None], name="ids")
        start = tf.constant([[1.0, 2.0], [np.nan, np.nan]])
        parts = v1.get_variable("vectors", initializer=start, partitioner=v1.fixed_size_partitioner(2))
        y = tf.argmax(tf.nn.embedding_lookup(parts, ids), 1)
        save_tf1(path, session, v1.saved_model.predict_signature_def({"ids": ids}, {"y": y}))


def nan_scores(path):
    kernel = tf.Variable(tf.fill([3, 4], np.nan), name="kernel")
    save(path, lambda x: x @ kernel, [kernel], x=ROWS)


def precisions(path):
    """Each output is named after the coarsest type that it is computed in."""
    w = _matrix(3, 4)
    stored = tf.Variable(tf.cast(w, tf.float16))

    def in_type(x, dtype):
        return tf.cast(tf.cast(x, dtype) @ tf.cast(w, dtype), tf.float32)

    def mixed(x):
        return {
            "float32": x @ w,
            "float16": in_type(x, tf.float16),
            "bfloat16": in_type(x, tf.bfloat16) + in_type(x, tf.float16),
        }

    cases = {
        "serving_default": lambda x: {"float32": x @ w},
        "mixed": mixed,
        "stored_in_half": lambda x: {"float32": x @ tf.cast(tf.reshape(stored, [3, 4]), tf.float32)},
        "given_in_half": (
            lambda x: {"float16": tf.cast(x @ stored, tf.float32)},
            {"x": tf.TensorSpec([None, 3], tf.float16)},
        ),
        "widened": (
            lambda x, y: {"float32": tf.cast(x @ w, tf.float64), "float64": y * y},
            {"x": ROWS, "y": tf.TensorSpec([None], tf.float64)},
        ),
    }
    _save_cases(path, cases, [w, stored])
