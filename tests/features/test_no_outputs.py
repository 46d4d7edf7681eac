"""A signature that returns nothing."""

from dataclasses import replace

import pytest

from tests.support.models import model_path
from tests.support.numpy_server import given
from validator.calls.served import ServedModel
from validator.core.deployment import Deployment
from validator.core.options import Options
from validator.features.facts import Facts, Models
from validator.features.model.checks import signatures
from validator.savedmodel.reader import read_model

EMPTY = "get_initial_state"


@pytest.mark.parametrize(
    ("kept", "selected", "requested", "status"),
    [
        (("serving_default", EMPTY), (), False, "skip"),
        (("serving_default", EMPTY), (EMPTY,), False, "fail"),
        (("serving_default", EMPTY), (), True, "fail"),
        ((EMPTY,), (), False, "fail"),
    ],
)
def test_it_fails_only_if_clients_must_call_it(kept, selected, requested, status):
    model = read_model(model_path("policy") / "1", frozenset({"serve"}))
    model = replace(model, signatures={name: model.signatures[name] for name in kept})
    requests = (replace(given(size=1), signature=EMPTY),) if requested else ()
    served = ServedModel("model", 1, model, requests=requests)
    facts = Facts(Deployment(), Options(signatures=selected), Models((served,)))
    assert [found.status for found in signatures.judge(facts) if found.scope.signature == EMPTY] == [status]
    assert EMPTY not in [signature.name for _, _, signature in facts.signatures()]
