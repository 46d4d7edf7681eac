"""What the checks of answers have in common."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from validator.calls.changes import changed_outputs, random_outputs
from validator.calls.trial import Call, Trial
from validator.core.compare import Differ, Mismatch, Tolerance, coarser, compare
from validator.core.findings import Finding, Platform
from validator.core.tensors import Tensors, dtype_of
from validator.features.check import warning
from validator.features.facts import Facts
from validator.savedmodel.precision import exact_outputs

TRAINING_FIX = "In the export script, call the model with training=False."

_MATRIX_OPS = re.compile(
    r"MatMul|Einsum|Conv[23]D|Conv$|XlaConv|XlaDot|XlaCallModule|RNN|LSTM|GRU|Matrix.*Solve|MatrixInverse"
)


def describe(call: Call) -> str:
    inputs = ", ".join(
        f"{name} {dtype_of(value)} {list(value.shape)}" for name, value in call.request.inputs.items()
    )
    return f"{call.request.label}, over {call.transport}: {inputs or 'no inputs'}"


def differences(
    facts: Facts,
    trial: Trial,
    got: Tensors,
    expected: Tensors,
    skip: Collection[str] = (),
    *,
    strict: bool = False,
) -> list[Mismatch]:
    tolerance = Tolerance(facts.options.rtol, facts.options.atol, strict=strict)
    found = compare(got, expected, tolerance, skip)
    if not any(mismatch.inexact for mismatch in found):
        return found
    # Finding how precisely the model computes takes a walk over the graph, so it is done only now.
    return compare(got, expected, replace(tolerance, precisions=_precisions(facts, trial)), skip)


def tolerance_hint(wrong: Sequence[Mismatch]) -> str:
    """A sentence to end a fix with, if rounding could explain every difference."""
    if not all(mismatch.would_pass for mismatch in wrong):
        return ""
    worst = max(wrong, key=lambda mismatch: mismatch.distance)
    return f" If the difference is acceptable, {worst.output} passes with {worst.would_pass}."


def doubt(trial: Trial, other: str, found: Sequence[Mismatch]) -> Finding:
    """For differences that only a strict comparison finds."""
    return warning(
        trial.subject,
        f"Small values in {found[0].output} differ from {other}",
        cause="That is rounding if they are differences of larger values, and a wrong answer if not.",
        fix="Say how much difference is acceptable, with --atol.",
        evidence=[mismatch.text for mismatch in found[:3]],
    )


def never_rounded(trial: Trial, wrong: Sequence[Mismatch]) -> bool:
    """Whether one of these outputs is computed with no floats, so that rounding cannot change it."""
    exact = exact_outputs(trial.model, trial.signature) if wrong and trial.model.has_graph else set()
    return any(mismatch.output in exact for mismatch in wrong)


def at_full_precision(facts: Facts, trial: Trial) -> bool:
    return coarser("float32", *_precisions(facts, trial).values()) == "float32"


def _precisions(facts: Facts, trial: Trial) -> dict[str, str]:
    """The coarsest arithmetic that the server uses for each output."""
    of_server = "tf32" if may_use_tf32(facts, trial) else "float64"
    if facts.command_line and facts.command_line.text("mixed_precision") == "bfloat16":
        of_server = "bfloat16"
    return {
        name: coarser(of_server, trial.precisions.get(name, of_server)) for name in trial.signature.outputs
    }


def may_use_tf32(facts: Facts, trial: Trial) -> bool:
    """From Ampere on, a GPU multiplies float32 matrices in TF32, for some batch sizes and not for others."""
    has_gpu = facts.gpu_evidence or (facts.deployment.url and facts.deployment.platform == Platform.CUDA)
    if not has_gpu or facts.env.get("NVIDIA_TF32_OVERRIDE") == "0":
        return False
    signature = trial.signature
    dtypes = {spec.dtype for spec in signature.outputs.values()} | {*trial.precisions.values()}
    may_multiply = not trial.model.has_graph or any(map(_MATRIX_OPS.search, signature.needs.ops))
    return bool(dtypes & {"float32", "complex64"}) and may_multiply


def changes(facts: Facts, trial: Trial) -> dict[str, Mismatch]:
    """The outputs that changed when one request was repeated."""
    return changed_outputs(trial, partial(differences, facts, trial))


def uncomparable(facts: Facts, trial: Trial) -> set[str]:
    """The outputs for which two answers to one request may rightly differ."""
    return {*random_outputs(trial), *changes(facts, trial)}


def steady_differences(facts: Facts, trial: Trial, also_skip: Collection[str] = ()) -> Differ:
    """For answers under load: without the outputs that may change, or the padding that a batch may add."""
    skip = {*uncomparable(facts, trial), *also_skip}
    pads = any(served.batching and served.batching.pads for served in facts.models)

    def differ(got: Tensors, expected: Tensors) -> list[Mismatch]:
        return [each for each in differences(facts, trial, got, expected, skip) if not (pads and each.padded)]

    return differ


def training_cause(trial: Trial) -> str | None:
    if site := trial.signature.needs.batch_statistics:
        return (
            "The model was exported in training mode, so batch normalization uses the statistics "
            f"of the request and not those that it learned: see {site}."
        )
    return None
