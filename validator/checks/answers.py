"""What the checks of answers have in common."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from validator.core.compare import Mismatch, Tolerance, coarser, compare
from validator.core.findings import Platform
from validator.core.tensors import Tensors, dtype_of
from validator.facts.changes import changed_outputs, random_outputs
from validator.facts.facts import Facts
from validator.facts.trial import Call, Trial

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
    facts: Facts, trial: Trial, got: Tensors, expected: Tensors, skip: Collection[str] = ()
) -> list[Mismatch]:
    tolerance = Tolerance(facts.options.rtol, facts.options.atol)
    found = compare(got, expected, tolerance, skip)
    if not any(mismatch.inexact for mismatch in found):
        return found
    # Only now is it worth a walk over the graph, to see how precisely the model computes.
    return compare(got, expected, replace(tolerance, precisions=_precisions(facts, trial)), skip)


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


def training_cause(trial: Trial) -> str | None:
    if site := trial.signature.needs.batch_statistics:
        return (
            "The model was exported in training mode, so batch normalization uses the statistics "
            f"of the request and not those that it learned: see {site}."
        )
    return None
