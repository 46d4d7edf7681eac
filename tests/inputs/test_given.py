import gzip
import io
import json
import pickle
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.models.editing import SERVE, copy_of, read
from validator.core import protos
from validator.core.errors import UsageError
from validator.core.tensors import dtype_of, numpy_dtype
from validator.inputs.given import files as loader
from validator.inputs.given.files import read_request_file, warmup_file, warmup_requests
from validator.inputs.invent import invent
from validator.inputs.request import Origin
from validator.savedmodel import warmup
from validator.savedmodel.model import Method, Needs, Signature, TensorSpec
from validator.savedmodel.reader import read_model
from validator.serving import rest


def signature(name="serving_default", **inputs):
    specs = {key: TensorSpec("", dtype, shape) for key, (dtype, shape) in inputs.items()}
    return {name: Signature(name, Method.PREDICT, specs, {}, Needs())}


ROWS = signature(x=("float32", (None, 2)))
PAIR = signature(id=("uint8", (None,)), text=("string", (None,)))
RECORDS = signature(examples=("string", (None,)))


@pytest.fixture
def load(tmp_path):
    def load(content, signatures=ROWS):
        (tmp_path / "in").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_request_file(tmp_path / "in").requests_for(signatures)

    return load


def values(requests):
    return [{name: tensor.tolist() for name, tensor in request.inputs.items()} for request in requests]


def npz(*unnamed, **arrays):
    buffer = io.BytesIO()
    np.savez_compressed(buffer, *unnamed, **arrays)
    return buffer.getvalue()


def example(**features):
    message = protos.message("tensorflow.core.example.example_pb2", "Example")()
    for name, value in features.items():
        kind = {int: "int64_list", float: "float_list", bytes: "bytes_list"}[type(value)]
        getattr(message.features.feature[name], kind).value.append(value)
    return message


@pytest.mark.parametrize(
    ("content", "row_format"),
    [
        ('{"instances": [[1, 2.5]]}', True),
        ('{"instances": [{"x": [1, 2.5]}]}', True),
        ('{"inputs": [[1, 2.5]], "signature_name": ""}', False),
        ('{\n "inputs": {\n  "x": [[1, 2.5]]\n }\n}', False),
        ('[{"inputs": [[1, 2.5]]}]', False),
        ("[1, 2.5]", False),
        ('{"x": [[1, 2.5]]}', False),
        (npz(x=np.array([[1, 2.5]])), False),
        (npz(np.array([[1, 2.5]], ">f4")), False),
        (gzip.compress(b'{"inputs": [[1, 2.5]]}'), False),
    ],
    ids=range(10),
)
def test_each_way_to_write_one_request(load, content, row_format):
    (request,) = load(content)
    assert values([request]) == [{"x": [[1, 2.5]]}]
    assert (dtype_of(request.inputs["x"]), request.origin, request.row_format) == (
        "float32",
        Origin.GIVEN,
        row_format,
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_lines_as_people_save_them(load, encoding, newline):
    lines = ['{"instances": [{"id": 1, "text": "é"}]}', "", ' {"id": 2, "text": {"b64": "/w=="}} ', ""]
    requests = load(newline.join(lines).encode(encoding), PAIR)
    assert values(requests) == [{"id": [1], "text": ["é".encode()]}, {"id": [2], "text": [b"\xff"]}]
    assert [request.label for request in requests] == ["line 1 of in", "line 3 of in"]


@pytest.mark.parametrize(
    ("content", "signatures", "said"),
    [
        ("", ROWS, "holds no requests"),
        ('{"inputs": [[1, 2]]}\n{"inputs": [[1, 2, 3]]}', ROWS, r"line 2, input x: its shape is \[1, 3\]"),
        ('{"inputs": [[1, 2], [3]]}', ROWS, "input x: its lists differ in length"),
        ('{"inputs": [[1, "2"]]}', ROWS, 'does not take "2" as float32'),
        ('{"inputs": [[1, true]]}', ROWS, "does not take true as float32"),
        ('{"inputs": [[1, 1e39]]}', ROWS, "does not fit in float32"),
        ('{"inputs": {"y": [[1, 2]]}}', ROWS, "has no input y"),
        ('{"inputs": [[1, 2]], "instances": [[1, 2]]}', ROWS, "only one of them"),
        ('{"inputs": [[1, 2]], "inputs": [[3, 4]]}', ROWS, "appears twice"),
        ('{"inputs": [[1, 2]], "signature": "a"}', ROWS, '"signature" is not a valid key'),
        ('{"inputs": [[1, 2]], "signature_name": "other"}', ROWS, "signature other is not among"),
        ('{"instance": [[1, 2]]}', ROWS, "no instances, inputs or examples"),
        ('{"instances": []}', ROWS, "a list that is not empty"),
        ('{"examples": [{"a": 1}]}', ROWS, "examples need one string input"),
        ('\n{"inputs":\n [[1, 2],]}', ROWS, "not JSON .* at line 3"),
        ("[" * 100_000, ROWS, "nested too deeply"),
        ('{"instances": [{"id": 1, "text": ""}, {"id": 1}]}', PAIR, "instance 2: it lacks text"),
        ('{"id": 256, "text": ""}', PAIR, "input id: 256 does not fit in uint8"),
        ('{"id": 1.0, "text": ""}', PAIR, "does not take 1.0 as uint8"),
        ('{"id": 1, "text": {"b64": "-_-_"}}', PAIR, "input text: .* is not base64"),
        (npz(id=np.array([1.5]), text=np.array(["a"])), PAIR, "input id: 1.5 does not fit"),
        (
            npz(id=np.array([1]), text=np.array(["a"], object)),
            PAIR,
            "array text: it contains pickled objects",
        ),
        (npz(x=np.ones((1, 2)))[:-9], ROWS, "damaged"),
        (pickle.dumps([1]), ROWS, "pickle"),
        (warmup.write_records([b"a", b"b"])[:-2], RECORDS, "cut short"),
    ],
    ids=range(25),
)
def test_a_mismatch_names_the_file_the_place_and_the_cause(load, tmp_path, content, signatures, said):
    with pytest.raises(UsageError, match=said) as caught:
        load(content, signatures)
    assert caught.value.message.startswith(str(tmp_path / "in"))


def test_a_missing_file(tmp_path):
    with pytest.raises(UsageError, match="No such file"):
        read_request_file(tmp_path / "gone")


def test_a_file_that_is_read_once_fits_several_models(tmp_path):
    (tmp_path / "in").write_text('{"instances": [[1, 2]]}')
    file = read_request_file(tmp_path / "in")
    file.path.unlink()
    assert values(file.requests_for(ROWS)) == [{"x": [[1, 2]]}]
    assert values(file.requests_for(signature(ids=("int32", None)))) == [{"ids": [[1, 2]]}]


def test_choosing_the_signature(load):
    several = {**signature("a", x=("float32", (None, 2))), **signature("b", x=("float32", (None, None)))}
    assert load('{"inputs": [[1, 2, 3]]}', several)[0].signature == "b"
    assert load('{"inputs": [[1, 2]], "signature_name": "a"}', several)[0].signature == "a"
    assert load('{"inputs": [[1, 2]]}', {**several, **ROWS})[0].signature == "serving_default"
    with pytest.raises(UsageError, match="fits several signatures: a and b"):
        load('{"inputs": [[1, 2]]}', several)
    with pytest.raises(UsageError, match="fits no signature"):
        load('{"inputs": [1]}', several)


def test_a_shape_that_the_graph_does_not_bear_out_is_left_to_the_server(load):
    assert values(load('{"instances": [1, 2]}', read("tf1_fed_midway").signatures)) == [{"x": [1, 2]}]


def test_examples_are_merged_with_their_context(load):
    (request,) = load('{"context": {"q": "hi"}, "examples": [{"n": 1}, {"n": [0.5]}]}', RECORDS)
    parsed = [type(example()).FromString(record) for record in request.inputs["examples"]]
    assert parsed == [example(q=b"hi", n=1), example(q=b"hi", n=0.5)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
def test_a_file_of_examples(load, pack):
    records = [example(n=n).SerializeToString() for n in range(3)]
    content = pack(warmup.write_records(records))
    assert values(load(content, RECORDS)) == [{"examples": [record]} for record in records]
    in_pairs = values(load(content, signature(examples=("string", (2,)))))
    assert in_pairs == [{"examples": records[:2]}, {"examples": [records[2]] * 2}]


@pytest.mark.parametrize(
    "content", [gzip.compress(bytes(5000)), npz(x=np.zeros((5000, 2)))], ids=["gz", "npz"]
)
def test_the_limit_is_on_the_unpacked_size(load, monkeypatch, content):
    monkeypatch.setattr(loader, "MAX_BINARY_BYTES", 1000)
    with pytest.raises(UsageError, match="more than the limit"):
        load(content)


@pytest.mark.parametrize("dtype", sorted(rest.DTYPES | {"float16", "bfloat16", "uint16"}))
def test_our_own_bodies_read_back(load, dtype):
    if "int" in dtype:
        extremes = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    else:
        extremes = {"bool": [True, False], "string": [b"\xff\0", "é".encode()]}.get(dtype, [0.1, -np.inf])
    tensor = np.array(extremes, numpy_dtype(dtype))
    for sent in (tensor, tensor[:1].reshape(()), tensor.reshape(1, 2, 1), tensor[:0]):
        body = json.dumps(rest.request_body("s", {"x": sent}))
        got = load(body, signature("s", x=(dtype, None)))[0].inputs["x"]
        assert (got.dtype, got.shape, got.tolist()) == (sent.dtype, sent.shape, sent.tolist())


@pytest.mark.parametrize("name", ["dtypes", "tf1_classify", "no_inputs"])
def test_a_warmup_file_reads_back_both_ways(tmp_path, load, name):
    model = read(name)
    requests = [next(invent(model, each)) for each in model.signatures.values()]
    path = copy_of(name, tmp_path) / warmup.WARMUP_FILE
    path.parent.mkdir()
    path.write_bytes(warmup_file(requests, model.signatures, "model"))
    warmed = read_model(tmp_path / "1", SERVE)
    assert (warmed.has_warmup, warmed.faults) == (True, ())
    assert {request.origin for request in warmup_requests(warmed)} == {Origin.WARMUP}
    assert (
        values(warmup_requests(warmed))
        == values(load(path.read_bytes(), model.signatures))
        == values(requests)
    )


def test_a_classify_log_becomes_serialized_examples(load):
    log = warmup.prediction_log()
    log.classify_log.request.input.example_list.examples.append(example(n=1))
    content = warmup.write_records([log.SerializeToString()])
    assert values(load(content, RECORDS)) == [{"examples": [example(n=1).SerializeToString()]}]


KEYS = st.sampled_from(["instances", "inputs", "examples", "context", "signature_name", "id", "text", "b64"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(JSON, st.sampled_from([ROWS, PAIR, RECORDS]))
def test_any_json_is_a_request_or_a_usage_error(tmp_path_factory, value, signatures):
    path = tmp_path_factory.getbasetemp() / "any.json"
    path.write_text(json.dumps(value))
    try:
        requests = read_request_file(path).requests_for(signatures)
    except UsageError as error:
        assert str(path) in error.message
    else:
        assert requests[0].inputs.keys() == signatures["serving_default"].inputs.keys()
