import re

import numpy as np
import pytest

from validator.core.compare import Tolerance, compare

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
    assert not compare(got, expected, Tolerance(precisions={"y": "float16"}))
    assert compare(got, expected, Tolerance(precisions={"another": "float16"}))
    assert compare(got, expected, Tolerance(0, 0, precisions={"y": "float16"}))


def test_padding_is_told_from_a_changed_answer():
    alone = {"y": F32([[1, 2]])}
    assert compare({"y": F32([[1, 2, 0]])}, alone, Tolerance())[0].padded
    assert not compare({"y": F32([[1, 3, 0]])}, alone, Tolerance())[0].padded


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo(F32).min])
@pytest.mark.parametrize("unmasked", [1, 3, 400])
def test_masked_scores_hide_no_wrong_one(mask, unmasked):
    scores = np.random.default_rng(0).uniform(1, 5, (2, 1000))
    masks = np.where(np.arange(1000) < unmasked, 0, mask)
    expected = {"y": F32(scores + masks)}
    assert compare({"y": F32(scores * 1.01 + masks)}, expected, Tolerance())
    assert not compare({"y": F32(scores * 1.0001 + masks)}, expected, Tolerance())


def test_a_price_hides_no_wrong_probability():
    expected = {"y": F32([[250_000, 310_000, 0.3]])}
    assert compare({"y": F32([[250_000, 310_000, 0.9]])}, expected, Tolerance())
    assert not compare({"y": F32([[250_010, 310_000, 0.3001]])}, expected, Tolerance())


def test_the_corners_of_boxes_hide_no_wrong_score():
    boxes = np.random.default_rng(0).random((1, 20, 5)) * [640, 640, 640, 640, 1]
    expected = {"y": F32(boxes)}
    assert compare({"y": F32(boxes + np.array([0, 0, 0, 0, 0.05]))}, expected, Tolerance())
    assert not compare({"y": F32(boxes + np.array([0.1, 0.1, 0.1, 0.1, 0.0005]))}, expected, Tolerance())


@pytest.mark.parametrize("size", [1, 100, 1e4, 1e8])
@pytest.mark.parametrize("shape", [(5000,), (1, 1000), (8, 1000), (500, 10)])
def test_small_values_among_large_ones_may_carry_their_error(size, shape):
    random = np.random.default_rng(0)
    for _ in range(10):
        expected = random.normal(0, size, shape)
        got = expected + random.uniform(-1e-4, 1e-4, shape) * size
        assert not compare({"y": F32(got)}, {"y": F32(expected)}, Tolerance())


def test_copies_of_a_row_do_not_make_a_small_column():
    expected = np.tile(F32([500, -300, 0.1]), (8, 1))
    assert not compare({"y": expected + F32(0.05)}, {"y": expected}, Tolerance())
