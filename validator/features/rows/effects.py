"""Comparing the answer to several rows with the answers to single rows."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from validator.calls.trial import Axis, RowTrial
from validator.core.compare import Differ
from validator.core.tensors import Tensor, dtype_of, is_inexact
from validator.savedmodel.model import Signature

_SORTS = re.compile(r"TopK|.*NonMaxSuppression|Unique")
_SELECTS = re.compile(r"Where|.*Segment")
_SUM_TOLERANCE = 0.02


class RowEffect(Enum):
    """What happens to a row that is sent with others. Where outputs differ, the first listed here counts."""

    REFUSED = auto()  # the request with several rows, or the one with a single row, got an error
    RANKED = auto()  # the rows are one list, which the model sorts or scores as a whole
    MIXED = auto()  # a row's answer depends on the other rows
    IGNORED = auto()  # only one of the rows is answered
    POSITIONAL = auto()  # a row's answer depends on its position, and not on the other rows
    INDEPENDENT = auto()
    POOLED = auto()  # no output has a part for each row


@dataclass(frozen=True)
class RowResult:
    effect: RowEffect
    evidence: str = ""
    suspect: bool = False  # false if the effect is normal for this first axis, such as the samples of a sound


def judge_rows(rows: RowTrial, signature: Signature, differ: Differ, skip: Collection[str]) -> RowResult:
    """Only the shapes of the outputs in `skip` are compared, not their values."""
    if refused := next((call for call in (rows.together, rows.last) if not call.reply.ok), None):
        return RowResult(RowEffect.REFUSED, str(refused), _should_take_any_number(rows, signature))
    outputs = [
        _Output(name, rows, signature, differ, comparable=name not in skip)
        for name in signature.outputs
        if name in rows.together.reply.outputs and name in rows.last.reply.outputs
    ]
    any_has_rows = any(output.has_rows for output in outputs)
    results = [output.result(any_has_rows) for output in outputs]
    return min(results, key=lambda result: result.effect.value, default=RowResult(RowEffect.POOLED))


def _should_take_any_number(rows: RowTrial, signature: Signature) -> bool:
    shapes = [signature.inputs[name].shape for name in rows.inputs]
    if None in shapes:
        return False
    if rows.last.reply.ok and rows.size(rows.last) == 1:
        return True
    # A square matrix cannot lose a row, and top_k needs at least k rows.
    has_fixed_rows = all(None not in shape[1:] for shape in shapes if shape)
    return rows.axis is Axis.BATCH and has_fixed_rows and not signature.needs.has_op(_SORTS)


def selects_rows(signature: Signature) -> bool:
    """Whether the graph has an op that can rightly return more or fewer rows than it is given."""
    return signature.needs.has_op(_SORTS) or signature.needs.has_op(_SELECTS)


class _Output:
    """One output's value in each of the calls. None stands for a call that was not made, or was refused."""

    def __init__(
        self, name: str, rows: RowTrial, signature: Signature, differ: Differ, *, comparable: bool
    ) -> None:
        self._name, self._rows, self._signature, self._differ = name, rows, signature, differ
        self._comparable = comparable
        self._whole, self._last = rows.together.reply.outputs[name], rows.last.reply.outputs[name]
        self._first, self._reversed, self._copies = (
            call.reply.outputs.get(name) if call else None
            for call in (rows.first, rows.reversed, rows.copies)
        )
        if self._is_squeezed():
            self._last = self._last[None]
            self._first = None if self._first is None else self._first[None]

    def _is_squeezed(self) -> bool:
        """tf.squeeze with no axis drops the first axis from the answer to a single row."""
        rows = self._rows
        stacked_shape = (rows.size(rows.together), *self._last.shape)
        return rows.size(rows.last) == 1 and self._whole.shape == stacked_shape

    @property
    def has_rows(self) -> bool:
        """Whether it grows along its first axis as the request does."""
        whole, last, rows = self._whole, self._last, self._rows
        if not (whole.ndim == last.ndim > 0 and len(last)):
            return False
        return len(whole) * rows.size(rows.last) == len(last) * rows.size(rows.together)

    def result(self, any_has_rows: bool) -> RowResult:
        if self.has_rows:
            return self._row_by_row() if self._comparable else RowResult(RowEffect.POOLED)
        if self._is_one_rows_answer() or (not any_has_rows and self._lacks_declared_rows()):
            count = self._rows.size(self._rows.together)
            shape = list(self._whole.shape)
            evidence = f"{self._name} has shape {shape} for {count} rows, as it has for one"
            return RowResult(RowEffect.IGNORED, evidence, self._rows.axis is not Axis.ONE_EXAMPLE)
        return RowResult(RowEffect.POOLED)

    def _row_by_row(self) -> RowResult:
        count = len(self._last)
        in_last = self._difference(self._whole[-count:], self._last)
        in_first = None
        if self._first is not None and self._first.shape[:1] == (count,):
            in_first = self._difference(self._whole[:count], self._first)
        if not (difference := in_first or in_last):
            return RowResult(RowEffect.INDEPENDENT)
        if self._is_ranking():
            return RowResult(RowEffect.RANKED)
        if not in_first and self._depends_only_on_place(count):
            return RowResult(RowEffect.POSITIONAL)
        evidence = f"a row in a batch, against that row alone: {difference}"
        return RowResult(RowEffect.MIXED, evidence, self._rows.axis is Axis.BATCH)

    def _difference(self, among_others: Tensor, alone: Tensor) -> str | None:
        """Shapes may rightly differ: rows are padded to the longest, or have a column for each row."""
        if among_others.shape != alone.shape:
            return None
        found = self._differ({self._name: among_others}, {self._name: alone})
        return found[0].text if found else None

    def _same(self, one: Tensor | None, other: Tensor | None) -> bool:
        if one is None or other is None:
            return False
        return not self._differ({self._name: one}, {self._name: other})

    def _is_ranking(self) -> bool:
        """Whether the output is the rows in sorted order, their ranks, or one softmax over them."""
        sorts = self._signature.needs.has_op(_SORTS)
        if sorts and self._same(self._whole, self._reversed):
            return True
        if self._last.size != 1 or self._last.dtype.kind in "Oc":
            return False
        alone, together = float(self._last.flat[0]), self._whole.astype(float).ravel()
        if sorts and alone in (0, 1) and np.array_equal(np.sort(together), alone + np.arange(together.size)):
            return True
        shares = np.exp(np.minimum(together, 1)) if alone == 0 else together  # undoes log_softmax
        return min(abs(alone), abs(alone - 1)) < _SUM_TOLERANCE and abs(shares.sum() - 1) < _SUM_TOLERANCE

    def _depends_only_on_place(self, count: int) -> bool:
        if self._copies is None or self._reversed is None:
            return False
        in_place = self._whole[-count:]
        ignores_its_row = is_inexact(dtype_of(in_place)) and self._same(in_place, self._reversed[-count:])
        return self._same(in_place, self._copies[-count:]) and not ignores_its_row

    def _is_one_rows_answer(self) -> bool:
        """Whether the graph takes a row by position. If it picks the best row, order has no effect."""
        if not self._comparable or self._first is None or self._same(self._first, self._last):
            return False
        is_one = self._same(self._whole, self._first) or self._same(self._whole, self._last)
        return is_one and not self._same(self._whole, self._reversed)

    def _lacks_declared_rows(self) -> bool:
        """Finds a dropped row by the declared shape, where both rows get the same answer, such as a label."""
        declared = self._signature.outputs[self._name].shape or ()
        if declared[:1] != (None,) or selects_rows(self._signature):
            return False
        one_row = self._whole.shape[:1] == self._last.shape[:1] == (1,)
        return one_row and (not self._comparable or self._same(self._whole, self._last))
