import pytest

from tests.support.models.editing import read
from validator.core.compare import coarser
from validator.savedmodel.precision import output_precisions


@pytest.mark.parametrize("name", ["serving_default", "mixed", "stored_in_half", "given_in_half", "widened"])
def test_an_output_is_as_coarse_as_the_steps_behind_it_and_no_others(name):
    model = read("precisions")
    signature = model.signatures[name]
    found = output_precisions(model, signature)
    for output, spec in signature.outputs.items():
        assert coarser(spec.dtype, found.get(output, spec.dtype)) == output
