import threading
import tracemalloc

import pytest

from tests.support.models.editing import SERVE, copy_of, read
from tests.support.running import finding, words
from validator.calls.served import ServedModel
from validator.core.deployment import Deployment
from validator.core.options import Options
from validator.features.facts import Facts, Models
from validator.features.weights.steps import ModelWeights
from validator.run.judge import judge
from validator.savedmodel.reader import read_model
from validator.savedmodel.weights import Weights, read_weights


def findings_for(model):
    served = ServedModel("m", 1, model)
    return judge(
        Facts(Deployment(), Options(), Models((served,)), ModelWeights({model.path: read_weights(model)}))
    )


@pytest.mark.parametrize(
    ("model", "signature", "status", "said"),
    [
        *(
            ("nan_variables", name, "fail", f"{name}: 12 of 12")
            for name in ("float16", "bfloat16", "float32", "float64")
        ),
        ("nan_variables", "one_row", "warn", "one_row: 4 of 1,200,000"),
        ("nan_variables", "infinite", "fail", "0 of 12 values are NaN, and 12 are infinite"),
        ("nan_variables", "overflowed", "fail", "NaN or infinite in the variable overflowed"),
        ("nan_variables", "masked", "pass", ""),
        ("nan_variables", "bounds", "pass", ""),
        ("nan_constants", "serving_default", "fail", "NaN in the constant kernel"),
        ("nan_constants", "captured", "fail", "1,200 of 1,200"),
        ("nan_constants", "transposed", "fail", "12 of 12"),
        ("nan_constants", "one_row", "warn", "3 of 6"),
        ("nan_variables", "unset", "pass", ""),
        ("nan_variables", "serving_default", "pass", ""),
        ("nan_in_shards", "serving_default", "fail", "kernel: 4,096 of 4,096"),
        ("tf1_nan_in_one_part", "serving_default", "warn", "2 of 4"),
        ("keras3_export", "serving_default", "pass", ""),
        ("tf1_vocabulary", "serving_default", "pass", ""),
    ],
)
def test_nan_counts_where_an_answer_depends_on_it(model, signature, status, said):
    result = finding(findings_for(read(model)), "model.weights", f"m/1/{signature}")
    assert result.status == status
    assert said in words(result)


def test_a_constant_that_is_no_weight_of_the_answer_may_hold_nan():
    found = {each.subject for each in findings_for(read("nan_constants")) if each.id == "model.weights"}
    assert found == {f"m/1/{name}" for name in ("serving_default", "captured", "transposed", "one_row")}


def test_the_sharded_model_has_several_files():
    assert len(list(read("nan_in_shards").path.glob("variables/*.data-*"))) > 2


@pytest.mark.parametrize(
    ("model", "statuses"),
    [
        ("init_resets_to_a_constant", ["fail"]),
        ("init_resets_at_random", ["fail"]),
        ("init_computes_a_value", ["warn"]),
        ("init_changes_nothing", []),
        ("init_rescales", []),
        ("init_fills_locals", []),
        ("tf1_vocabulary", []),
        ("lookup", []),
    ],
)
def test_an_init_op_fails_if_it_loses_the_weights(model, statuses):
    results = [each for each in findings_for(read(model)) if each.id == "model.init"]
    assert [each.status for each in results] == statuses
    assert all("`start` overwrites the restored variable kernel" in each.summary for each in results)


def test_the_weights_are_never_held():
    model = read("nan_variables")
    read_weights(model)  # the first time loads the index's message types
    tracemalloc.start()
    read_weights(model)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 300_000 * 4 * 4  # the largest variable


def test_reading_can_be_stopped():
    stop = threading.Event()
    stop.set()
    assert read_weights(read("nan_variables"), stop) == Weights()


def test_a_truncated_checkpoint_is_one_failure(tmp_path):
    version = copy_of("nan_scores", tmp_path)
    (data,) = version.glob("variables/*.data-*")
    data.write_bytes(data.read_bytes()[:20])
    failed = [each.id for each in findings_for(read_model(version, SERVE)) if each.status == "fail"]
    assert failed == ["model.variables"]
