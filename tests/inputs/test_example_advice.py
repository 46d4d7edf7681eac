"""Numbers given to a signature that takes tf.Example records."""

from dataclasses import replace

import pytest

from tests.support.models.editing import read
from validator.core.errors import UsageError
from validator.inputs.given.files import read_request_file


def fix_for(signatures, tmp_path):
    (tmp_path / "numbers.json").write_text('{"instances": [[1, 2]]}')
    with pytest.raises(UsageError) as caught:
        read_request_file(tmp_path / "numbers.json").requests_for(signatures)
    return caught.value.fix or ""


@pytest.mark.parametrize(
    ("model", "takes_examples", "api"),
    [
        ("example_for_predict", True, None),
        ("tf1_classify", True, ":classify"),
        ("tf1_regress", True, ":regress"),
        ("plain_text", False, None),
    ],
)
def test_the_fix_says_what_the_signature_takes(tmp_path, model, takes_examples, api):
    fix = fix_for(read(model).signatures, tmp_path)
    assert ("takes serialized tf.Example" in fix) == takes_examples
    assert [name for name in (":classify", ":regress") if name in fix] == ([api] if api else [])


def test_classify_is_not_offered_for_outputs_that_it_cannot_return(tmp_path):
    signature = read("tf1_classify").signatures["serving_default"]
    renamed = replace(signature, outputs={"logits": signature.outputs["scores"]})
    fix = fix_for({"serving_default": renamed}, tmp_path)
    assert "tf.Example" in fix and "classify" not in fix
