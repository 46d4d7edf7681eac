"""The reference imports only TensorFlow's loader, and all of TensorFlow once that fails."""

import numpy as np
import pytest

from tests.support.models import model_path
from validator.core.deadline import Deadline
from validator.features.reference import process as references
from validator.inputs.request import Origin, Request
from validator.savedmodel.reader import read_model

# Notes each start of the worker, and whether it is to import all of TensorFlow.
SPY = """
import sys
with open({log!r}, "a") as log:
    print("all" if len(sys.argv) > 2 else "loader", file=log)
if {broken} and len(sys.argv) == 2:
    sys.modules["tensorflow.python.saved_model.load"] = None
"""


@pytest.mark.parametrize(
    ("broken", "inputs", "starts"),
    [
        (False, ["x"], ["loader"]),
        (True, ["x"], ["loader", "all"]),
        (False, ["x", "wrong", "x"], ["loader", "all"]),
    ],
)
def test_the_answers_are_the_same_either_way(broken, inputs, starts, tmp_path, monkeypatch):
    python, option, program = references.python_module("validator.workers.reference")
    spy = SPY.format(log=str(tmp_path / "starts"), broken=broken)
    monkeypatch.setattr(references, "python_module", lambda _: (python, option, spy + program))
    rows = np.array([[1, 2, 3]], np.float32)
    with references.start_reference() as reference:
        reference.load(read_model(model_path("affine") / "1", frozenset({"serve"})))
        for name in inputs:
            number = reference.submit(Request("serving_default", {name: rows}, Origin.GIVEN, ""))
            answer = reference.collect(number, 300, Deadline(400))
            if name == "x":
                assert answer.outputs["y"].tolist() == [[2.5, 4, 8]]
            else:
                assert "wrong" in answer.refusal
    assert (tmp_path / "starts").read_text().split() == starts
