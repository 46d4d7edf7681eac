from dataclasses import replace

import pytest

from tests.support.running import finding
from validator.calls.served import ServedModel
from validator.core.deployment import Deployment
from validator.core.options import Options
from validator.features.facts import Facts, Models
from validator.features.update.baseline import Baseline
from validator.run.judge import judge
from validator.savedmodel.model import Method, Needs, SavedModel, Signature, TensorSpec


def spec(*shape, dtype="float32"):
    return TensorSpec("t:0", dtype, shape)


def model(signature):
    return SavedModel(
        "v1", frozenset(), None, {signature.name: signature}, Needs(), (), {}, False, None, None
    )


OLD = Signature(
    "serving_default", Method.PREDICT, {"x": spec(None, 3)}, {"y": spec(None, 2), "z": spec(None)}, Needs()
)


@pytest.mark.parametrize(
    ("change", "breaks"),
    [
        ({}, None),
        ({"inputs": {"x": spec(None, None)}}, None),
        ({"outputs": {**OLD.outputs, "extra": spec(None)}}, None),
        ({"inputs": {**OLD.inputs, "top": spec()}, "defaults": {"top": None}}, "REST requires it"),
        ({"defaults": {"x": None}}, None),
        ({"name": "predict"}, "signature serving_default is gone"),
        ({"inputs": {"x": spec(1, 3)}}, "input x changed"),
        ({"inputs": {"x": spec(None, 3, dtype="float64")}}, "input x changed"),
        ({"inputs": {**OLD.inputs, "mask": spec(None)}}, "input mask is new"),
        ({"inputs": {"features": spec(None, 3)}}, "input x is gone"),
        ({"outputs": {"y": spec(None, 2)}}, "output z is gone"),
        ({"outputs": {"y": spec(None, 5), "z": spec(None)}}, "output y changed"),
    ],
)
def test_a_change_fails_if_clients_would_break(change, breaks):
    served = ServedModel("model", 2, model(replace(OLD, **change)))
    result = finding(
        judge(Facts(Deployment(), Options(), Models((served,)), Baseline(model(OLD)))), "model.baseline"
    )
    assert result.status == ("fail" if breaks else "pass")
    assert breaks is None or breaks in result.cause


def test_a_default_that_goes_breaks_the_clients_that_relied_on_it():
    before = model(replace(OLD, defaults={"x": None}))
    facts = Facts(Deployment(), Options(), Models((ServedModel("model", 2, model(OLD)),)), Baseline(before))
    assert "input x has lost its default" in finding(judge(facts), "model.baseline").cause


def test_a_second_output_changes_the_shape_of_rest_replies():
    lone = replace(OLD, outputs={"y": spec(None, 2)})
    facts = Facts(
        Deployment(), Options(), Models((ServedModel("model", 2, model(OLD)),)), Baseline(model(lone))
    )
    assert "REST" in finding(judge(facts), "model.baseline").cause


def test_a_pass_claims_only_the_interface():
    facts = Facts(
        Deployment(), Options(), Models((ServedModel("model", 2, model(OLD)),)), Baseline(model(OLD))
    )
    assert finding(judge(facts), "model.baseline").summary.startswith("Its inputs and outputs are compatible")


@pytest.mark.parametrize(("name", "status"), [("a", "pass"), ("b", "fail"), ("retired", "unverified")])
def test_of_several_served_models_the_one_with_its_name_is_compared(name, status):
    models = ServedModel("a", 1, model(OLD)), ServedModel("b", 1, model(replace(OLD, name="other")))
    facts = Facts(Deployment(), Options(baseline_name=name), Models(models), Baseline(model(OLD)))
    assert finding(judge(facts), "model.baseline").status == status
