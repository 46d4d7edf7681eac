import numpy as np
import pytest

from validator.core.compare import Tolerance, compare

F32 = np.float32
COARSE = ["tf32", "float16", "bfloat16"]


def verdict(got, expected, precision="float32", **options):
    def differs(strict):
        tolerance = Tolerance(precisions={"y": precision}, strict=strict, **options)
        return compare({"y": F32(got)}, {"y": F32(expected)}, tolerance)

    return "fail" if differs(False) else "warn" if differs(True) else "pass"


@pytest.mark.parametrize(
    ("got", "expected", "differs"),
    [
        (F32([1.0001, 2]), F32([1, 2]), False),
        (F32([1.01, 2]), F32([1, 2]), True),
        (np.float16([1.01, 2]), np.float16([1, 2]), False),
        (np.float64([1.0001]), np.float64([1]), True),
        (F32([1000, -2000, 0.001]), F32([1000, -2000, 0]), False),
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


def test_a_mismatch_names_the_worst_element():
    got, expected = {"y": F32([[1.1, 2], [3, 4.5]])}, {"y": F32([[1, 2], [3, 4]])}
    (mismatch,) = compare(got, expected, Tolerance())
    assert mismatch.text == "y[1, 1] is 4.5, not 4.0 (2 of 4 elements differ)"


@pytest.mark.parametrize(
    ("got", "expected", "option"),
    [
        ([1.01, 2], [1, 2], "--rtol"),
        ([3.01, -2.01, 0.01], [3, -2, 0], "--atol"),
        ([0.001, 0.999], [0.998, 0.002], None),
        ([420, 510, 0.02], [420, 510, 0.09], None),
        ([np.nan], [1], None),
    ],
)
def test_a_tolerance_is_offered_only_where_rounding_could_explain_the_difference(got, expected, option):
    (mismatch,) = compare({"y": F32(got)}, {"y": F32(expected)}, Tolerance())
    if option is None:
        assert mismatch.would_pass is None
    else:
        value = float(mismatch.would_pass.removeprefix(option))
        assert verdict(got, expected, **{option[2:]: value}) == "pass"
        assert verdict(got, expected, **{option[2:]: value / 2}) == "fail"


@pytest.mark.parametrize(
    ("got", "expected", "options", "status"),
    [
        ([100], [100.09], {}, "pass"),
        ([100], [100.09], {"rtol": 0}, "fail"),
        ([100], [100.09], {"rtol": 8e-4}, "fail"),
        ([100], [100.09], {"rtol": 0, "atol": 0.1}, "pass"),
        ([100], [100.09], {"rtol": 0, "atol": 0.08}, "fail"),
        ([100, 1], [100, 1.2], {"rtol": 0.1}, "fail"),
        ([20.0001, -9.0001, 1e-4], [20, -9, 0], {}, "pass"),
        ([20.0001, -9.0001, 1e-4], [20, -9, 0], {"rtol": 0.1}, "pass"),
        ([20.0001, -9.0001, 1e-4], [20, -9, 0], {"atol": 1e-5}, "fail"),
    ],
)
def test_the_options_mean_what_they_say(got, expected, options, status):
    assert verdict(got, expected, **options) == status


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


@pytest.mark.parametrize("precision", ["float32", *COARSE])
@pytest.mark.parametrize("boxes", [[420, 510, 640, 700], [420.3, 509.8, 640.2, 700.4]])
def test_a_box_hides_no_wrong_score(boxes, precision):
    assert verdict([[*boxes, 0.48]], [[420, 510, 640, 700, 0.93]], precision) == "fail"


LAYOUTS = {
    "rows": lambda table: table,
    "one_row_of_detections": lambda table: table[None],
    "channels_first": lambda table: table.T[None],
    "flat": lambda table: table.reshape(1, -1),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("rows", [1, 2, 5, 1000])
@pytest.mark.parametrize("unit", [50, 640, 1e6])
def test_large_values_hide_no_wrong_score_however_many_rows(layout, rows, unit):
    random = np.random.default_rng(0)
    expected = random.random((rows, 5)) * [unit, unit, unit, unit, 1]
    got = expected * random.normal(1, 1e-6, expected.shape)
    assert verdict(layout(got), layout(expected)) == "pass"
    got[-1, -1] += 0.03
    assert verdict(layout(got), layout(expected)) == "fail"


@pytest.mark.parametrize("precision", ["tf32", "float16"])
def test_a_column_of_scores_does_not_share_the_rounding_of_the_boxes(precision):
    random = np.random.default_rng(0)
    expected = random.random((1000, 5)) * [640, 640, 640, 640, 1]
    got = expected + random.normal(0, 1e-3, expected.shape) * [640, 640, 640, 640, 1]
    assert verdict(got, expected, precision) == "pass"
    got[7, 4] += 0.05
    assert verdict(got, expected, precision) == "fail"


def test_gains_and_losses_hide_no_wrong_probability():
    gains = np.random.default_rng(0).normal(0, 1e6, 40)
    assert verdict([[*gains * (1 + 1e-6), 0.6]], [[*gains, 0.9]]) == "fail"


def test_one_huge_logit_hides_no_wrong_one():
    assert verdict([[3e7, 2.1, -0.4]], [[3e7, 2, -0.4]]) == "fail"


def test_a_small_difference_that_the_other_values_do_not_show_is_a_warning():
    assert verdict([[250_000, 9e-4]], [[250_000, 2e-4]]) == "warn"
    assert verdict([[1000, -2000, 0.004]], [[1000, -2000, 0]]) == "warn"


@pytest.mark.parametrize(
    ("precision", "classes"), [("float32", 200_000), ("float16", 2000), ("bfloat16", 200)]
)
def test_probabilities_below_the_default_atol_are_compared(precision, classes):
    scores = np.random.default_rng(0).uniform(0.5, 1, (1, classes))
    expected = scores / scores.sum()
    assert verdict(expected[:, ::-1], expected, precision) == "fail"
    assert verdict(expected * 1.0005, expected, precision) == "pass"


@pytest.mark.parametrize("size", [1e-3, 1, 100, 1e4, 1e8])
@pytest.mark.parametrize("shape", [(5000,), (1, 1000), (8, 1000), (500, 10)])
@pytest.mark.parametrize(("precision", "error"), [("float32", 2e-6), ("tf32", 2e-3)])
def test_logits_near_zero_carry_the_error_of_the_others(size, shape, precision, error):
    random = np.random.default_rng(0)
    for _ in range(10):
        expected = random.normal(0, size, shape)
        assert verdict(expected + random.normal(0, error * size, shape), expected, precision) == "pass"


@pytest.mark.parametrize("decimals", [4, 5])
def test_logits_that_were_rounded_for_a_file_pass(decimals):
    logits = np.random.default_rng(0).normal(0, 3, (200, 1, 10))
    assert {verdict(row, row.round(decimals)) for row in logits} == {"pass"}


def test_copies_of_a_row_do_not_make_a_small_column():
    expected = np.tile(F32([15, -9, 0.01]), (8, 1))
    assert verdict(expected + F32(1e-4), expected) == "pass"
