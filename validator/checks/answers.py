"""What the checks of answers have in common."""

from collections.abc import Collection
from dataclasses import replace

from validator.core.compare import Mismatch, Tolerance, compare
from validator.core.tensors import Tensors, dtype_of
from validator.facts.facts import Facts
from validator.facts.trial import Call, Trial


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
    mixed = facts.command_line is not None and facts.command_line.text("mixed_precision") == "bfloat16"
    precision = "bfloat16" if mixed else trial.precision
    return compare(got, expected, replace(tolerance, precision=precision), skip)


def changes(facts: Facts, trial: Trial) -> dict[str, Mismatch]:
    """The outputs that changed when one request was repeated."""
    found: dict[str, Mismatch] = {}
    for call in trial.repeats:
        if trial.chosen and call.reply.ok:
            mismatches = differences(
                facts, trial, call.reply.outputs, trial.chosen.first.reply.outputs, found
            )
            found |= {mismatch.output: mismatch for mismatch in mismatches}
    return found


def uncomparable(facts: Facts, trial: Trial) -> set[str]:
    """The outputs for which two answers to one request may rightly differ."""
    needs = trial.signature.needs
    return set(trial.signature.outputs) if needs.writes else {*needs.random_outputs, *changes(facts, trial)}
