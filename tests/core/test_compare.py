import re

import numpy as np
import pytest

from validator.core import protos
from validator.core.compare import Tolerance, coarsest_float, compare

F32 = np.float32


@pytest.mark.parametrize(
    ("got", "expected", "differs"),
    [
        (F32([1.0001, 2]), F32([1, 2]), False),
        (F32([1.01, 2]), F32([1, 2]), True),
        (np.float16([1.01, 2]), np.float16([1, 2]), False),
        (np.float64([1.0001]), np.float64([1]), True),
        (F32([1000, -2000, 0.01]), F32([1000, -2000, 0]), False),
        (F32([-1e9, 1, 2, 3.5]), F32([-1e9, 1, 2, 3]), True),
        (F32([np.nan, np.inf]), F32([np.nan, np.inf]), False),
        (F32([np.nan]), F32([1]), True),
        (F32([-np.inf]), F32([np.inf]), True),
        (np.int64([2**53 + 1]), np.int64([2**53]), True),
        (np.array([b"a\0"], object), np.array([b"a"], object), True),
        (np.complex64([1 + 1j]), np.complex64([1 - 1j]), True),
        (np.array(1, F32), np.array(2, F32), True),
        (np.zeros([0], F32), np.zeros([0, 3], F32), False),
        (F32([[1]]), F32([1]), True),
        (np.float64([1]), F32([1]), True),
    ],
)
def test_default_tolerances(got, expected, differs):
    assert bool(compare({"y": got}, {"y": expected}, Tolerance())) is differs


def test_a_mismatch_names_the_worst_element_and_tolerances_that_do_pass():
    got, expected = {"y": F32([[1.1, 2], [3, 4.5]])}, {"y": F32([[1, 2], [3, 4]])}
    (mismatch,) = compare(got, expected, Tolerance())
    assert mismatch.text == "y[1, 1] is 4.5, not 4.0 (2 of 4 elements differ)"
    offered = re.findall(r"--(\w+) (\S+)", mismatch.would_pass)
    assert [name for name, _ in offered] == ["atol", "rtol"]
    for name, value in offered:
        assert not compare(got, expected, Tolerance(**{name: float(value)}))
        assert compare(got, expected, Tolerance(**{name: float(value) / 2}))


def test_a_model_that_computes_in_half_precision_is_judged_so():
    got, expected = {"y": F32([1.01])}, {"y": F32([1])}
    assert not compare(got, expected, Tolerance(precision="float16"))
    assert compare(got, expected, Tolerance(0, 0, precision="float16"))


def test_padding_is_told_from_a_changed_answer():
    alone = {"y": F32([[1, 2]])}
    assert compare({"y": F32([[1, 2, 0]])}, alone, Tolerance())[0].padded
    assert not compare({"y": F32([[1, 3, 0]])}, alone, Tolerance())[0].padded


def test_a_final_cast_to_float64_adds_no_precision():
    meta = protos.message("tensorflow.core.protobuf.meta_graph_pb2", "MetaGraphDef")()
    assert coarsest_float(meta) == "float64"
    cast = meta.graph_def.node.add(op="Cast")
    cast.attr["SrcT"].type, cast.attr["DstT"].type = 1, 2
    assert coarsest_float(meta) == "float32"
