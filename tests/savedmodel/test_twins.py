from tests.support.models.editing import read
from validator.savedmodel.twins import twins


def test_keras_exports_one_function_under_two_names():
    assert twins(read("item_ranker")) == {"serve": "serving_default"}


def test_signatures_with_the_same_tensors_may_be_different_functions():
    assert twins(read("dead_code")) == {}
