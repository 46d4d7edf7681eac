"""Requests that a Python caller gives as values."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.models.editing import read
from validator import UsageError, validate
from validator.inputs.given.files import from_memory

ROWS = [[1.0, 2.0, 3.0]]


def inputs_of(model, value):
    (request,) = from_memory(Path("inputs"), value).requests_for(read(model).signatures)
    return {name: array.tolist() for name, array in request.inputs.items()}


@pytest.mark.parametrize(
    "value",
    [
        np.array(ROWS),
        {"x": np.array(ROWS)},
        {"x": ROWS},
        {"instances": ROWS},
        {"inputs": {"x": np.array(ROWS)}},
    ],
)
def test_arrays_and_bodies_give_the_same_request(value):
    assert inputs_of("centred_on_the_batch", value) == {"x": ROWS}


@pytest.mark.parametrize("wrap", [lambda texts: np.array(texts, object), lambda texts: {"instances": texts}])
def test_strings_keep_every_byte(wrap):
    assert inputs_of("refuses_empty_text", wrap([b"\xff\0", "é"])) == {"text": [b"\xff\0", "é".encode()]}


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.ones((1, 4)), r"inputs, input x: its shape is \[1, 4\]"),
        (np.array([None]), "not all strings"),
        ({"instances": {1.0}}, "JSON cannot hold a set"),
    ],
)
def test_a_bad_value_is_named(value, message):
    with pytest.raises(UsageError, match=message):
        inputs_of("centred_on_the_batch", value)


def test_bare_rows_are_not_taken_for_paths():
    with pytest.raises(UsageError, match="item 0 is not a path, an array or a request body"):
        validate("model", inputs=ROWS)


def test_a_column_without_its_last_axis():
    with pytest.raises(UsageError) as refusal:
        inputs_of("item_ranker", {"instances": [{"item": "item1", "age": 2.0}]})
    assert "The last axis is missing" in refusal.value.fix
