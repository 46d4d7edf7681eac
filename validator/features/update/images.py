"""With several images: whether each gives the answers that the first one gives."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from validator.calls.trial import Trial
from validator.core.compare import differing_rows
from validator.core.findings import Finding, Status
from validator.core.text import counted, listing
from validator.features.answers import parity
from validator.features.check import Check, passed, problem, skipped, warning
from validator.features.comparing import (
    at_full_precision,
    differences,
    doubt,
    never_rounded,
    tolerance_hint,
)
from validator.features.facts import Facts
from validator.features.update.answers import Answers, FirstImage, ImageAnswers
from validator.features.update.pairs import MANY_ROWS, Count, Pair, changed_labels, pairs_of, unsteady_outputs
from validator.inputs.request import Origin

_RARE = 0.01  # of the rows; so few can differ because a value fell on the other side of a threshold
_NOT_ROUNDING = (
    "The difference is too large to be rounding. This image's release or its settings change the result."
)
_STAY = "Compare the two images' flags and variables, or stay on the first image."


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
    skip = unsteady_outputs(facts, trial, first, theirs.trial)
    if skip >= set(trial.signature.outputs):
        return skipped(trial.subject, "Not compared: its answers change from one request to the next")
    calls = list(zip(answers.calls, theirs.calls, strict=False))
    pairs = pairs_of(facts, answers, first, theirs, skip)
    labels = changed_labels(pairs, skip)
    changed = [str(count) for count in labels if count.changed]
    evidence = [*(labels if len(labels) > 1 else ()), *_examples(pairs, name)]
    if skip:
        evidence.append(f"not compared: {listing(sorted(skip))}")

    def report(status: Status, counts: Sequence[object], cause: str, fix: str) -> Finding:
        summary = f"The answers differ from {name}'s: {', and '.join(map(str, counts))}"
        return problem(status, trial.subject, summary, cause=cause, fix=fix, evidence=evidence)

    wrong, rounded = _rows(pairs, beyond_rounding=True), _rows(pairs, beyond_rounding=False)
    if answers.checksum != theirs.checksum and (changed or rounded.changed):
        cause = "The two images hold different models."
        fix = "To compare only the servers, give both the same model with --model."
        return report(Status.WARN, [*changed, rounded], cause, fix)
    if wrong.changed:
        status, cause, fix = _judge_floats(facts, trial, first, theirs.trial, pairs, wrong)
        return report(status, [*changed, wrong], cause, fix)
    most_changed = any(count.total >= MANY_ROWS and 2 * count.changed > count.total for count in labels)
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
        return warning(
            trial.subject,
            f"{len(refused):,} of {len(calls):,} requests that {name} answers fail here",
            cause="This image refuses them because of its release, its flags or its limits.",
            fix="Check whether your clients send such requests.",
            evidence=refused[:2],
        )
    rows = counted(wrong.total, "row")
    but = f", except for {listing(sorted(skip))}, which can change between requests" if skip else ""
    same = passed(trial.subject, f"The same answers as {name}, on {rows}{but}", evidence=[*labels, *evidence])
    return replace(same, partial=bool(skip))


def _judge_floats(
    facts: Facts, trial: Trial, first: Facts, first_trial: Trial, pairs: Sequence[Pair], wrong: Count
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


def _rows(pairs: Sequence[Pair], *, beyond_rounding: bool) -> Count:
    changed = sum(
        differing_rows(pair.wrong if beyond_rounding else pair.rounded, pair.rows) for pair in pairs
    )
    return Count(changed, sum(pair.rows for pair in pairs), "rows have other values")


def _examples(pairs: Sequence[Pair], name: str) -> list[str]:
    """The worst difference of each output."""
    found = [(each, pair) for pair in pairs for each in (*pair.by_own_precision, *pair.by_first_precision)]
    worst = {each.output: (each, pair) for each, pair in sorted(found, key=lambda item: item[0].distance)}
    return [f"against {name}, {pair.first.request.label}: {each.text}" for each, pair in worst.values()][:3]
