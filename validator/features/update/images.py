"""With several images: whether each gives the answers that the first one gives."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from validator.calls.trial import Call, Trial
from validator.core.compare import Mismatch
from validator.core.findings import Basis, Finding, Status
from validator.core.tensors import Tensor, dtype_of, is_inexact
from validator.core.text import listing
from validator.features.answers import parity
from validator.features.check import Check, passed, problem, skipped
from validator.features.comparing import (
    at_full_precision,
    differences,
    doubt,
    never_rounded,
    tolerance_hint,
    uncomparable,
)
from validator.features.facts import Facts
from validator.features.update.answers import Answers, FirstImage, ImageAnswers
from validator.inputs.request import Origin

_CLASS_SCORES = re.compile(r"logit|prob|score", re.IGNORECASE)
_TIE = 1e-4  # of the top score; classes that are closer change places with any order of arithmetic
_RARE = 0.01  # of the rows; so few can differ because a value fell on the other side of a threshold
_MANY_ROWS = 20
_NOT_ROUNDING = (
    "The difference is too large to be rounding. This image's release or its settings change the result."
)
_STAY = "Compare the two images' flags and variables, or stay on the first image."


@dataclass(frozen=True)
class _Pair:
    """One request's answers, and how this image's differs from the first's."""

    ours: Call
    first: Call
    by_own_precision: Sequence[Mismatch]  # beyond what this image's arithmetic explains
    by_first_precision: Sequence[Mismatch]

    @property
    def rows(self) -> int:
        lengths = {len(output) for output in self.first.reply.outputs.values() if output.ndim}
        return max(lengths, default=1)

    @property
    def wrong(self) -> list[Mismatch]:
        """The floats that differ by more than either image's arithmetic explains."""
        outputs = {mismatch.output for mismatch in self.by_first_precision}
        return [each for each in self.by_own_precision if each.inexact and each.output in outputs]

    @property
    def rounded(self) -> list[Mismatch]:
        return [each for each in (*self.by_own_precision, *self.by_first_precision) if each.inexact]


@dataclass(frozen=True)
class _Count:
    changed: int
    total: int
    what: str  # such as `labels changed`

    def __str__(self) -> str:
        return f"{self.changed:,} of {self.total:,} {self.what}"


def _is_first_image(facts: Facts) -> bool:
    """It has nothing to be compared with. The validations on the other images check it."""
    return facts.job.several_images and facts.get(FirstImage) is None


@Check(
    "parity.images",
    "Each further --image gives the answers that the first one gives.",
    ("probe.answer",),
    silence_passes=_is_first_image,
)
def images(facts: Facts, first_image: FirstImage, found: ImageAnswers | None) -> Iterator[Finding]:
    first = first_image.facts
    name = first.runtime.image or first.deployment.image or "the first image"
    gathered = {answers.trial.subject: answers for answers in found.by_signature} if found else {}
    for trial in filter(lambda trial: trial.answered, facts.trials):
        answers = gathered.get(trial.subject)
        if answers and answers.first and answers.calls:
            yield _compared(facts, answers, first, answers.first, name)
        else:
            yield skipped(trial.subject, f"Not compared: no request was answered both here and on {name}")


def _compared(facts: Facts, answers: Answers, first: Facts, theirs: Answers, name: str) -> Finding:
    trial = answers.trial
    skip = uncomparable(facts, trial) | uncomparable(first, theirs.trial)
    skip |= trial.signature.needs.stateful_outputs.keys()
    if skip >= set(trial.signature.outputs):
        return skipped(trial.subject, "Not compared: its answers change from one request to the next")
    calls = list(zip(answers.calls, theirs.calls, strict=False))
    pairs = [
        _Pair(
            ours,
            other,
            differences(facts, trial, ours.reply.outputs, other.reply.outputs, skip),
            differences(first, theirs.trial, ours.reply.outputs, other.reply.outputs, skip),
        )
        for ours, other in calls
        if ours.reply.ok
    ]
    labels = _labels(pairs, skip)
    changed = [str(count) for count in labels if count.changed]
    evidence = [*(labels if len(labels) > 1 else ()), *_examples(pairs, name)]
    if skip:
        evidence.append(f"not compared: {listing(sorted(skip))}")

    def report(status: Status, counts: Sequence[object], cause: str, fix: str) -> Finding:
        summary = f"The answers differ from {name}'s: {', and '.join(map(str, counts))}"
        return problem(status, trial.subject, summary, Basis.LIVE, cause=cause, fix=fix, evidence=evidence)

    wrong, rounded = _rows(pairs, beyond_rounding=True), _rows(pairs, beyond_rounding=False)
    if answers.checksum != theirs.checksum and (changed or rounded.changed):
        cause = "The two images hold different models."
        fix = "To compare only the servers, give both the same model with --model."
        return report(Status.WARN, [*changed, rounded], cause, fix)
    if wrong.changed:
        status, cause, fix = _judge_floats(facts, trial, first, theirs.trial, pairs, wrong)
        return report(status, [*changed, wrong], cause, fix)
    most_changed = any(count.total >= _MANY_ROWS and 2 * count.changed > count.total for count in labels)
    is_precise = at_full_precision(facts, trial) and at_full_precision(first, theirs.trial)
    if (most_changed and is_precise) or never_rounded(
        trial, [each for pair in pairs for each in pair.by_own_precision]
    ):
        return report(Status.FAIL, changed, _NOT_ROUNDING, _STAY)
    if rounded.changed:
        cause = "One image computes less precisely, as with --mixed_precision=bfloat16 or TF32 on a GPU."
        fix = "Measure the model's accuracy on this image, or turn the lower precision off."
        return report(Status.WARN, changed or [rounded], cause, fix)
    if changed:
        cause = "Labels and ids can change when nearly equal scores are rounded differently."
        return report(
            Status.WARN, changed, cause, "Measure the model's accuracy on this image before you switch."
        )
    for pair in pairs:
        outputs = pair.ours.reply.outputs, pair.first.reply.outputs
        if doubts := differences(facts, trial, *outputs, skip, strict=True):
            return doubt(trial, f"{name}'s", doubts)
    if refused := [ours for ours, _ in calls if not ours.reply.ok]:
        return problem(
            Status.WARN,
            trial.subject,
            f"{len(refused):,} of {len(calls):,} requests that {name} answers fail here",
            Basis.LIVE,
            cause="This image refuses them because of its release, its flags or its limits.",
            fix="Check whether your clients send such requests.",
            evidence=refused[:2],
        )
    rows = f"{wrong.total:,} {'row' if wrong.total == 1 else 'rows'}"
    but = f", except for {listing(sorted(skip))}, which can change between requests" if skip else ""
    same = passed(
        trial.subject, f"The same answers as {name}, on {rows}{but}", Basis.LIVE, [*labels, *evidence]
    )
    return replace(same, partial=bool(skip))


def _judge_floats(
    facts: Facts, trial: Trial, first: Facts, first_trial: Trial, pairs: Sequence[_Pair], wrong: _Count
) -> tuple[Status, str, str]:
    """The status, cause and fix for floats that differ beyond rounding."""
    if _reference(first, first_trial) is Status.FAIL and _reference(facts, trial) is Status.PASS:
        cause = "This image agrees with TensorFlow in Python, and the first one does not."
        return Status.WARN, cause, "Tell the model's clients that their answers will change."
    only_invented = all(pair.first.request.origin is Origin.INVENTED for pair in pairs if pair.wrong)
    if only_invented and wrong.changed < _RARE * wrong.total:
        cause = "Only a few invented rows differ, as when rounding moves a value across a threshold."
        return Status.WARN, cause, "Compare on real requests, with --inputs."
    return Status.FAIL, _NOT_ROUNDING, _STAY + tolerance_hint([each for pair in pairs for each in pair.wrong])


def _reference(facts: Facts, trial: Trial) -> Status | None:
    return next((each.status for each in parity.reference.judge(facts) if each.scope == trial.subject), None)


def _rows(pairs: Sequence[_Pair], *, beyond_rounding: bool) -> _Count:
    changed = sum(_rows_in(pair.wrong if beyond_rounding else pair.rounded, pair.rows) for pair in pairs)
    return _Count(changed, sum(pair.rows for pair in pairs), "rows have other values")


def _rows_in(mismatches: Sequence[Mismatch], total: int) -> int:
    return len({row for each in mismatches for row in (range(total) if each.rows is None else each.rows)})


def _labels(pairs: Sequence[_Pair], skip: set[str]) -> list[_Count]:
    """For the user's requests and for the others, if the signature has labels."""
    given = [pair for pair in pairs if pair.first.request.origin is Origin.GIVEN]
    others = [pair for pair in pairs if pair.first.request.origin is not Origin.GIVEN]
    counts = []
    for where, group in ((" on your requests", given), (" on invented requests", others)):
        each = [_changed_labels(pair, skip) for pair in group]
        if total := sum(len(changed) for changed in each):
            counts.append(
                _Count(sum(int(changed.sum()) for changed in each), total, f"labels changed{where}")
            )
    return counts


def _changed_labels(pair: _Pair, skip: set[str]) -> Tensor:
    """For each row, whether an output that is no float changed. With none such, whether its top class did."""
    first = {name: value for name, value in pair.first.reply.outputs.items() if name not in skip}
    changed = np.zeros(pair.rows, bool)
    if any(not is_inexact(dtype_of(value)) for value in first.values()):
        for mismatch in filter(lambda each: not each.inexact, pair.by_own_precision):
            changed[slice(None) if mismatch.rows is None else mismatch.rows] = True
        return changed
    scores = [name for name, value in first.items() if _holds_class_scores(name, value, pair.rows)]
    for name in scores:
        ours = pair.ours.reply.outputs.get(name)
        if ours is not None and ours.shape == first[name].shape:
            changed |= _has_another_top_class(ours.astype(float), first[name].astype(float))
    return changed if scores else changed[:0]


def _holds_class_scores(name: str, output: Tensor, rows: int) -> bool:
    if output.ndim != 2 or len(output) != rows or output.shape[1] < 2 or output.dtype.kind == "c":
        return False
    values = output.astype(float)
    are_probabilities = (values >= 0).all() and np.allclose(values.sum(axis=1), 1, atol=0.01)
    return bool(are_probabilities or _CLASS_SCORES.search(name))


def _has_another_top_class(ours: Tensor, first: Tensor) -> Tensor:
    top, chosen = first.max(axis=1), first[np.arange(len(first)), ours.argmax(axis=1)]
    with np.errstate(invalid="ignore"):
        return np.asarray(top - chosen > _TIE * np.abs(top))


def _examples(pairs: Sequence[_Pair], name: str) -> list[str]:
    """The worst difference of each output."""
    found = [(each, pair) for pair in pairs for each in (*pair.by_own_precision, *pair.by_first_precision)]
    worst = {each.output: (each, pair) for each, pair in sorted(found, key=lambda item: item[0].distance)}
    return [f"against {name}, {pair.first.request.label}: {each.text}" for each, pair in worst.values()][:3]
