"""Whether answers change with the request, and only with the request."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from validator.calls.changes import constant_floats, has_constant_labels, unexplained_changes, unsteady_floats
from validator.calls.trial import Trial
from validator.core.findings import Basis, Finding, Status
from validator.core.tensors import dtype_name, is_inexact
from validator.core.text import listing
from validator.features.check import AnswerCheck, Check, Uses, passed, skipped, warning
from validator.features.comparing import changes, tolerance_hint
from validator.features.facts import Facts
from validator.features.reference.facts import reference_for
from validator.features.weights.influence import LAYERS
from validator.features.weights.steps import weights_of
from validator.inputs.invent.flow import Flow
from validator.inputs.invent.uses import final_uses
from validator.savedmodel.graph import attribute
from validator.savedmodel.influence import outputs_from_inputs, outputs_from_variables
from validator.savedmodel.model import Site
from validator.savedmodel.ops import CONDITIONALS
from validator.savedmodel.packages import is_core_op

_TRAINING_LAYERS = re.compile(  # as they are named in a graph
    r"dropout|gaussian_noise|random_(flip|rotation|zoom|translation|crop|contrast|brightness)", re.IGNORECASE
)
_STEPS = re.compile(  # ops that give one value for a wide range of inputs
    r"""Less|Greater|Equal|NotEqual|Is(Nan|Inf|Finite)|Arg(Max|Min)|TopK|.*NonMaxSuppression|Bucketize
    |.*Bound|Round|Rint|Floor|Ceil|Sign|Maximum|Minimum|ClipByValue|Relu6|Tanh|OneHot|LookupTableFind
    |.*String|.*Regex|.*Quant|XlaCallModule""",
    re.VERBOSE,
)
_SATURATED = 1e-6  # from 0 or from 1
_PROOF_OF_SATURATION = 6  # different requests, which then include zeros and large values
_LARGEST_USUAL_INPUT = 100
_LOAD_THE_WEIGHTS = "Export the model after its trained weights have been loaded."


@AnswerCheck(
    "probe.repeat", "The same request gets the same answer.", requires=("probe.answer", "probe.finite")
)
def repeat(facts: Facts, trial: Trial) -> Iterator[Finding]:
    changed = changes(facts, trial)
    counters = _counters(trial, list(changed))
    if names := [name for name in changed if name not in counters]:
        summary = f"The answer changes from call to call, in {listing(names)}"
        finding = _unsteady(trial, names, summary, Basis.LIVE, [changed[name].text for name in names[:2]])
        if faulty := [changed[name] for name in names if name in _servers_fault(facts, trial)]:
            finding = replace(finding, status=Status.FAIL, fix=f"{finding.fix}{tolerance_hint(faulty)}")
        yield finding
    elif names := _may_change(trial):
        yield _unsteady(trial, names, f"The answer can change from call to call, in {listing(names)}")
    elif trial.repeats:
        but = f", except for the count of requests in {listing(counters)}" if counters else ""
        yield passed(trial.subject, f"The same answer {len(trial.repeats) + 1} times{but}")


def _servers_fault(facts: Facts, trial: Trial) -> set[str]:
    """The floats whose change the graph cannot explain. With a reference, parity.reference judges them."""
    if not trial.model.has_graph or (trial.chosen and reference_for(facts, trial.chosen).outputs is not None):
        return set()
    has_custom_op = not all(map(is_core_op, trial.signature.needs.ops))  # it may be random
    return set() if has_custom_op else unexplained_changes(trial)


def _unsteady(
    trial: Trial, names: Sequence[str], summary: str, basis: Basis = Basis.MODEL, evidence: Sequence[str] = ()
) -> Finding:
    needs = trial.signature.needs
    random = [needs.random_outputs[name] for name in names if name in needs.random_outputs]
    state = [needs.stateful_outputs[name] for name in names if name in needs.stateful_outputs]
    if state:
        cause = (
            f"The model keeps state between requests, in {state[0]}. "
            "All clients share it, so they change each other's answers."
        )
        fix = "In the export script, take the state as an input, and return the new state as an output."
    elif random:
        cause = f"It depends on the random op {random[0]}."
        fix = "If that is not intended, the model is in training mode: export with training=False."
    elif not trial.model.has_graph:
        cause = "The model is random or keeps state, or the URL leads to servers with different weights."
        fix = "To find out which, pass the model with --model."
    else:
        cause = "No random op and no stored state was found that would explain it."
        fix = "Set TF_DETERMINISTIC_OPS=1 in the server, or try another image."
    return warning(trial.subject, summary, basis, cause=cause, fix=fix, evidence=evidence)


def _counters(trial: Trial, changed: Sequence[str]) -> list[str]:
    """The outputs, beside the answer proper, that only count the requests or their rows."""
    needs = trial.signature.needs
    counters = [name for name in changed if name in needs.stateful_outputs and _counts_up(trial, name)]
    if not counters or len(counters) == len(trial.signature.outputs):
        return []
    from_inputs = outputs_from_inputs(trial.model, trial.signature)
    return [name for name in counters if name not in from_inputs]


def _counts_up(trial: Trial, name: str) -> bool:
    if (chosen := trial.chosen) is None:
        return False
    calls = [call for call in (chosen.first, chosen.rest, *trial.repeats) if call and call.reply.ok]
    values = [np.unique(call.reply.outputs.get(name, ())) for call in calls]
    if any(value.size != 1 or value.dtype.kind not in "iuf" or value[0] % 1 for value in values):
        return False
    steps = [later.item() - earlier.item() for earlier, later in itertools.pairwise(values)]
    return min(steps, default=0) > 0 and min(steps) in {1, *chosen.request.row_counts}


def _may_change(trial: Trial) -> list[str]:
    """Outputs behind a training layer or recurrent state, which may have repeated only by chance.

    A label can repeat by chance. A float counts only if it did change, by less than the tolerance.
    """
    signature, needs = trial.signature, trial.signature.needs
    if not CONDITIONALS.isdisjoint(needs.ops):
        return []
    training = {name for name, site in needs.random_outputs.items() if _is_training_layer(site)}
    state = {name for name, site in needs.stateful_outputs.items() if _holds_floats(trial, site)}
    names = training | state
    floats = {name for name in names if is_inexact(signature.outputs[name].dtype)}
    changed_by_a_layer = training & unsteady_floats(trial)
    return sorted(names) if floats.issubset(changed_by_a_layer) else []


def _is_training_layer(site: Site) -> bool:
    """TensorFlow 1, whose ops are in no function, turns dropout off by its rate and not by a branch."""
    return site.function is not None and bool(_TRAINING_LAYERS.search(site.node))


def _holds_floats(trial: Trial, site: Site) -> bool:
    node = None if site.function else trial.model.graph.main.nodes.get(site.node)
    if node is None or "dtype" not in node.attr:
        return False
    return is_inexact(dtype_name(attribute(node, "dtype").type)) and bool(attribute(node, "shape").shape.dim)


@Check(
    "probe.varies",
    "Different requests get different numbers.",
    ("probe.answer", "model.init"),
    uses=Uses.MANY_REQUESTS,
)
def varies(facts: Facts, trial: Trial) -> Iterator[Finding]:
    count = len(trial.different_requests())
    floats = [name for name, spec in trial.signature.outputs.items() if is_inexact(spec.dtype)]
    if count < 2:
        return
    if not floats:
        yield from _untrained_labels(facts, trial, count)
        return
    constant = constant_floats(trial)
    if constant and (finding := _constant(facts, trial, constant, count)):
        yield finding
    elif len(constant) < len(floats):
        yield passed(trial.subject, "Different requests get different numbers")
    else:
        summary = f"The same numbers for {count} different requests, which may be normal for this model"
        yield skipped(trial.subject, summary)


def _untrained_labels(facts: Facts, trial: Trial, count: int) -> Iterator[Finding]:
    """A sound model may give one label to all our requests, and may have some matrices of zeros."""
    model, signature = trial.model, trial.signature
    values = weights_of(facts, model).read_by(signature)
    matrices = [name for name, each in values.items() if each.is_matrix]
    if not matrices or not all(values[name].all_zero for name in matrices) or not has_constant_labels(trial):
        return
    if names := outputs_from_variables(model, signature, matrices) & outputs_from_inputs(model, signature):
        summary = f"The same answer in {listing(sorted(names))} for all {count} different requests"
        cause = f"Every weight is zero in {listing(matrices, 3)}."
        yield warning(trial.subject, summary, cause=cause, fix=_LOAD_THE_WEIGHTS)


def _constant(facts: Facts, trial: Trial, names: list[str], count: int) -> Finding | None:
    """None if the outputs are constant by design, or may be so only for the inputs that were tried."""
    model, signature = trial.model, trial.signature
    from_inputs = outputs_from_inputs(model, signature)
    values = weights_of(facts, model).read_by(signature)
    zeros = [name for name, each in values.items() if each.all_zero]
    if len(zeros) < len(signature.variables):  # a bias may well be zero
        zeros = [name for name in zeros if values[name].is_matrix]
    from_zeros = outputs_from_variables(model, signature, zeros) if zeros else set()
    has_layers = any(map(LAYERS.match, signature.needs.ops))
    floats = {name for name, spec in signature.outputs.items() if is_inexact(spec.dtype)}
    fix = _LOAD_THE_WEIGHTS
    if zeroed := [name for name in names if name in from_zeros & from_inputs]:
        names, cause = zeroed, f"Every weight is zero in {listing(zeros, 3)}."
    elif lone := [name for name in names if _is_softmax_of_one(trial, name)]:
        names, cause = lone, "The last op is a softmax over a single unit, which always gives 1."
        fix = "Use a sigmoid for one unit, and train the model again."
    elif floats - set(names) or signature.needs.batch_statistics:  # probe.rows names that cause
        return None
    elif not from_inputs and has_layers:
        cause = "No output depends on an input: the graph computes on constants."
        fix = (
            "In the export script, make the function use its arguments, and not a sample input defined "
            "outside it."
        )
    elif from_inputs & floats and count >= _PROOF_OF_SATURATION and _is_saturated(trial, names):
        cause = "The last op, a sigmoid or a softmax, is saturated: it gives exactly 0 or 1 for every input."
        fix = (
            "Check whether training diverged, or had only one class. "
            "If the model needs particular inputs, pass them with --inputs."
        )
    elif from_inputs & floats and not _may_saturate(trial, names, has_layers):
        cause = "With these weights the input has no effect."
        cause += " Every ReLU of a layer may output zero." if "Relu" in signature.needs.ops else ""
        fix = "Check the checkpoint in Python. If the model needs particular inputs, pass them with --inputs."
    else:
        return None
    summary = f"The same numbers in {listing(names)} for all {count} different requests"
    return warning(trial.subject, summary, cause=cause, fix=fix)


def _is_softmax_of_one(trial: Trial, name: str) -> bool:
    spec, flow = trial.signature.outputs[name], Flow(trial.model.graph)
    maker = flow.maker(flow.place(spec.tensor))
    return maker is not None and maker.type == "Softmax" and (spec.shape or ())[-1:] == (1,)


def _is_saturated(trial: Trial, names: Sequence[str]) -> bool:
    """False if the model subtracts a large mean from an input: our values alone may then saturate it."""
    signature, flow = trial.signature, Flow(trial.model.graph)
    for spec in signature.inputs.values():
        for (op, slot), _ in final_uses(flow, flow.place(spec.tensor)):
            mean = flow.constant(op.input(1 - slot)) if op.type == "Sub" else 0
            if mean is None or np.abs(mean).max(initial=0) > _LARGEST_USUAL_INPUT:
                return False
    makers = (flow.maker(flow.place(signature.outputs[name].tensor)) for name in names)
    return all(op and op.type in ("Sigmoid", "Softmax") for op in makers) and _is_at_the_ends(trial, names)


def _may_saturate(trial: Trial, names: Sequence[str], has_layers: bool) -> bool:
    ops = trial.signature.needs.ops
    if any(map(_STEPS.match, ops)) or ("Relu" in ops and not has_layers):
        return True
    return _is_at_the_ends(trial, names) and not ops.keys().isdisjoint({"Sigmoid", "Softmax", "Exp"})


def _is_at_the_ends(trial: Trial, names: Sequence[str]) -> bool:
    outputs = trial.answered[0].first.reply.outputs
    numbers = np.abs(np.concatenate([outputs[name].astype(complex).ravel() for name in names]))
    return bool(np.minimum(numbers, np.abs(numbers - 1)).max() < _SATURATED)
