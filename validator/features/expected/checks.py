"""Whether the server gives the answers that the user recorded."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from validator.calls.served import ServedModel
from validator.calls.trial import Trial
from validator.core.compare import Mismatch, differing_rows
from validator.core.findings import SERVER, Finding
from validator.core.tensors import Tensors, dtype_of, is_inexact
from validator.core.text import counted, listing
from validator.features.check import AnswerCheck, failure, passed, skipped, unverified
from validator.features.comparing import differences, doubt, tolerance_hint, uncomparable
from validator.features.facts import Facts
from validator.inputs.request import Expectation
from validator.launch.record import LaunchRecord
from validator.serving.reply import Address

_MOST_OUTPUTS_SHOWN = 3
_SMALL = 1e-3  # for a smaller value, the default --atol of float32 is over 1% of it


@dataclass(frozen=True)
class _Result:
    """One request's answer against the expected one."""

    expectation: Expectation
    mismatches: Sequence[Mismatch]

    @property
    def rows(self) -> int:
        """Outputs that share no first axis count as one row."""
        lengths = {value.shape[:1] for value in self.expectation.outputs.values()}
        return max((*lengths.pop(), 1)) if len(lengths) == 1 else 1

    def wrong_rows(self, output: str | None = None) -> int:
        found = (each for each in self.mismatches if output in (None, each.output))
        return min(self.rows, differing_rows(found, self.rows))


@AnswerCheck("parity.expected", "The server gives the answers in the --expect file.", asked_by=("expect",))
def expected(facts: Facts, launch: LaunchRecord) -> Iterator[Finding]:
    if not launch.ready:
        return
    if facts.models and facts.models[0].unserved:
        yield _unserved(facts.models)
    trials = {trial.subject: trial for trial in facts.trials}
    for subject, served, signature in facts.signatures():
        expectations = [each for each in served.expectations if each.request.signature == signature.name]
        if not expectations:
            continue
        trial = trials.get(subject)
        results = _results(facts, trial, expectations) if trial else []
        if trial and any(result.mismatches for result in results):
            yield _failure(facts, trial, results)
        elif trial and len(results) == len(expectations):
            yield _small_difference(facts, trial, expectations) or _agreement(trial, results)
        else:
            missing = f"{len(expectations) - len(results):,} of {len(expectations):,}"
            yield skipped(subject, f"Not compared: {missing} requests got no answer", "probe.answer")


def _unserved(models: Sequence[ServedModel]) -> Finding:
    counts = Counter(models[0].unserved)
    return unverified(
        SERVER,
        "Expected answers for a model or version that is not served were not compared",
        None,
        cause=f"The server loads only {listing(str(served.subject) for served in models)}.",
        fix="Serve that model and version, or else correct or remove model_name and model_version.",
        evidence=[f"{path} has {count:,} for {_named(address)}" for (path, address), count in counts.items()],
    )


def _named(address: Address) -> str:
    parts = {"model": address.model or None, "version": address.version, "label": address.label}
    return ", ".join(f"{kind} {value}" for kind, value in parts.items() if value is not None)


def _results(
    facts: Facts, trial: Trial, expectations: Sequence[Expectation], *, strict: bool = False
) -> list[_Result]:
    answers = {exchange.request: exchange.first.reply.outputs for exchange in trial.answered}
    return [
        _Result(
            each,
            differences(facts, trial, _as_recorded(answers[each.request], each), each.outputs, strict=strict),
        )
        for each in expectations
        if each.request in answers
    ]


def _as_recorded(outputs: Tensors, expectation: Expectation) -> Tensors:
    return {name: value.ravel() for name, value in outputs.items()} if expectation.flat else outputs


def _agreement(trial: Trial, results: Sequence[_Result]) -> Finding:
    recorded = {name for result in results for name in result.expectation.outputs}
    others = sorted(trial.signature.outputs.keys() - recorded)
    summary = f"The answers are as expected, in {counted(sum(result.rows for result in results), 'row')}"
    if others:
        summary += f"; the file has no expected values for {listing(others)}"
    return replace(passed(trial.subject, summary), partial=bool(others))


def _small_difference(facts: Facts, trial: Trial, expectations: Sequence[Expectation]) -> Finding | None:
    """A warning for a difference that the default --atol hides, because the values are very small."""
    if facts.options.atol is not None:
        return None
    found = [
        each for result in _results(facts, trial, expectations, strict=True) for each in result.mismatches
    ]
    largest = _largest_floats(expectations)
    for name in (name for name in largest if 0 < largest[name] < _SMALL):
        stricter = facts.including(replace(facts.options, atol=largest[name] * _SMALL))
        results = _results(stricter, trial, expectations)
        found += (each for result in results for each in result.mismatches if each.output == name)
    return doubt(trial, "the expected ones", found) if found else None


def _largest_floats(expectations: Sequence[Expectation]) -> dict[str, float]:
    largest: dict[str, float] = {}
    for name, value in (item for each in expectations for item in each.outputs.items()):
        if is_inexact(dtype_of(value)):
            size = np.abs(value[np.isfinite(value)]).max(initial=0)
            largest[name] = max(largest.get(name, 0), float(size))
    return largest


def _failure(facts: Facts, trial: Trial, results: Sequence[_Result]) -> Finding:
    total = sum(result.rows for result in results)
    wrong = sum(result.wrong_rows() for result in results)
    worst: dict[str, tuple[Mismatch, _Result]] = {}
    for result in results:
        for mismatch in result.mismatches:
            if mismatch.output not in worst or mismatch.distance > worst[mismatch.output][0].distance:
                worst[mismatch.output] = mismatch, result
    evidence = []
    for name, (mismatch, result) in list(worst.items())[:_MOST_OUTPUTS_SHOWN]:
        count = sum(each.wrong_rows(name) for each in results)
        example = "the worst" if mismatch.inexact else "the first"
        where = result.expectation.request.label
        evidence.append(f"{name} differs in {counted(count, 'row')}; {example}, at {where}: {mismatch.text}")
    cause, fix = _advice(facts, trial, [mismatch for mismatch, _ in worst.values()])
    summary = f"The answers differ from the expected ones in {wrong:,} of {counted(total, 'row')}"
    return failure(trial.subject, summary, cause=cause, fix=fix, evidence=evidence)


def _advice(facts: Facts, trial: Trial, worst: Sequence[Mismatch]) -> tuple[str, str]:
    """The cause and the fix."""
    if varying := sorted(uncomparable(facts, trial) & {mismatch.output for mismatch in worst}):
        return (
            f"The value of {listing(varying)} is random, or changes from call to call.",
            "Export the model with training=False. If the change is intended, "
            "remove that output from the --expect file.",
        )
    return (
        "The model, the server's release or its settings differ from those that gave the recorded answers.",
        "Check that this is the model that you meant to deploy. If the change is intended, "
        f"record the answers again with --write-expected.{tolerance_hint(worst)}",
    )
