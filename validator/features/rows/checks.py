"""Whether each row of a request gets the answer that it gets alone."""

from collections.abc import Iterator
from functools import partial

from validator.calls.trial import RowTrial, Trial
from validator.core.findings import Basis, Finding, Status
from validator.core.tensors import dtype_name, is_inexact
from validator.core.text import listing
from validator.features.check import Check, Uses, failure, passed, skipped, warning
from validator.features.comparing import TRAINING_FIX, differences, training_cause, uncomparable
from validator.features.facts import Facts
from validator.features.rows.effects import RowEffect, RowResult, judge_rows
from validator.inputs.invent.flow import Flow, Frame, Op
from validator.savedmodel.graph import attribute
from validator.savedmodel.model import Site
from validator.savedmodel.ops import CONDITIONALS

_NO_BATCH = "Rows were not compared, because the first axis does not seem to be a batch"
_REASONS = {
    RowEffect.RANKED: f"{_NO_BATCH}: the model ranks the rows",
    RowEffect.POSITIONAL: f"{_NO_BATCH}: a row's answer depends on its position",
    RowEffect.POOLED: "Rows were not compared: no output that can be compared has one result for each input "
    "row",
}
_REDUCTIONS = ("Mean", "Sum", "Max", "Min", "Prod", "Cumsum", "Cumprod", "EuclideanNorm", "ArgMax", "ArgMin")
_PADDING = ("RaggedTensorToTensor", "SparseToDense")
_SOFTMAX = ("Softmax", "LogSoftmax")
_INDEPENDENT = "Each row of a batch gets the same answer as when it is sent alone"
_MIXED = "A row's answer depends on the other rows in the request"


@Check(
    "probe.rows",
    f"{_INDEPENDENT}.",
    ("probe.answer", "probe.finite", "server.batching"),
    uses=Uses.MANY_REQUESTS,
)
def rows(facts: Facts, trial: Trial) -> Iterator[Finding]:
    finding = _from_answers(facts, trial, trial.rows) if trial.rows else None
    if finding is None or finding.status in (Status.PASS, Status.SKIP):
        finding = _from_graph(trial) or finding
    if finding:
        yield finding


def _from_answers(facts: Facts, trial: Trial, calls: RowTrial) -> Finding:
    differ = partial(differences, facts, trial)
    result = judge_rows(calls, trial.signature, differ, uncomparable(facts, trial))
    cause = training_cause(trial)
    if result.effect is RowEffect.MIXED and cause and (result.suspect or _always_trains(trial)):
        fix = f"{TRAINING_FIX} If the model is meant to work this way, pass --ignore probe.rows."
        return failure(trial.subject, _MIXED, cause=cause, fix=fix, evidence=[result.evidence])
    if result.suspect:
        return _warning(trial, calls, result)
    if result.effect is not RowEffect.INDEPENDENT:
        other = f"{_NO_BATCH}: the input may be one sound, image or sequence"
        return skipped(trial.subject, _REASONS.get(result.effect, other))
    shared = [name for name in calls.together.request.inputs if name not in calls.inputs]
    evidence = [f"the same for all rows: {listing(shared)}"] if shared else []
    return passed(trial.subject, _INDEPENDENT, evidence=evidence)


def _warning(trial: Trial, calls: RowTrial, result: RowResult) -> Finding:
    if result.effect is RowEffect.REFUSED:
        answered, refused = calls.last, calls.together
        if refused.reply.ok:
            answered, refused = refused, answered
        summary = (
            f"The signature takes {_rows(calls.size(answered))}, and refuses {_rows(calls.size(refused))}"
        )
        cause = (
            f"It declares any number of rows for {listing(calls.inputs)}, but an op in the graph works only "
            "for a fixed number."
        )
        squeeze = ", and give tf.squeeze an axis" if "Squeeze" in trial.signature.needs.ops else ""
        fix = (
            f"In the export script, use -1 or tf.shape(x)[0] for the batch size{squeeze}. "
            "Or declare the fixed size in the signature."
        )
    elif result.effect is RowEffect.IGNORED:
        summary = "A request with several rows gets an answer for only one row"
        cause = "The graph takes one row of its input, as x[0] does, and the server reports a success."
        fix = (
            "In the export script, compute on every row, with tf.map_fn if needed. "
            "Or declare a batch size of 1 in the signature."
        )
    else:
        summary = _MIXED
        causes, fixes = zip(*_ways_to_mix(trial), strict=True)
        cause = " ".join(causes)
        fix = f"In the export script, {'; '.join(fixes)}. "
        fix += "If the first axis is not a batch, pass --ignore probe.rows."
    return warning(trial.subject, summary, cause=cause, fix=fix, evidence=[result.evidence])


def _ways_to_mix(trial: Trial) -> list[tuple[str, str]]:
    """Each cause that the graph has, with its fix."""
    used, ways = trial.signature.needs.ops, []
    on_features = "run that op along the axis of the features, most often axis=-1"
    if site := next(_reductions_of_rows(trial), None):
        ways.append((f"{site} runs along the first axis.", on_features))
    if site := next((used[op] for op in _PADDING if op in used), None):
        cause = f"{site} pads short rows to the longest in the request, and the padding may count as data."
        ways.append((cause, "mask the padding, or pad every row to one fixed length"))
    if not ways and (site := next((used[op] for op in _SOFTMAX if op in used), None)):
        ways.append((f"{site} may run along the first axis.", on_features))
    return ways or [("The graph combines values from different rows.", "compute each row by itself")]


def _reductions_of_rows(trial: Trial) -> Iterator[Site]:
    """Only reductions of floats count, since integers are reduced to compute shapes."""
    graph = trial.model.graph
    flow, bodies = Flow(graph), [graph.main]
    for body in bodies:
        for node in body.nodes.values():
            if body is graph.main and node.name not in trial.signature.nodes:
                continue
            if call := graph.call(node):
                bodies += [callee for callee in call.bodies if callee not in bodies]
            elif node.op in _REDUCTIONS and is_inexact(dtype_name(attribute(node, "T").type)):
                axes = flow.integers(Op(Frame(body), node.name).input(1))
                if axes and 0 in axes:
                    yield Site.of(body, node)


def _from_graph(trial: Trial) -> Finding | None:
    """The answers cannot show training mode if the batch size is fixed, or the labels happen to agree."""
    if not _always_trains(trial):
        return None
    summary = "Batch normalization uses each request's own statistics"
    return warning(trial.subject, summary, Basis.MODEL, cause=training_cause(trial), fix=TRAINING_FIX)


def _always_trains(trial: Trial) -> bool:
    """In a graph with branches, the op that normalizes in training mode may never run."""
    needs = trial.signature.needs
    return needs.batch_statistics is not None and CONDITIONALS.isdisjoint(needs.ops)


def _rows(count: int) -> str:
    return "one row" if count == 1 else f"{count} rows"
