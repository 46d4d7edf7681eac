import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from validator.serving import packed_json
from validator.serving.packed_json import Columns, unpacked

DECODER = json.JSONDecoder()
LEAVES = (
    st.integers(-(2**40), 2**40) | st.floats(allow_nan=False) | st.sampled_from([True, None, "], [", "},"])
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=8,
)
DOCUMENTS = st.dictionaries(st.sampled_from("xy"), VALUES | VALUES.map(lambda row: [row] * 9), min_size=1)
LAYOUTS = st.sampled_from([{}, {"indent": 1}, {"separators": (",", ":")}])


def plain(value):
    return {key: plain(each) for key, each in value.items()} if isinstance(value, dict) else unpacked(value)


def outcome(decode, text):
    try:
        value, end = decode(text)
    except json.JSONDecodeError as error:
        return str(error)
    return plain(value), end


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(DOCUMENTS, LAYOUTS, st.integers(1, 60), st.none() | st.integers(0, 200))
def test_it_reads_and_refuses_what_the_standard_decoder_does(document, layout, window, dropped):
    text = json.dumps(document, **layout) + "\n" + json.dumps(document, **layout)
    if dropped is not None:
        text = text[:dropped] + text[dropped + 1 :]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packed_json, "_PACK_EVERY", window)
        ours = outcome(lambda text: packed_json.decode(DECODER, text, 0), text)
    assert ours == outcome(DECODER.raw_decode, text)


def test_long_lists_of_numbers_become_arrays():
    rows = [[number, 0.5] for number in range(20_000)]
    text = json.dumps(
        {"inputs": rows, "instances": [{"x": row, "tag": "a"} for row in rows], "flags": [1, True]}
    )
    value, _ = packed_json.decode(DECODER, text, 0)
    assert isinstance(value["instances"], Columns) and value["instances"].by_name["tag"] == ["a"] * 20_000
    for array in (value["inputs"], value["instances"].by_name["x"]):
        assert isinstance(array, np.ndarray) and array.tolist() == rows
    assert repr(value["flags"]) == "[1, True]"
