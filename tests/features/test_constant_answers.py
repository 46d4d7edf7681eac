from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from tests.support.replay import facts_of
from validator.calls.changes import constant_floats
from validator.calls.trial import Call, Exchange, Transport
from validator.inputs.request import Origin, Request
from validator.serving.reply import OK, Reply

F32 = np.float32
ROW = F32([0.2138382, 0.2611826])
NEXT = np.nextafter(ROW, F32(1))


@pytest.mark.parametrize(
    ("one", "other", "is_constant"),
    [
        ([ROW], [ROW], True),
        ([ROW], [NEXT], True),
        ([ROW], [NEXT, ROW, NEXT], True),
        ([ROW], [ROW * F32(1.00001)], False),
        ([ROW], [ROW, ROW * F32(1.00001)], False),
        ([ROW], [ROW[::-1]], False),
        (F32([1e-20]), F32([2e-20]), False),
        (np.float64([1]), np.float64([1 + 1e-9]), False),
        (np.float16([1]), np.float16([1.001]), False),
        (np.ones(1, ml_dtypes.bfloat16), np.ones(3, ml_dtypes.bfloat16), True),
        (np.complex64([1j]), np.complex64([1j, 1j]), True),
    ],
)
def test_only_the_last_bits_of_a_constant_answer_may_differ(recordings, one, other, is_constant):
    (trial,) = facts_of(recordings, "protocol").trials
    exchanges = []
    for number, answer in enumerate((one, other)):
        request = Request(trial.signature.name, {"x": F32([number])}, Origin.GIVEN, f"line {number}")
        exchanges.append(Exchange(Call(Transport.GRPC, request, Reply(OK, {"y": np.array(answer)}))))
    assert constant_floats(replace(trial, exchanges=tuple(exchanges))) == (["y"] if is_constant else [])
