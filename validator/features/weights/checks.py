"""Whether the weights that the server ends up with can give right answers."""

from collections.abc import Iterator, Sequence

from validator.core.findings import Basis, Finding, Status
from validator.core.text import listing
from validator.features.check import Check, FileCheck, Uses, failure, passed, problem, warning
from validator.features.facts import Facts
from validator.features.weights.influence import BadWeight, affecting_outputs, bad_weights, behind_outputs
from validator.features.weights.steps import weights_of
from validator.savedmodel.loading import init_ops
from validator.savedmodel.reassignment import Reassignment

_NEW_VALUES = {
    Reassignment.RANDOM: "gets random values",
    Reassignment.OTHER_CONSTANT: "gets a constant that is not the checkpoint's",
    Reassignment.UNKNOWN_VALUE: "gets a value that we could not compare with the checkpoint's",
}


@Check(
    "model.weights",
    "No weight that an answer depends on is NaN.",
    ("model.variables",),
    uses=Uses.MODEL_FILES,
    basis=Basis.MODEL,
)
def nan(facts: Facts) -> Iterator[Finding]:
    for subject, served, signature in facts.signatures():
        weights = weights_of(facts, served.model)
        bad = list(bad_weights(served.model, signature, weights))
        wholly_bad = [weight for weight in bad if weight.values.none_is_finite]
        if found := affecting_outputs(served.model, signature, wholly_bad):
            infinite = " or infinite" if any(weight.values.infinities for weight in found) else ""
            yield failure(
                subject,
                f"Every value is NaN{infinite} in the {_weights(found)}",
                cause="Training diverged before this checkpoint was saved. "
                "A label or an id computed from NaN looks like any other answer.",
                fix="Export a checkpoint from before the loss became NaN.",
                evidence=[_nan_count(weight) for weight in found[:3]],
            )
        elif found := affecting_outputs(served.model, signature, bad):
            yield warning(
                subject,
                f"Some values are NaN in the {_weights(found)}",
                cause="A request that uses those values, such as one row of an embedding, "
                "gets NaN or a label computed from NaN.",
                fix="Export a checkpoint without NaN. If no request can use them, set them to 0.",
                evidence=[_nan_count(weight) for weight in found[:3]],
            )
        elif weights.read_by(signature):
            yield passed(subject, "No NaN in the variables that the answers depend on")


def _nan_count(weight: BadWeight) -> str:
    values = weight.values
    infinite = f", and {values.infinities:,} are infinite" if values.infinities else ""
    return f"{weight.name}: {values.nans:,} of {values.count:,} values are NaN{infinite}"


def _weights(found: Sequence[BadWeight]) -> str:
    if found[0].constant:
        return f"constant {found[0].name}"
    return _variables([weight.name for weight in found])


def _variables(names: Sequence[str]) -> str:
    return f"variable{'s' if len(names) > 1 else ''} {listing(names, 3)}"


@FileCheck(
    "model.init",
    "The init op, which the server runs when it loads the model, does not overwrite the weights.",
    ("model.variables",),
)
def init(facts: Facts) -> Iterator[Finding]:
    for subject, served, signature in facts.signatures():
        found = weights_of(facts, served.model).reassignments
        proven = [name for name in sorted(found) if found[name] is not Reassignment.UNKNOWN_VALUE]
        names = behind_outputs(served.model, signature, proven)
        status = Status.FAIL if names else Status.WARN
        if names := names or behind_outputs(served.model, signature, sorted(found)):
            op = listing(f"`{name}`" for name in init_ops(served.model.meta_graph))
            yield problem(
                status,
                subject,
                f"The init op {op} overwrites the restored {_variables(names)}",
                cause="The server runs the init op after it has restored the checkpoint, "
                "so it does not answer with the weights that were saved.",
                fix="Export with main_op=tf.group(tf.tables_initializer(), "
                "tf.local_variables_initializer()). Leave out tf.global_variables_initializer(), "
                "which tf.saved_model.main_op.main_op() includes.",
                evidence=[
                    f"{name} {_NEW_VALUES[found[name]]}, from {served.model.reassigned[name]}"
                    for name in names[:3]
                ],
            )
