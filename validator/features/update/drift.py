"""How far the new version's answers are from the baseline's. A retrained model is meant to differ."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from validator.core.compare import differing_rows
from validator.core.findings import Finding
from validator.core.tensors import Tensor, dtype_of, is_inexact
from validator.core.text import counted, listing
from validator.features.check import Check, Uses, failure, passed, skipped, warning
from validator.features.facts import Facts
from validator.features.update.answers import Answers
from validator.features.update.pairs import (
    MANY_ROWS,
    Pair,
    changed_labels,
    holds_class_scores,
    pairs_of,
    unsteady_outputs,
)
from validator.features.update.rehearsal import Rehearsal
from validator.inputs.request import Origin

_REVERSED = -0.5  # a rank correlation
_RESCALED = 10  # times the standard deviation
_FAR_OUTSIDE, _MANY_OUTSIDE = 0.1, 0.05  # of [0, 1]: by how much, and what share of the values


@dataclass(frozen=True)
class _Floats:
    """One output's values from both versions, where the shapes agree and the baseline's are finite."""

    old: Tensor
    new: Tensor
    are_scores: bool  # one for each row, or for each class
    rows: int

    @classmethod
    def of(cls, name: str, pairs: Sequence[Pair]) -> "_Floats":
        both = [(pair.first.reply.outputs[name], pair.ours.reply.outputs[name], pair.rows) for pair in pairs]
        both = [(old, new, rows) for old, new, rows in both if old.shape == new.shape]
        are_scores = all(old.size == rows or holds_class_scores(name, old, rows) for old, _, rows in both)
        old, new = _joined([each[0] for each in both]), _joined([each[1] for each in both])
        finite = np.isfinite(old)
        return cls(old[finite], new[finite], are_scores, sum(rows for *_, rows in both))

    @property
    def rank_correlation(self) -> float | None:
        if not self.are_scores or self.rows < MANY_ROWS or not (np.ptp(self.old) and np.ptp(self.new) > 0):
            return None
        return float(np.corrcoef(_ranks(self.old), _ranks(self.new))[0, 1])


@Check(
    "update.drift",
    "The answers are of the same kind as those of --baseline, and within --max-drift of them.",
    ("model.baseline", "probe.answer", "update.clients"),
    uses=Uses.MANY_REQUESTS,
    asked_by=("max_drift",),
)
def drift(facts: Facts, rehearsal: Rehearsal) -> Iterator[Finding]:
    for answers in rehearsal.answers:
        with np.errstate(all="ignore"):
            finding = _judged(facts, answers)
        yield finding


def _judged(facts: Facts, answers: Answers) -> Finding:
    assert answers.first
    subject, old, limit = answers.trial.subject, answers.first, facts.options.max_drift
    skip = unsteady_outputs(facts, answers.trial, facts, old.trial)
    skip |= old.trial.signature.outputs.keys() ^ answers.trial.signature.outputs.keys()
    pairs = pairs_of(facts, answers, facts, old, skip)
    names = [name for name in old.trial.signature.outputs if name not in skip]
    if not (pairs and names):
        why = "its answers change from one request to the next" if pairs else "no request got both answers"
        return skipped(subject, f"Not compared with --baseline: {why}")
    real = [pair for pair in pairs if pair.first.request.origin is Origin.GIVEN]
    rows = sum(pair.rows for pair in real or pairs)
    where = f"on {counted(rows, 'real row' if real else 'invented row')}"
    figures = {name: _figures(name, real or pairs, pairs) for name in names}
    worst = max(names, key=lambda name: figures[name][0])
    most, words = figures[worst]
    labels = changed_labels(real or pairs, skip)
    evidence = [*(f"{name}: {text}" for name, (_, text) in figures.items()), *labels]
    evidence += [f"not compared: {listing(sorted(skip))}"] if skip else []
    kinds = [change for name in names if (change := _change_of_kind(name, pairs))]
    if limit is not None and most > limit:
        return failure(
            subject,
            f"{worst} drifts {most:.3g} from --baseline {where}, and --max-drift is {limit:g}",
            cause=kinds[0] if kinds else "The new version's answers have moved further than you allow.",
            fix="Check the training data and the export. If the change is meant, raise --max-drift.",
            evidence=evidence,
        )
    if kinds:
        return warning(
            subject,
            f"The answers are of another kind than those of --baseline (drift {most:.3g} {where})",
            cause=" ".join(kinds[:3]),
            fix="Export the output as the baseline did, or update the clients that read it first.",
            evidence=evidence,
        )
    summary = f"The same answers as --baseline, {where}"
    if most:
        top = f"; {labels[0].changed:,} labels changed" if labels and "labels" not in words else ""
        summary = f"{worst}{' (changed most)' if len(names) > 1 else ''} {where}: {words}{top}"
    return replace(passed(subject, summary, evidence=evidence), partial=bool(skip))


def _is_float(name: str, pairs: Sequence[Pair]) -> bool:
    outputs = (call.reply.outputs[name] for call in (pairs[0].first, pairs[0].ours))
    return all(is_inexact(dtype_of(output)) and output.dtype.kind != "c" for output in outputs)


def _figures(name: str, pairs: Sequence[Pair], all_pairs: Sequence[Pair]) -> tuple[float, str]:
    """One output's drift, and the words for it. A difference that is only rounding is none."""
    rows = sum(pair.rows for pair in pairs)
    changed = sum(
        differing_rows([each for each in pair.by_own_precision if each.output == name], pair.rows)
        for pair in pairs
    )
    if not changed:
        return 0, "the same"
    values = _Floats.of(name, pairs) if _is_float(name, pairs) else None
    if values is None or values.rows < rows or not values.old.size:
        what = "labels changed" if values is None else "rows changed"
        return min(changed / rows, 1), f"drift {min(changed / rows, 1):.3g}, {changed:,} of {rows:,} {what}"
    change = np.nan_to_num(np.abs(values.new - values.old), nan=math.inf, posinf=math.inf)
    spread = values.old.std() or _Floats.of(name, all_pairs).old.std()  # a few equal rows have none
    amount = float(change.mean() / spread) if spread else math.inf
    high = np.percentile(change, 99, method="higher")
    words = f"drift {amount:.3g}, mean change {change.mean():.3g}, p99 {high:.3g}"
    correlation = values.rank_correlation
    return amount, words if correlation is None else f"{words}, rank correlation {correlation:.3f}"


def _change_of_kind(name: str, pairs: Sequence[Pair]) -> str | None:
    if not _is_float(name, pairs) or not (values := _Floats.of(name, pairs)).old.size:
        return None
    old, new = values.old, values.new
    if not np.isfinite(new).all():
        return f"{name} has NaN or Inf where the baseline has numbers."
    if values.rows < MANY_ROWS:
        return None
    ranges = (
        f"It was from {old.min():.3g} to {old.max():.3g}, and is now from {new.min():.3g} to {new.max():.3g}."
    )
    if values.are_scores and _are_probabilities(old) and _are_unbounded(new):
        return f"{name} has left [0, 1], as when probabilities become logits. {ranges}"
    if values.are_scores and _are_probabilities(new) and _are_unbounded(old):
        return f"{name} now stays in [0, 1], as when logits become probabilities. {ranges}"
    if (correlation := values.rank_correlation) is not None and correlation < _REVERSED:
        return f"{name} ranks in the opposite order: the rank correlation is {correlation:.2f}."
    if old.std() and not 1 / _RESCALED < new.std() / old.std() < _RESCALED:
        return f"{name} has another scale. {ranges}"
    return None


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return np.concatenate([np.empty(0), *(tensor.astype(float).ravel() for tensor in tensors)])


def _are_probabilities(values: Tensor) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1)


def _are_unbounded(values: Tensor) -> bool:
    return bool(np.mean((values < -_FAR_OUTSIDE) | (values > 1 + _FAR_OUTSIDE)) >= _MANY_OUTSIDE)


def _ranks(values: Tensor) -> Tensor:
    """Equal values share their mean rank."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - counts / 2)[places])
