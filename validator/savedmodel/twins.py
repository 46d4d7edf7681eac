"""Signatures that are one function under two names, as Keras's `serve` and `serving_default` are."""

from validator.savedmodel.graph import CallStyle, Ref
from validator.savedmodel.model import DEFAULT_SIGNATURE, SavedModel, Signature


def twins(model: SavedModel) -> dict[str, str]:
    """The name of each signature that repeats another, with the name of that other."""
    names = sorted(model.signatures, key=lambda name: name != DEFAULT_SIGNATURE)
    forms = [_form(model, model.signatures[name]) for name in names]
    firsts = {name: names[forms.index(form)] for name, form in zip(names, forms, strict=True) if form}
    return {name: first for name, first in firsts.items() if name != first}


def _form(model: SavedModel, signature: Signature) -> tuple[object, ...] | None:
    """All that decides its answers, if it is one call of a function, as in every TensorFlow 2 export."""
    results = {name: Ref.parse(spec.tensor) for name, spec in signature.outputs.items()}
    makers = {ref.node for ref in results.values()}
    node = model.graph.main.nodes.get(makers.pop()) if len(makers) == 1 else None
    call = model.graph.call(node) if node is not None else None
    if node is None or call is None or call.style is not CallStyle.PLAIN:
        return None
    fed = {Ref.parse(spec.tensor): (name, str(spec)) for name, spec in signature.inputs.items()}
    arguments = [fed.get(ref, ref) for ref in map(Ref.parse, node.input)]
    positions = {name: ref.position for name, ref in results.items()}
    body = call.bodies[0]
    function = body.arguments, body.results, body.nodes
    return signature.method, signature.defaults, arguments, positions, function
