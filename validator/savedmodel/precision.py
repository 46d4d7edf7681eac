"""How precisely each output is computed: no more precisely than any step behind it, whatever its dtype."""

from functools import partial

from validator.core.tensors import dtype_name, is_inexact
from validator.savedmodel import ops
from validator.savedmodel.graph import Body, Node, attribute
from validator.savedmodel.influence import outputs_from_nodes
from validator.savedmodel.model import SavedModel, Signature

_ONLY_MOVE = ops.ALIASES | ops.names("""
    Reshape Transpose ExpandDims Squeeze StridedSlice Slice ConcatV2 Pack Unpack Split SplitV Tile
""")


def output_precisions(model: SavedModel, signature: Signature) -> dict[str, str]:
    """The coarsest float type that each output's values were rounded to. Takes a walk for each type."""
    dtypes = ["float16", "bfloat16"]
    if any(spec.dtype in ("float64", "complex128") for spec in signature.outputs.values()):
        dtypes.insert(0, "float32")
    precisions: dict[str, str] = {}
    for dtype in dtypes:
        precisions |= dict.fromkeys(outputs_from_nodes(model, signature, partial(_rounds_to, dtype)), dtype)
    return precisions


def exact_outputs(model: SavedModel, signature: Signature) -> set[str]:
    """The outputs with no floats behind them, such as token ids. Takes a walk."""
    exact = {name for name, spec in signature.outputs.items() if not is_inexact(spec.dtype)}
    return exact - outputs_from_nodes(model, signature, _may_use_floats)


def _may_use_floats(_body: Body, node: Node) -> bool:
    dtypes = (dtype_name(attribute(node, key).type) for key in ("T", "SrcT", "dtype") if key in node.attr)
    return node.op == "XlaCallModule" or any(map(is_inexact, dtypes))


def _rounds_to(dtype: str, _body: Body, node: Node) -> bool:
    """Weights and inputs that are only stored in a coarse type are the same on every machine."""
    key = "DstT" if node.op == "Cast" else "T"
    return key in node.attr and node.op not in _ONLY_MOVE and dtype_name(attribute(node, key).type) == dtype
