"""Sound models that are particular about their inputs. Each signature is one case."""

import keras
import tensorflow as tf

from tests.support.models.saving import (
    floats,
    ints,
    longs,
    save_all,
    save_tf1,
    strings,
    text_file,
    tf1_session,
    trace,
    v1,
)

Fixed, VarLen = tf.io.FixedLenFeature, tf.io.VarLenFeature


def _each(function, dtype=tf.float32):
    return lambda rows: tf.map_fn(function, rows, fn_output_signature=dtype)


def _mean(tensor):
    return tf.reduce_mean(tf.cast(tensor, tf.float32))


def _pick(ids, rows=3):
    """Fails for an id that is out of range, as -1 is."""
    return tf.gather(tf.range(float(rows)), ids)


def _checked(condition, result):
    with tf.control_dependencies([tf.Assert(tf.reduce_all(condition), ["refused"])]):
        return tf.identity(result)


def _table(keys):
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, tf.range(len(keys))), -1)


def _dense(x, width):
    return tf.matmul(x, tf.ones([width, 2]))


def decoders(path):
    io, colours = tf.io, _table(["mauve", "teal", "ochre"])

    def sound(data):
        audio, rate = tf.audio.decode_wav(data)
        return _checked(rate == 16000, tf.math.log(tf.abs(tf.signal.stft(audio[:, 0], 400, 160))))

    def row(lines):
        number, colour, code = io.decode_csv(lines, [tf.constant([], tf.float32), [""], [0]], ";")
        return number + _pick(colours[colour]) + _pick(code, 2)

    def chosen_columns(lines):
        return tf.add_n(io.decode_csv(lines, [tf.constant([], tf.float32)] * 2, select_cols=[1, 4]))

    def through_dataset(data):
        pictures = tf.data.Dataset.from_tensor_slices(data).map(lambda one: _mean(io.decode_png(one)))
        return pictures.batch(100).get_single_element()

    def by_format(data):
        return tf.cond(
            io.is_jpeg(data), lambda: _mean(io.decode_jpeg(data)), lambda: _mean(io.decode_png(data))
        )

    def numbers(text):
        return _dense(tf.strings.to_number(tf.strings.split(text, ",")).to_tensor(), 7)

    scalars = {
        "jpeg": lambda data: _checked(io.is_jpeg(data), io.decode_jpeg(data)),
        "jpeg_shape": lambda data: io.extract_jpeg_shape(data),
        "jpeg_crop": lambda data: io.decode_and_crop_jpeg(data, [200, 210, 100, 90]),
        "png_grey": lambda data: (
            tf.reshape(io.decode_png(data, 1), [-1, 28, 28, 1]) + tf.zeros([1, 1, 1, 1], "uint8")
        ),
        "png_flat": lambda data: tf.reshape(io.decode_png(data, 1), [784]),
        "png_alpha": lambda data: tf.ensure_shape(io.decode_png(data), [10, 30, 4]),
        "gif": lambda data: io.decode_gif(data),
        "bmp": lambda data: io.decode_bmp(data),
        "by_format": by_format,
        "wav": sound,
        "gzip_png": lambda data: io.decode_png(io.decode_compressed(data, "GZIP")),
        "tensor": lambda data: _dense(io.parse_tensor(data, tf.float32), 5),
    }
    vectors = {
        "any_image": _each(lambda one: _mean(io.decode_image(one, 3, expand_animations=False))),
        "base64_jpeg": lambda data: _each(lambda one: _mean(io.decode_jpeg(one)))(io.decode_base64(data)),
        "first_only": lambda data: io.decode_jpeg(data[0]),
        "dataset": through_dataset,
        "csv": row,
        "csv_columns": chosen_columns,
        "number": lambda text: _pick(tf.strings.to_number(text, tf.int32), 2),
        "split_numbers": numbers,
        "raw": lambda data: tf.reshape(io.decode_raw(data, tf.float32), [-1, 5, 7]),
        "raw_big_endian": lambda data: _pick(io.decode_raw(data, tf.int32, little_endian=False)),
        "json_example": lambda text: io.parse_example(
            io.decode_json_example(text), {"a": Fixed([2], tf.int64)}
        ),
    }
    signatures = {name: trace(function, data=strings()) for name, function in scalars.items()}
    signatures.update({name: trace(function, data=strings(None)) for name, function in vectors.items()})
    signatures["any_rank"] = trace(lambda data: io.decode_png(data), data=tf.TensorSpec(None, tf.string))
    save_all(path, signatures, [colours])


def parsers(path):
    io, cities = tf.io, _table(["Oslo", "Lima", "Pune"])
    steps = {"x": io.FixedLenSequenceFeature([2], tf.float32), "tags": VarLen(tf.string)}

    def every_kind(records):
        spec = {
            "grid": Fixed([2, 3], tf.float32),
            "city": Fixed([], tf.string),
            "ids": VarLen(tf.int64),
            "near": io.RaggedFeature(tf.string),
            "padded": io.FixedLenSequenceFeature([2], tf.float32, allow_missing=True),
            "weights": io.SparseFeature("at", "weight", tf.float32, 9),
        }
        row = io.parse_example(records, spec)
        found = [_pick(cities[row["city"]]), _pick(row["ids"].values, 2), _pick(cities[row["near"].values])]
        return sum(map(_mean, [*found, row["grid"], row["padded"], tf.sparse.to_dense(row["weights"])]))

    def picture(records):
        encoded = io.parse_example(records, {"image/encoded": Fixed([], tf.string)})["image/encoded"]
        return _each(lambda one: _mean(io.decode_jpeg(one)))(encoded)

    def twice(records):
        first, second = (io.parse_example(records, {key: Fixed([], tf.float32)})[key] for key in "ab")
        return first + second

    def dense_later(records):
        return _dense(tf.sparse.to_dense(io.parse_example(records, {"v": VarLen(tf.float32)})["v"]), 6)

    def partitioned(records):
        spec = io.RaggedFeature(tf.float32, "v", [io.RaggedFeature.RowSplits("splits")], validate=True)
        return _mean(io.parse_example(records, {"r": spec})["r"].flat_values)

    def sequence(records):
        context, lists, _ = io.parse_sequence_example(records, {"city": Fixed([], tf.string)}, steps)
        return _pick(cities[context["city"]]) + _mean(lists["x"]) + _mean(_pick(cities[lists["tags"].values]))

    def single_sequence(record):
        return _mean(io.parse_single_sequence_example(record, None, steps)[1]["x"])

    batched = (every_kind, picture, twice, dense_later, partitioned, sequence)
    signatures = {function.__name__: trace(function, records=strings(None)) for function in batched}
    signatures["single_sequence"] = trace(single_sequence, record=strings())
    signatures["single"] = trace(
        lambda r: io.parse_single_example(r, {"n": Fixed([], tf.int64)}), r=strings()
    )
    save_all(path, signatures, [cities])


def old_parsers(path):
    """The ops that TensorFlow 1 wrote, in the main graph, where outputs go by number alone."""
    with tf1_session() as session:
        records = v1.placeholder(tf.string, name="records")
        required, raw = tf.constant([], tf.int64), tf.raw_ops
        many = raw.ParseExample(
            serialized=records,
            names=[],
            sparse_keys=["tags"],
            dense_keys=["id", "png"],
            dense_defaults=[required, tf.constant([], tf.string)],
            sparse_types=[tf.int64],
            dense_shapes=[[2], []],
        )
        one = raw.ParseSingleExample(
            serialized=records[0],
            dense_defaults=[required],
            num_sparse=0,
            sparse_keys=[],
            dense_keys=["other"],
            sparse_types=[],
            dense_shapes=[[3]],
        )
        sequence = raw.ParseSingleSequenceExample(
            serialized=records[0],
            feature_list_dense_missing_assumed_empty=[],
            context_sparse_keys=[],
            context_dense_keys=[],
            feature_list_sparse_keys=[],
            feature_list_dense_keys=["steps"],
            context_dense_defaults=[],
            debug_name="",
            feature_list_dense_types=[tf.int64],
            feature_list_dense_shapes=[[2]],
        )
        ids = [many.sparse_values[0], many.dense_values[0], one.dense_values[0], sequence[-1][0]]
        outputs = {f"y{number}": _mean(_pick(tensor, 1)) for number, tensor in enumerate(ids)}
        outputs["picture"] = _each(lambda data: _mean(tf.io.decode_png(data)))(many.dense_values[1])
        save_tf1(path, session, v1.saved_model.predict_signature_def({"records": records}, outputs))


def vocabularies(path):
    with text_file("words.tsv", "7\tfig\n8\tyam\n9\tnut\n") as file:
        words = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(file, tf.string, 1, tf.int64, -1), -1)
        codes = _table(tf.constant([90210, 10115, 75001], tf.int64))
        vectors = tf.Variable(tf.ones([2, 4]))
        sentence = lambda text: _pick(words[tf.strings.split(tf.strings.lower(text)).values])  # noqa: E731
        signatures = {
            "asset": trace(lambda word: _pick(words[word]), word=strings(None, 1)),
            "sentence": trace(sentence, text=strings(None)),
            "integer_keys": trace(lambda code: _pick(codes[code]), code=longs(None)),
            "float_ids": trace(lambda x: tf.gather(vectors, tf.cast(x, tf.int32)), x=floats(None, 20)),
            "asserted": trace(lambda x: _checked(x < 2, x), x=ints(None, 20)),
            "mode": trace(lambda mode: _checked(tf.equal(mode, "fast"), mode), mode=strings()),
        }
        save_all(path, signatures, [words, codes, vectors])


def sizes(path):
    def convolve(x, size, stride=1, padding="VALID"):
        return tf.nn.conv2d(x, tf.ones([size, size, 2, 2]), stride, padding)

    def down_and_up(x):
        small = convolve(convolve(x, 3, 3, "SAME"), 3, 3, "SAME")
        return tf.repeat(tf.repeat(small, 9, 1), 9, 2) + x

    def flattened(x):
        maps = tf.nn.max_pool2d(convolve(x, 3), 2, 2, "VALID")
        return _dense(tf.reshape(maps, [tf.shape(x)[0], -1]), 13 * 13 * 2)

    def encoder(input_ids, attention_mask, token_type_ids):
        positions = _pick(tf.range(tf.shape(input_ids)[1]), 12)
        hidden = _pick(input_ids, 50) + _pick(token_type_ids, 1) + positions
        mask = tf.cast(attention_mask, tf.float32)
        return _checked(attention_mask == 1, tf.reduce_sum(hidden * mask, 1) / tf.reduce_sum(mask, 1))

    matrix, anything = floats(None, None), tf.TensorSpec(None)
    picture = floats(None, None, None, None)
    unary = {
        "matmul": (lambda x: _dense(tf.tanh(x), 13), matrix),
        "transposed": (lambda x: _dense(tf.transpose(x), 5), matrix),
        "einsum": (lambda x: tf.einsum("btd,dh->bth", x, tf.ones([11, 2])), floats(None, None, None)),
        "broadcast": (lambda x: x - tf.range(6.0), matrix),
        "reshape": (lambda x: tf.reshape(x, [-1, 5, 7]), matrix),
        "column": (lambda x: x[:, 20] + x[..., -30], matrix),
        "unstack": (lambda x: tf.add_n(tf.unstack(x, 5, axis=1)), matrix),
        "thirds": (lambda x: tf.add_n(tf.split(x, 3, axis=1)), matrix),
        "top_k": (lambda x: tf.math.top_k(x, 40).values, matrix),
        "per_row": (_each(lambda row: tf.reshape(row, [3, 3])), matrix),
        "cholesky": (lambda x: tf.linalg.cholesky(x), matrix),
        "logarithm": (lambda x: tf.math.log(x) + tf.acos(x), matrix),
        "wide_kernels": (lambda x: _mean(convolve(convolve(x, 30, 10), 30)), picture),
        "down_and_up": (down_and_up, picture),
        "flattened": (flattened, picture),
        "conv1d": (
            lambda x: _mean(tf.nn.conv1d(x, tf.ones([400, 3, 1]), 1, "VALID")),
            floats(None, None, None),
        ),
        "spectrum": (lambda waveform: _mean(tf.abs(tf.signal.stft(waveform, 512, 256))), floats(None)),
        "any_rank_matmul": (lambda x: tf.raw_ops.MatMul(a=x, b=tf.ones([9, 2])), anything),
        "any_rank_conv": (lambda x: convolve(x, 3), anything),
    }
    signatures = {name: trace(function, **{_name(name): spec}) for name, (function, spec) in unary.items()}
    signatures["product"] = trace(lambda a, b: a @ b, a=matrix, b=matrix)
    signatures["agreeing"] = trace(lambda a, b: _dense(a, 5) + _mean(a * b), a=matrix, b=matrix)
    tokens = ints(None, None)
    signatures["encoder"] = trace(encoder, input_ids=tokens, attention_mask=tokens, token_type_ids=tokens)
    save_all(path, signatures)


def _name(case):
    return "waveform" if case == "spectrum" else "x"


def composites(path):
    ragged, nested = tf.RaggedTensorSpec([None, None]), tf.RaggedTensorSpec([None, None, None], tf.int64)

    def from_parts(values, row_splits):
        return tf.RaggedTensor.from_row_splits(values, row_splits).to_tensor()

    signatures = {
        "ragged": trace(lambda x: tf.reduce_mean(x, axis=1), x=ragged),
        "nested": trace(lambda x, y: _mean(_pick(x.to_tensor())) + y, x=nested, y=floats(None)),
        "sparse": trace(lambda x: tf.sparse.to_dense(x), x=tf.SparseTensorSpec([None, None, None])),
        "sparse_matmul": trace(
            lambda x: tf.sparse.sparse_dense_matmul(x, tf.ones([17, 2])), x=tf.SparseTensorSpec([None, 17])
        ),
        "named_parts": trace(from_parts, values=floats(None), row_splits=longs(None)),
        "lookalikes": trace(
            lambda a, a_1: _checked(tf.size(a) == tf.size(a_1), a), a=longs(None), a_1=longs(None)
        ),
    }
    save_all(path, signatures)


def keras_layers(path):
    layers = keras.layers
    picture = keras.Input((None, None, 3), name="picture")
    tokens = keras.Input((None,), name="tokens")
    maps = layers.BatchNormalization()(layers.MaxPooling2D(4)(layers.Conv2D(2, 7, 4)(picture)))
    memory = layers.GRU(2)(layers.Embedding(3, 2, mask_zero=True)(tokens))
    joined = layers.Concatenate()([layers.GlobalAveragePooling2D()(maps), memory])
    keras.Model([picture, tokens], layers.Dense(1)(joined)).export(path)


def defaults(path):
    """Only the default values of `method` and `weights` are accepted."""

    @tf.function(input_signature=[floats(None, 2), strings(), floats(2)], autograph=False)
    def serve(x, method=tf.constant("greedy"), weights=tf.constant([0.25, 0.75])):  # noqa: B008
        return {"y": _checked([tf.equal(method, "greedy"), tf.reduce_sum(weights) == 1.0], x * weights)}

    save_all(path, {"serving_default": serve})
