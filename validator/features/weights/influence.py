"""Which of a model's weights an answer depends on, and which of those are not finite."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from validator.inputs.invent.flow import Flow, Frame, Op
from validator.savedmodel import ops
from validator.savedmodel.graph import Graph
from validator.savedmodel.influence import outputs_from_nodes, outputs_from_variables
from validator.savedmodel.model import SavedModel, Signature, Site
from validator.savedmodel.producers import state_of
from validator.savedmodel.weights import Values, Weights

LAYERS = re.compile(r".*MatMul|Einsum|.*Conv")

_KEEP_VALUES = ops.names("ReadVariableOp Cast Transpose Reshape Gather GatherV2 ResourceGather")


@dataclass(frozen=True)
class BadWeight:
    name: str
    values: Values
    constant: Site | None = None  # None for a variable


def bad_weights(model: SavedModel, signature: Signature, weights: Weights) -> Iterator[BadWeight]:
    """Masks and bounds are infinite on purpose, and a constant may hold NaN for a missing value.

    So those count only where a layer multiplies by them.
    """
    for name, values in weights.read_by(signature).items():
        has_nan = values.nans and not _means_unset(values, signature)
        if has_nan or (values.none_is_finite and _feeds_a_layer(model.graph, _nodes_of(model.graph, name))):
            yield BadWeight(name, values)
    for site, values in weights.constants.items():
        if _feeds_a_layer(model.graph, [site]):
            yield BadWeight(site.node, values, site)


def behind_outputs(model: SavedModel, signature: Signature, variables: Sequence[str]) -> list[str]:
    """The variables that the signature reads, from the first on that an output depends on. Empty if none."""
    read = [name for name in variables if name in signature.variables]
    if not read or not outputs_from_variables(model, signature, read):
        return []
    while not outputs_from_variables(model, signature, read[:1]) and len(read) > 1:
        read = read[1:]
    return read


def affecting_outputs(model: SavedModel, signature: Signature, bad: Sequence[BadWeight]) -> list[BadWeight]:
    """The variables among them that an output depends on, or else the first such constant."""
    variables = {weight.name: weight for weight in bad if weight.constant is None}
    if names := behind_outputs(model, signature, list(variables)):
        return [variables[name] for name in names]

    def is_behind_an_output(sites: Sequence[Site]) -> bool:
        wanted = set(sites)
        return bool(outputs_from_nodes(model, signature, lambda body, node: Site.of(body, node) in wanted))

    constants = {weight.constant: weight for weight in bad if weight.constant}
    if not constants or not is_behind_an_output(list(constants)):
        return []
    return [next(weight for site, weight in constants.items() if is_behind_an_output([site]))]


def _means_unset(values: Values, signature: Signature) -> bool:
    """A graph may keep NaN in an optional setting, and test for it."""
    return values.count == 1 and not signature.needs.ops.keys().isdisjoint({"IsNan", "IsFinite"})


def _nodes_of(graph: Graph, variable: str) -> list[Site]:
    nodes = (node for node in graph.main.nodes.values() if node.op in ops.VARIABLES)
    return [Site.of(graph.main, node) for node in nodes if state_of(node, graph.main).name == variable]


def _feeds_a_layer(graph: Graph, sites: Sequence[Site]) -> bool:
    flow = Flow(graph)
    reached = [
        Op(Frame(graph.functions[site.function] if site.function else graph.main), site.node)
        for site in sites
    ]
    for op in reached:
        for use in (use for output in flow.outputs(op) for use in flow.uses(output)):
            if LAYERS.match(use.op.type):
                return True
            if use.op.type in _KEEP_VALUES and use.op not in reached:
                reached.append(use.op)
    return False
