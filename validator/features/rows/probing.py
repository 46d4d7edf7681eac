"""Sending different rows together and alone."""

import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from validator.calls.caller import Caller
from validator.calls.changes import changed_outputs, random_outputs
from validator.calls.trial import Axis, Call, RowTrial, Trial
from validator.calls.variations import can_be_doubled, joined, other_values
from validator.core.compare import Differ
from validator.core.tensors import Tensors, dtype_of, is_inexact
from validator.features.rows.effects import RowEffect, RowResult, judge_rows
from validator.features.rows.first_axis import FirstAxis, first_axis
from validator.inputs.request import Origin, Request

_MOST_SUBSETS = 64  # how many subsets of the inputs are tried as the ones that have rows
_SEARCH_SECONDS = 30.0


def probe_rows(caller: Caller, trial: Trial, differ: Differ, *, quick: bool) -> RowTrial | None:
    """None if the chosen request can neither be joined to another, nor be taken apart."""
    assert trial.chosen
    chosen = trial.chosen.first
    if (first := first_axis(trial.model, trial.signature, chosen.request)) is None:
        return None
    has_rows = len(chosen.request.inputs[first.inputs[0]]) > 1
    if not (first.axis is Axis.BATCH if has_rows else can_be_doubled(chosen)):
        return None
    return _RowProber(caller, trial, differ, chosen.request, first).probe(quick=quick)


class _RowProber:
    """Holds a request of several rows, and sends selections of them. No selection is sent twice."""

    def __init__(
        self, caller: Caller, trial: Trial, differ: Differ, chosen: Request, first: FirstAxis
    ) -> None:
        self._caller, self._trial, self._differ = caller, trial, differ
        self._chosen, self._first_axis = chosen, first
        self._sent = [exchange.first for exchange in trial.answered]
        self._rows: Tensors = chosen.inputs
        if self._count == 1:
            self._rows = joined(other_values(trial, chosen) or chosen, chosen, first.inputs)

    def probe(self, *, quick: bool) -> RowTrial:
        """A signature that is not `quick` gets no further call once the last row's answer is unchanged."""
        rows = self._pair(self._first_axis.inputs)
        if not quick and self._judge(rows).effect is RowEffect.INDEPENDENT:
            return rows
        rows = self._with_first(rows)
        is_joined = self._rows is not self._chosen.inputs
        if is_joined and rows.first and not rows.first.reply.ok:  # the model refuses the row that we added
            self._rows = joined(self._chosen, self._chosen, rows.inputs)
            rows = self._with_first(self._pair(rows.inputs))
        rows = self._with_reordered(rows)
        if not self._judge(rows).suspect:
            return rows
        best = rows
        for best in self._with_shared_inputs(rows):
            if self._judge(best).effect is RowEffect.INDEPENDENT:
                break
        return best

    @property
    def _count(self) -> int:
        return len(self._rows[self._first_axis.inputs[0]])

    def _pair(self, inputs: tuple[str, ...]) -> RowTrial:
        together = self._send(inputs, range(self._count))
        return RowTrial(self._first_axis.axis, inputs, together, self._send(inputs, [-1]))

    def _with_first(self, rows: RowTrial) -> RowTrial:
        return replace(rows, first=self._send(rows.inputs, [0]))

    def _with_reordered(self, rows: RowTrial) -> RowTrial:
        """Adds the calls that show whether the model only ranks or numbers the rows."""
        result = self._judge(rows)
        if not result.suspect or result.effect is RowEffect.REFUSED:
            return rows
        rows = replace(rows, reversed=self._send(rows.inputs, range(self._count)[::-1]))
        if result.effect is RowEffect.MIXED:
            return replace(rows, copies=self._send(rows.inputs, [-1] * self._count))
        return rows

    def _with_shared_inputs(self, rows: RowTrial) -> Iterator[RowTrial]:
        """Trials that show no fault once some inputs, such as one query for all rows, are left unchanged."""
        names = rows.inputs
        sizes = range(len(names) - 1, 0, -1)
        subsets = itertools.chain.from_iterable(itertools.combinations(names, size) for size in sizes)
        end = time.monotonic() + _SEARCH_SECONDS + 10 * rows.last.reply.seconds
        for subset in itertools.islice(subsets, _MOST_SUBSETS):
            if time.monotonic() > end:
                return
            fewer = self._trial_of(subset)
            result = self._judge(fewer)
            if result.suspect or result.effect is RowEffect.REFUSED:
                continue
            if _floats_differ(rows) and not _floats_differ(fewer):
                continue  # these inputs do not affect the scores, like a key that is passed through
            alone = (self._judge(self._trial_of((name,))) for name in names if name not in subset)
            if not any(each.effect is RowEffect.MIXED for each in alone):
                yield fewer

    def _trial_of(self, inputs: tuple[str, ...]) -> RowTrial:
        rows = self._pair(inputs)
        return self._with_reordered(self._with_first(rows)) if rows.together.reply.ok else rows

    def _judge(self, rows: RowTrial) -> RowResult:
        skip = {*random_outputs(self._trial), *changed_outputs(self._trial, self._differ)}
        return judge_rows(rows, self._trial.signature, self._differ, skip)

    def _send(self, inputs: Sequence[str], numbers: Sequence[int]) -> Call:
        request = self._request(inputs, numbers)
        for call in self._sent:
            if call.request.same_inputs(request):
                return call
        self._sent.append(self._caller.predict(request))
        return self._sent[-1]

    def _request(self, inputs: Sequence[str], numbers: Sequence[int]) -> Request:
        selected = {name: self._rows[name][list(numbers)] for name in inputs}
        label = f"{len(numbers)} rows together" if len(numbers) > 1 else "one row alone"
        # Marked as invented, so that a refusal is not reported as a refusal of the user's request.
        return Request(self._chosen.signature, {**self._chosen.inputs, **selected}, Origin.INVENTED, label)


def _floats_differ(rows: RowTrial) -> bool:
    """Whether the two rows, each alone, got different floats."""
    first = rows.first.reply.outputs if rows.first else {}
    return any(
        is_inexact(dtype_of(value)) and not np.array_equal(value, first.get(name, value))
        for name, value in rows.last.reply.outputs.items()
    )
