import numpy as np
import pytest

from validator.workers.embedded import dtypes, json_tensors
from validator.workers.embedded.status import Code, ServingError


def read(body, **types):
    kinds = {name: dtypes.of(np.empty(0, dtype)) for name, dtype in types.items()}
    return json_tensors.read_inputs(json_tensors.parse(body.encode()), kinds)


@pytest.mark.parametrize(
    ("body", "dtype", "expected"),
    [
        ('{"inputs": 3}', "float32", 3.0),
        ('{"inputs": {"x": [[], []], "extra": 1}}', "int32", [[], []]),
        ('{"instances": [{"x": [1, 2]}, {"x": [3, 4]}]}', "int64", [[1, 2], [3, 4]]),
        ('{"inputs": [18446744073709551615]}', "uint64", [2**64 - 1]),
        ('{"inputs": [1e300, -Infinity]}', "float32", [np.inf, -np.inf]),
        ('{"instances": [{"b64": "/wA="}, "é"]}', object, [b"\xff\x00", "é".encode()]),
        ('{"inputs": {"b64": "/wA"}}', object, b"\xff\x00"),
    ],
)
def test_reading(body, dtype, expected):
    array = read(body, x=dtype)["x"]
    assert (array.dtype, array.tolist()) == (np.dtype(dtype), expected)


@pytest.mark.parametrize(
    ("body", "dtype", "text"),
    [
        ("[1]", "float32", "Is not object"),
        ('{"signature_name": 1}', "float32", "must be a string"),
        ('{"instances": 1}', "float32", "to be an list"),
        ('{"inputs": [true]}', "int32", "Type: True is not of expected type: int32"),
        ('{"inputs": [1]}', "bool", "Type: Number is not of expected type: bool"),
        ('{"inputs": [256]}', "uint8", "not of expected type: uint8"),
        ('{"inputs": [[1], 2]}', "float32", "incorrect level"),
        ('{"inputs": [1, [2]]}', "float32", "Type: Array"),
        ('{"inputs": [{"b64": "!!"}]}', object, "base64"),
        ('{"instances": [{"x": 1}, {"y": 1}]}', "float32", "keys must be equal to: x"),
        ('{"inputs": ' + "[" * 50 + "1" + "]" * 50 + "}", "float32", "Type: Array"),
    ],
)
def test_bad_input_is_an_invalid_argument(body, dtype, text):
    with pytest.raises(ServingError, match=text) as caught:
        read(body, x=dtype)
    assert caught.value.code is Code.INVALID_ARGUMENT


@pytest.mark.parametrize("form", ["inputs", "instances"])
def test_several_inputs_need_names(form):
    with pytest.raises(ServingError, match=f"{form} is a plain"):
        read(f'{{"{form}": [1]}}', a="float32", b="float32")


@pytest.mark.parametrize(("form", "code"), [("inputs", "UNIMPLEMENTED"), ("instances", "INVALID_ARGUMENT")])
def test_a_type_that_json_cannot_carry(form, code):
    with pytest.raises(ServingError, match="to type: half") as caught:
        read(f'{{"{form}": [0.5]}}', x="float16")
    assert caught.value.code.name == code


def test_rows_name_several_outputs_and_wrap_bytes():
    outputs = {"n": np.float32([0.1, 2]), "raw_bytes": np.array([b"\xff", b""], object)}
    assert json_tensors.write_outputs(outputs, as_rows=True) == {
        "predictions": [{"n": 0.1, "raw_bytes": {"b64": "/w=="}}, {"n": 2.0, "raw_bytes": {"b64": ""}}]
    }


def test_rows_need_one_batch_size():
    with pytest.raises(ServingError, match="b has inconsistent batch size: 2 expecting: 1"):
        json_tensors.write_outputs({"a": np.ones(1), "b": np.ones(2)}, as_rows=True)


def test_floats_lose_nothing():
    values = np.random.default_rng(0).integers(0, 2**32, 10_000, np.uint32).view(np.float32)
    values = values[np.isfinite(values)]
    body = json_tensors.dump({"inputs": json_tensors.write_outputs({"y": values}, as_rows=False)["outputs"]})
    assert read(body.decode(), x="float32")["x"].tobytes() == values.tobytes()
