"""Reading recorded answers in each form that a team has them in, and writing them back."""

import io
import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from validator.core.errors import UsageError
from validator.core.tensors import DTYPES, dtype_of, numpy_dtype, to_proto
from validator.inputs.given.expected_text import as_json, as_json_lines, expected_document
from validator.inputs.given.files import read_request_file
from validator.inputs.request import Expectation, Origin, Request
from validator.savedmodel import warmup
from validator.savedmodel.model import Method, Needs, Signature, TensorSpec

FLOATS = ("float32", (None, 2))


def signature(inputs, outputs, method=Method.PREDICT, name="serving_default"):
    def specs(tensors):
        return {key: TensorSpec("", dtype, shape) for key, (dtype, shape) in tensors.items()}

    return {name: Signature(name, method, specs(inputs), specs(outputs), Needs())}


ONE = signature({"x": FLOATS}, {"y": ("float32", (None,))})
TWO = signature({"x": FLOATS}, {"id": ("int64", (None,)), "tag": ("string", (None,))})
ECHO = signature({"x": FLOATS}, {"x": FLOATS})
RECORDS = {"inputs": ("string", (None,))}
SCORES = {"scores": ("float32", (None, 2))}
CLASSIFY = signature(RECORDS, {"classes": ("string", (None, 2)), **SCORES}, Method.CLASSIFY)
REGRESS = signature(RECORDS, {"outputs": ("float32", (None, 1))}, Method.REGRESS)
ASK = '"instances": [[1, 2]]'


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("expected") / "file"

    def save(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_request_file(path)

    return save


def expectations(file, signatures):
    return [file.expectation_for(recording, signatures) for recording in file.recordings()]


def listed(tensors):
    return {name: tensor.tolist() for name, tensor in tensors.items()}


def npz(**named):
    buffer = io.BytesIO()
    np.savez(buffer, **named)
    return buffer.getvalue()


def records(*logs):
    return warmup.write_records([log.SerializeToString() for log in logs])


def predict_log(**outputs):
    log = warmup.prediction_log()
    log.predict_log.request.inputs["x"].CopyFrom(to_proto(np.float32([[1, 2]])))
    for name, value in outputs.items():
        log.predict_log.response.outputs[name].CopyFrom(to_proto(value))
    return log


def example_log(kind, **response):
    request = {"input": {"example_list": {"examples": [{}]}}}
    if kind == "multi_inference_log":
        request["tasks"] = [{}]
    return type(warmup.prediction_log())(**{kind: {"request": request, "response": response}})


FORMS = {
    "rows": f'{{{ASK}, "predictions": [0.5]}}',
    "named rows": f'{{{ASK}, "predictions": [{{"y": 0.5}}]}}',
    "columns": '{"inputs": {"x": [[1, 2]]}, "outputs": [0.5]}',
    "named columns": '{"outputs": {"y": [0.5]}, "inputs": [[1, 2]]}',
    "two lines": f'{{{ASK}}}\n{{\n "predictions": [0.5\n ]\n}}',
    "one line": f'{{{ASK}}} {{"predictions": [0.5]}}',
    "a pair": f'[{{{ASK}}}, {{"predictions": [0.5]}}]',
    "a list of pairs": f'[[{{{ASK}}}, {{"predictions": [0.5]}}]]',
    "a list": f'[{{{ASK}, "predictions": [0.5]}}]',
    "wrapped": f'{{"id": 7, "request": {{{ASK}}}, "response": {{"predictions": [0.5]}}}}',
    "batch prediction": '{"instance": [1, 2], "prediction": 0.5}',
    "float64 arrays": npz(x=np.array([[1.0, 2]]), y=np.array([0.5])),
    "unnamed arrays": npz(inputs=np.array([[1, 2]]), predictions=np.array([0.5])),
    "prefixed arrays": npz(**{"inputs/x": np.array([[1, 2]]), "outputs/y": np.array([0.5])}),
    "log": records(predict_log(y=np.float32([0.5]))),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_way_to_record_one_answer(saved, form):
    file = saved(FORMS[form])
    (found,) = expectations(file, ONE)
    assert (listed(found.request.inputs), listed(found.outputs)) == ({"x": [[1, 2]]}, {"y": [0.5]})
    assert (dtype_of(found.outputs["y"]), found.request.origin) == ("float32", Origin.GIVEN)
    assert [listed(request.inputs) for request in file.requests_for(ONE)] == [{"x": [[1, 2]]}]
    assert file.contents.has_answers(ONE)


@pytest.mark.parametrize(
    "content", [f"{{{ASK}}}", npz(x=np.ones((1, 2))), records(predict_log())], ids=range(3)
)
def test_requests_alone_hold_no_answers(saved, content):
    assert not saved(content).contents.has_answers(ONE)


CATS = [{"classes": [{"label": "cat", "score": 0.75}, {"label": "dog", "score": 0.25}]}]
CAT_OUTPUTS = {"classes": [[b"cat", b"dog"]], "scores": [[0.75, 0.25]]}


@pytest.mark.parametrize(
    ("content", "signatures", "outputs"),
    [
        (f'{{{ASK}, "predictions": [{{"id": 3, "tag": "é"}}]}}', TWO, {"id": [3], "tag": ["é".encode()]}),
        (f'{{{ASK}, "predictions": [{{"tag": {{"b64": "/w=="}}}}]}}', TWO, {"tag": [b"\xff"]}),
        (f'{{{ASK}, "outputs": {{"id": [3.0]}}}}', TWO, {"id": [3]}),
        (f'{{{ASK}, "outputs": {{"id": [9007199254740993]}}}}', TWO, {"id": [2**53 + 1]}),
        (f'{{{ASK}, "predictions": [-Infinity]}}', ONE, {"y": [-np.inf]}),
        (npz(x=np.ones((1, 2)), id=np.array([3.0]), tag=np.array(["a"])), TWO, {"id": [3], "tag": [b"a"]}),
        (npz(**{"x": np.ones((1, 2)), "outputs/x": np.zeros((1, 2))}), ECHO, {"x": [[0, 0]]}),
        (npz(**{"inputs/x": np.ones((1, 2)), "x": np.zeros((1, 2))}), ECHO, {"x": [[0, 0]]}),
        ('{"examples": [{}], "results": [[["cat", 0.75], ["dog", 0.25]]]}', CLASSIFY, CAT_OUTPUTS),
        (
            '{"examples": [{}], "results": [[["", 1], ["", 0]]]}',
            signature(RECORDS, SCORES, Method.CLASSIFY),
            {"scores": [[1, 0]]},
        ),
        ('{"examples": [{}], "results": [2.5]}', REGRESS, {"outputs": [2.5]}),
        (records(example_log("classify_log", result={"classifications": CATS})), CLASSIFY, CAT_OUTPUTS),
        (records(example_log("regress_log", result={"regressions": [{}]})), REGRESS, {"outputs": [0]}),
        (
            records(
                example_log(
                    "multi_inference_log", results=[{"classification_result": {"classifications": CATS}}]
                )
            ),
            CLASSIFY,
            CAT_OUTPUTS,
        ),
    ],
    ids=range(14),
)
def test_outputs_of_each_kind(saved, content, signatures, outputs):
    (found,) = expectations(saved(content), signatures)
    assert listed(found.outputs) == outputs
    assert found.flat == (signatures is REGRESS)


@pytest.mark.parametrize(
    ("content", "signatures", "said"),
    [
        ("", ONE, "holds no requests"),
        (f"{{{ASK}}}", ONE, "line 1: it has no answer.*--inputs"),
        (f'{{{ASK}, "predictions": [1]}}\n{{{ASK}}}', ONE, "line 2: it has no answer"),
        (
            f'{{{ASK}}}\n{{{ASK}}}\n{{"predictions": [1]}}\n{{"predictions": [1]}}',
            ONE,
            "line 1: it has no answer",
        ),
        ('{"predictions": [1]}', ONE, "a reply with no request"),
        (f'{{{ASK}, "predictions": [1]}}\n{{"predictions": [2]}}', ONE, "line 2: it is a reply with no"),
        (f'{{{ASK}}}\n{{"error": "no"}}', ONE, "its reply is an error"),
        (f'{{"request": {{{ASK}}}, "response": 200}}', ONE, "it has no answer"),
        (f'{{{ASK}, "predictions": [1], "outputs": [2]}}', ONE, "only one of them"),
        (f'{{{ASK}, "outputs": {{}}}}', ONE, "holds no output"),
        (f'{{{ASK}, "predictions": [{{}}]}}', ONE, "holds no output"),
        (f'{{{ASK}, "outputs": {{"id": [1], "tags": ["a"]}}}}', TWO, "no output tags.*Did you mean tag"),
        (f'{{{ASK}, "predictions": [1]}}', TWO, "names no output.*Name the outputs"),
        (f'{{{ASK}, "predictions": [{{"id": 1}}, {{"tag": "a"}}]}}', TWO, "prediction 2"),
        (f'{{{ASK}, "predictions": {{"y": [1]}}}}', ONE, 'list of rows.*"outputs"'),
        (f'{{{ASK}, "predictions": [null]}}', ONE, "output y: .* null .*Write NaN"),
        (f'{{{ASK}, "outputs": {{"id": [0.5]}}}}', TWO, "output id: 0.5 does not fit in int64"),
        (f'{{{ASK}, "outputs": [1], "signature_name": "gone"}}', ONE, "gone is not among"),
        (f'{{{ASK}, "outputs": [1], "model_version": "1"}}', ONE, "not a whole number"),
        (f'{{{ASK}, "results": [1]}}', ONE, "classify or regress"),
        ('{"examples": [{}], "results": [1]}', CLASSIFY, "results of classify look like"),
        (npz(x=np.ones((1, 2))), ONE, "holds no output.*y"),
        (npz(x=np.ones((1, 2)), labels=np.ones(1)), ONE, "no input or output labels.* gives y"),
        (npz(x=np.ones((1, 2))), ECHO, 'both an input and an output.*"outputs/x"'),
        (npz(x=np.ones((1, 2)), y=np.ones(1), outputs=np.ones(1)), ONE, "two arrays for y"),
        (records(predict_log(y=np.float32([1])), predict_log()), ONE, "record 2: it has no response"),
        (records(predict_log(z=np.float32([1]))), ONE, "record 1: serving_default has no output z"),
        (records(example_log("classify_log")), CLASSIFY, "no response"),
        (records(example_log("multi_inference_log")), CLASSIFY, "no response"),
        (warmup.write_records([b"\xff"]), CLASSIFY, "not PredictionLogs"),
    ],
    ids=range(30),
)
def test_what_cannot_be_compared_is_refused(saved, content, signatures, said):
    with pytest.raises(UsageError) as caught:
        expectations(saved(content), signatures)
    assert re.search(said, f"{caught.value.message} {caught.value.fix}")


def test_a_response_that_claims_a_huge_size_is_not_decoded(saved):
    log = predict_log(y=np.float32([]))
    log.predict_log.response.outputs["y"].tensor_shape.dim[0].size = 40 << 20
    file = saved(records(log, log))
    assert len(file.requests_for(ONE)) == 2
    with pytest.raises(UsageError, match=r"record 2.*size limit"):
        file.recordings()


def tensors(dtype):
    shapes = arrays.array_shapes(min_dims=0, max_dims=3, max_side=3)
    if dtype == "string":
        return arrays.arrays(
            object, shapes, elements=st.binary(max_size=4) | st.text(max_size=4).map(str.encode)
        )
    if dtype == "bfloat16":
        return arrays.arrays(np.uint16, shapes).map(lambda bits: bits.view(numpy_dtype(dtype)))
    return arrays.arrays(dtype, shapes)


def assert_reads_back(saved, tensor, write):
    spec = {"x": (dtype_of(tensor), None)}
    sent = Expectation(Request("s", {"x": tensor}, Origin.GIVEN, ""), {"x": tensor})
    text = write([expected_document(sent, None, None)] * 2)
    for found in expectations(saved(text), signature(spec, spec, name="s")):
        for got in (found.request.inputs["x"], found.outputs["x"]):
            # As text, NaN equals NaN, and -0.0 differs from 0.0.
            assert (got.dtype, got.shape, repr(got.tolist())) == (
                tensor.dtype,
                tensor.shape,
                repr(tensor.tolist()),
            )


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(DTYPES).flatmap(tensors), st.sampled_from([as_json, as_json_lines]))
def test_what_is_written_reads_back_exactly(saved, tensor, write):
    assert_reads_back(saved, tensor, write)


def test_a_float32_whose_short_form_rounds_twice_reads_back(saved):
    assert_reads_back(saved, np.uint32([0x15AE43FD, 0x15AE43FE]).view(np.float32), as_json)


def test_each_row_is_a_line_of_short_numbers():
    request = Request("s", {"x": np.float32([[0.1, 2]])}, Origin.GIVEN, "")
    outputs = {"tag": np.array(["é".encode(), b"b"], object)}
    lines = as_json([expected_document(Expectation(request, outputs), "m", None)]).splitlines()
    assert [line.strip() for line in lines] == [
        *("[", "{", '"model_name": "m",', '"signature_name": "s",'),
        *('"inputs": {', '"x": [', "[0.1, 2.0]", "]", "},"),
        *('"outputs": {', '"tag": [', '"é",', '"b"', "]", "}", "}", "]"),
    ]


KEYS = st.sampled_from(
    ["predictions", "outputs", "results", "error", "y", "id", "tag", "b64", "real", "imag"]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=6,
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(["predictions", "outputs", "results"]),
    JSON,
    st.sampled_from([ONE, TWO, CLASSIFY, REGRESS]),
)
def test_any_reply_is_an_answer_or_a_usage_error(saved, key, value, signatures):
    (called,) = signatures.values()
    request = {"instances": [[1, 2]]} if called.method is Method.PREDICT else {"examples": [{}]}
    file = saved(json.dumps({**request, key: value}))
    try:
        (found,) = expectations(file, signatures)
    except UsageError as error:
        assert f"{file.path}, line 1" in error.message
    else:
        assert found.outputs
        assert all(dtype_of(tensor) == called.outputs[name].dtype for name, tensor in found.outputs.items())
