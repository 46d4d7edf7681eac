"""Two sets of answers to the same requests: from two images, or from two versions of a model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from validator.calls.trial import Call, Trial
from validator.core.compare import Mismatch
from validator.core.tensors import Tensor, dtype_of, is_inexact
from validator.features.comparing import differences, uncomparable
from validator.features.facts import Facts
from validator.features.update.answers import Answers
from validator.inputs.request import Origin

MANY_ROWS = 20
_CLASS_SCORES = re.compile(r"logit|prob|score", re.IGNORECASE)
_TIE = 1e-4  # of the top score; classes that are closer change places with any order of arithmetic


@dataclass(frozen=True)
class Pair:
    """One request's answers, and how ours differs from the first one."""

    ours: Call
    first: Call
    by_own_precision: Sequence[Mismatch]  # beyond what our server's arithmetic explains
    by_first_precision: Sequence[Mismatch]

    @property
    def rows(self) -> int:
        lengths = {len(output) for output in self.first.reply.outputs.values() if output.ndim}
        return max(lengths, default=1)

    @property
    def wrong(self) -> list[Mismatch]:
        """The floats that differ by more than either server's arithmetic explains."""
        outputs = {mismatch.output for mismatch in self.by_first_precision}
        return [each for each in self.by_own_precision if each.inexact and each.output in outputs]

    @property
    def rounded(self) -> list[Mismatch]:
        return [each for each in (*self.by_own_precision, *self.by_first_precision) if each.inexact]


@dataclass(frozen=True)
class Count:
    changed: int
    total: int
    what: str  # such as `labels changed`

    def __str__(self) -> str:
        return f"{self.changed:,} of {self.total:,} {self.what}"


def unsteady_outputs(facts: Facts, ours: Trial, first: Facts, theirs: Trial) -> set[str]:
    """Those that can change from one request to the next, on either side."""
    stateful = (name for each in (ours, theirs) for name in each.signature.needs.stateful_outputs)
    return {*uncomparable(facts, ours), *uncomparable(first, theirs), *stateful}


def pairs_of(facts: Facts, ours: Answers, first: Facts, theirs: Answers, skip: set[str]) -> list[Pair]:
    """Of the requests that both answered."""
    return [
        Pair(
            own,
            other,
            differences(facts, ours.trial, own.reply.outputs, other.reply.outputs, skip),
            differences(first, theirs.trial, own.reply.outputs, other.reply.outputs, skip),
        )
        for own, other in zip(ours.calls, theirs.calls, strict=False)
        if own.reply.ok
    ]


def changed_labels(pairs: Sequence[Pair], skip: set[str]) -> list[Count]:
    """For the user's requests and for the others, if the signature has labels."""
    given = [pair for pair in pairs if pair.first.request.origin is Origin.GIVEN]
    others = [pair for pair in pairs if pair.first.request.origin is not Origin.GIVEN]
    counts = []
    for where, group in ((" on your requests", given), (" on invented requests", others)):
        each = [_rows_with_another_label(pair, skip) for pair in group]
        if total := sum(len(changed) for changed in each):
            counts.append(Count(sum(int(changed.sum()) for changed in each), total, f"labels changed{where}"))
    return counts


def _rows_with_another_label(pair: Pair, skip: set[str]) -> Tensor:
    """For each row, whether an output that is no float changed. With none such, whether its top class did."""
    first = {name: value for name, value in pair.first.reply.outputs.items() if name not in skip}
    changed = np.zeros(pair.rows, bool)
    if any(not is_inexact(dtype_of(value)) for value in first.values()):
        for mismatch in filter(lambda each: not each.inexact, pair.by_own_precision):
            changed[slice(None) if mismatch.rows is None else mismatch.rows] = True
        return changed
    scores = [name for name, value in first.items() if holds_class_scores(name, value, pair.rows)]
    for name in scores:
        ours = pair.ours.reply.outputs.get(name)
        if ours is not None and ours.shape == first[name].shape:
            changed |= _has_another_top_class(ours.astype(float), first[name].astype(float))
    return changed if scores else changed[:0]


def holds_class_scores(name: str, output: Tensor, rows: int) -> bool:
    if output.ndim != 2 or len(output) != rows or output.shape[1] < 2 or output.dtype.kind == "c":
        return False
    values = output.astype(float)
    are_probabilities = (values >= 0).all() and np.allclose(values.sum(axis=1), 1, atol=0.01)
    return bool(are_probabilities or _CLASS_SCORES.search(name))


def _has_another_top_class(ours: Tensor, first: Tensor) -> Tensor:
    top, chosen = first.max(axis=1), first[np.arange(len(first)), ours.argmax(axis=1)]
    with np.errstate(invalid="ignore"):
        return np.asarray(top - chosen > _TIE * np.abs(top))
