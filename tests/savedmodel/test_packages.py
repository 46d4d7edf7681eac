import pytest

from validator.savedmodel import packages
from validator.savedmodel.packages import is_core_op, package_of


@pytest.mark.parametrize(
    ("op", "package"),
    [
        ("CaseFoldUTF8", "tensorflow-text"),
        ("TFText>RoundRobinTrim", "tensorflow-text"),
        ("SimpleMLCreateModelResource", "tensorflow-decision-forests"),
        ("Addons>Resampler", "tensorflow-addons"),
        ("Addons>ScannSearch", "scann"),
        ("IO>DecodeWebP", "tensorflow-io"),
        ("HorovodAllreduce", "horovod"),
        ("SentencepieceTokenizeOp", "tensorflow-text"),
        ("SentencepieceEncodeSparse", None),
        ("MyTokenizeUTF8", None),
        ("TFText>NotYetWritten", None),
        ("SimpleMLP", None),
        ("IoULoss", None),
        ("SomethingOfMyOwn", None),
    ],
)
def test_foreign_ops(op, package):
    assert (package_of(op), is_core_op(op)) == (package, False)


def test_core_ops_belong_to_no_other_package():
    assert all(
        map(is_core_op, ["MatMul", "StatefulPartitionedCall", "XlaCallModule", "XlaDynamicSlice", "_Arg"])
    )
    assert {op for op in packages._core_ops() if package_of(op)} == set()
