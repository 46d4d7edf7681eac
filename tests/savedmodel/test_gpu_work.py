import pytest

from tests.support.models import model_path
from validator.savedmodel.gpu_work import Kernel, gpu_work, loading_is_sized_by_values
from validator.savedmodel.reader import read_model

EXP = Kernel("Exp", "float32")


def read(name):
    return read_model(model_path(name) / "1", frozenset({"serve"}))


def work_of(name, signature="serving_default"):
    model = read(name)
    return gpu_work(model, model.signatures[signature])


@pytest.mark.parametrize(
    ("name", "signature", "ops"),
    [
        ("affine", "serving_default", None),
        ("big_activation", "serving_default", None),
        ("sized_by_its_shape", "serving_default", None),
        ("jit_maths", "serving_default", None),
        ("exp_in_a_branch", "serving_default", ("If", "StatelessIf")),
        ("steered_by_values", "grow_until", ("While", "StatelessWhile")),
        ("steered_by_values", "sized_by_a_value", ("Tile",)),
        ("steered_by_values", "unique_rows", ("Where", "Unique")),
    ],
)
def test_where_values_decide_a_size(name, signature, ops):
    site = work_of(name, signature).sized_by_values
    assert site is None if ops is None else site.op in ops


def test_restoring_weights_takes_the_same_memory_for_any_values():
    assert not loading_is_sized_by_values(read("affine"))


@pytest.mark.parametrize(
    ("name", "anywhere", "in_a_branch"),
    [
        ("clusterable", True, False),
        ("exp_in_a_branch", True, True),
        ("constant_exp_after_assertion", False, False),
        ("cpu_exp_after_assertion", False, False),
    ],
)
def test_the_kernels_that_a_gpu_would_run(name, anywhere, in_a_branch):
    work = work_of(name)
    assert (EXP in work.everywhere.kernels, EXP in work.in_branches.kernels) == (anywhere, in_a_branch)


def test_what_xla_compiles_needs_no_kernel():
    work = work_of("jit_maths").everywhere
    assert {"Sin", "Softmax"} <= work.compiled_ops and not work.kernels
    assert work_of("on_demand").everywhere.xla_ops == {"XlaDynamicUpdateSlice"}
