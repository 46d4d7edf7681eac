"""What the graph demands of the size of one axis of a tensor.

We follow the axis forwards for as long as we know where it goes. Each rule below handles a family
of ops: it notes what the op demands, and says where the axis is in the op's output.
"""

import math
from collections import deque
from collections.abc import Callable

from validator.inputs.invent.axes import Axis, Demands, Step
from validator.inputs.invent.flow import Flow, Place, Shape, Use
from validator.savedmodel.graph import attribute, text_attribute
from validator.savedmodel.ops import names

BUDGET = 3000


def demands_on(flow: Flow, start: Place, number: int, rank: int, budget: int = BUDGET) -> Demands:
    """`budget` bounds the ops visited; the nearest are visited first."""
    demands = Demands()
    todo, seen = deque([(start, Axis(number, rank))]), {(start, number)}
    while todo and budget > 0 and demands.exact is None:
        place, axis = todo.popleft()
        for use in flow.uses(place):
            budget -= 1
            if (after := _apply(flow, use, axis, demands)) is None:
                continue
            for output in flow.outputs(use.op):
                if (output, after.number) not in seen:
                    seen.add((output, after.number))
                    todo.append((output, after))
    return demands


def dense_width(flow: Flow, values: Place) -> int | None:
    """Values of varying number are often made dense, and then used as rows of one size. That size."""
    densifiers = (use.op for use in flow.uses(values) if use.op.type.endswith(("ToDense", "ToTensor")))
    place = next((output for op in densifiers for output in flow.outputs(op)), values)
    rank = len(flow.shape(place) or (None, None))
    return demands_on(flow, place, rank - 1, rank, budget=100).exact


def _apply(flow: Flow, use: Use, axis: Axis, demands: Demands) -> Axis | None:
    rule, any_slot = _RULES.get(use.op.type, (None, False))
    return rule(Step(flow, use.op, use.slot, axis, demands)) if rule and (any_slot or use.slot == 0) else None


def _at(shape: Shape, number: int) -> int | None:
    return shape[number] if -len(shape) <= number < len(shape) else None


def _same(step: Step) -> Axis:
    return step.axis


def _broadcast(step: Step) -> Axis:
    step.equates(step.from_end)
    others = [step.shape(slot) for slot in range(min(step.op.arity, 3)) if slot != step.slot]
    for shape in others:
        if _at(shape, step.from_end) != 1:
            step.exactly(_at(shape, step.from_end))
    rank = max([step.axis.rank, *map(len, others)])
    return step.moved(rank + step.from_end, rank)


def _channels(step: Step) -> Axis:
    first = text_attribute(step.op.node, "data_format").startswith("NC")
    if step.is_axis(1 if first else -1):
        step.exactly(_at(step.shape(1), 0))
    return step.axis


def _matmul(step: Step) -> Axis | None:
    if step.op.type == "MatMul" and not step.has_rank(2):
        return None
    node = step.op.node
    flipped = [attribute(node, f"transpose_{a}").b or attribute(node, f"adj_{x}").b for a, x in ("ax", "by")]
    inner = [-2 if flipped[0] else -1, -1 if flipped[1] else -2]
    if step.from_end == inner[step.slot % 2]:
        step.equates("inner")
        step.exactly(_at(step.shape(1 - step.slot), inner[1 - step.slot % 2]))
        return None
    if step.from_end < -2 or step.axis.rank < 2:
        return step.axis
    return step.moved(step.axis.rank - 2 + step.slot % 2, step.axis.rank)


def _einsum(step: Step) -> Axis | None:
    operands, _, result = text_attribute(step.op.node, "equation").partition("->")
    terms = operands.split(",")
    own = terms[step.slot % len(terms)]
    if "." not in own:
        step.has_rank(len(own))
    tail = own.rpartition(".")[2]
    if -step.from_end > len(tail):
        return None
    letter = tail[step.from_end]
    step.equates(letter)
    for slot, term in enumerate(terms):
        if slot != step.slot and letter in term.rpartition(".")[2]:
            step.exactly(_at(step.shape(slot), term.rindex(letter) - len(term)))
    return step.moved(result.index(letter), len(result)) if letter in result and "." not in result else None


def _window(step: Step) -> Axis | None:
    """Convolutions and pooling."""
    node, axis = step.op.node, step.axis
    if not step.has_rank(5 if "3D" in step.op.type else 4):
        return None
    first = text_attribute(node, "data_format").startswith("NC")
    kernel = () if "Pool" in step.op.type else step.shape(1)
    if step.is_axis(1 if first else -1):
        step.exactly(_at(kernel, -2))
        return None if kernel else axis
    if axis.number == 0:
        return axis
    stride, dilation, pool = (
        max(1, _at(tuple(attribute(node, name).list.i), axis.number) or 1)
        for name in ("strides", "dilations", "ksize")
    )
    span = ((_at(kernel, axis.number - 1 - first) or pool) - 1) * dilation + 1
    across = _at(step.shape(0), (5 if first else 3) - axis.number)  # 1 when it stands in for a 1-D one
    step.demands.picture |= axis.rank == 4 and across != 1
    step.demands.stride = max(step.demands.stride, min(axis.stride * stride, 128))
    if text_attribute(node, "padding") != "VALID":
        span = stride = min(stride, 128 // axis.stride or 1)
    else:
        step.at_least(span)
    return axis._replace(stride=axis.stride * stride, lost=axis.lost + max(0, span - stride) * axis.stride)


def _resize(step: Step) -> Axis | None:
    if step.has_rank(4) and step.axis.number in (1, 2):
        step.demands.picture = True
        return None
    return step.axis


def _pad(step: Step) -> Axis | None:
    pads = step.flow.integers(step.op.input(1)) or []
    if not pads or not step.has_rank(len(pads) // 2):
        return None
    both = [pad or 0 for pad in pads[2 * step.axis.number :][:2]]
    if step.op.type == "MirrorPad":
        step.at_least(max(both) + 1)
    return step.axis._replace(lost=step.axis.lost - sum(both) * step.axis.stride)


def _transpose(step: Step) -> Axis | None:
    order = step.flow.integers(step.op.input(1)) or []
    known = bool(order) and step.has_rank(len(order)) and step.axis.number in order
    return step.moved(order.index(step.axis.number), len(order)) if known else None


def _expand(step: Step) -> Axis | None:
    packs = step.op.type == "Pack"
    where = attribute(step.op.node, "axis").i if packs else step.flow.integer(step.op.input(1))
    if packs:
        step.equates(step.from_end)
    if where is None:
        return None
    rank = step.axis.rank + 1
    return step.moved(step.axis.number + (where % rank <= step.axis.number), rank)


def _squeeze(step: Step) -> Axis | None:
    gone = list(attribute(step.op.node, "squeeze_dims").list.i)
    if any(map(step.is_axis, gone)):
        step.exactly(1)
    return step.without(gone) if gone else None


def _unpack(step: Step) -> Axis | None:
    where = attribute(step.op.node, "axis").i
    if step.is_axis(where):
        step.exactly(attribute(step.op.node, "num").i)
    return step.without([where])


def _per_row(step: Step) -> Axis | None:
    """The list that tf.map_fn makes of a tensor, which we follow as if it were one row."""
    return step.without([0])


def _stack_rows(step: Step) -> Axis:
    return step.moved(step.axis.number + 1, step.axis.rank + 1)


def _store_row(step: Step) -> Axis | None:
    return step.axis if step.slot == 2 else None


def _reduce(step: Step) -> Axis | None:
    gone = [number for number in step.flow.integers(step.op.input(1)) or [] if number is not None]
    after = step.without(gone) if gone else None
    return step.axis if after and attribute(step.op.node, "keep_dims").b else after


def _concat(step: Step) -> Axis | None:
    where = step.flow.integer(step.op.input(-1))
    if where is None or step.is_axis(where):
        return None
    step.equates(step.from_end)
    for slot in range(min(step.op.arity - 1, 3)):
        if slot != step.slot and len(shape := step.shape(slot)) == step.axis.rank:
            step.exactly(shape[step.axis.number])
    return step.axis


def _split(step: Step) -> Axis | None:
    even = step.op.type == "Split"
    if step.slot != even:
        return None
    if not step.is_axis(step.flow.integer(step.op.input(0 if even else 2))):
        return step.axis
    parts = [part or 0 for part in step.flow.integers(step.op.input(1)) or []]
    if even:
        step.demands.multiple = math.lcm(step.demands.multiple, attribute(step.op.node, "num_split").i or 1)
    elif -1 in parts:
        step.at_least(sum(parts) + 2)
    else:
        step.exactly(sum(parts))
    return None


def _slice(step: Step) -> Axis | None:
    node = step.op.node
    begins, ends = (step.flow.integers(step.op.input(slot)) or [] for slot in (1, 2))
    shrink, ellipsis, new, open_begin, open_end = (
        attribute(node, f"{name}_mask").i for name in ("shrink_axis", "ellipsis", "new_axis", "begin", "end")
    )
    if not begins or len(begins) != len(ends):
        return None
    spanned = step.axis.rank - sum(not (ellipsis | new) >> entry & 1 for entry in range(len(begins)))
    source, kept, landed = 0, 0, None
    for entry in range(len(begins) + (not ellipsis)):  # what is not mentioned is kept, as by a last "..."
        bit = 1 << entry
        takes = max(spanned, 0) if ellipsis & bit or entry == len(begins) else int(not new & bit)
        if source <= step.axis.number < source + takes:
            if ellipsis & bit or entry == len(begins) or open_begin & open_end & bit & ~shrink:
                landed = kept + step.axis.number - source
            else:
                begin, end = begins[entry] or 0, 0 if (open_end | shrink) & bit else ends[entry] or 0
                step.at_least(min(max(begin + 1, -begin, 1 - end), 4096))
        source, kept = source + takes, kept + (0 if shrink & bit else max(takes, bool(new & bit)))
    return None if landed is None else step.moved(landed, kept)


def _gather(step: Step) -> Axis | None:
    where = step.flow.integer(step.op.input(2)) if step.op.type == "GatherV2" else 0
    if step.slot == 1:  # ids become vectors
        table = step.shape(0)
        return step.moved(step.axis.number, step.axis.rank + len(table) - 1) if table and not where else None
    picks = step.flow.integers(step.op.input(1))
    if step.slot == 0 and picks and step.is_axis(where):
        step.at_least(max(pick or 0 for pick in picks) + 1)
    return None


def _top(step: Step) -> None:
    if step.is_axis(-1):
        step.at_least(step.flow.integer(step.op.input(1)) or 1)


def _spectrogram(step: Step) -> None:
    if step.has_rank(2) and step.axis.number == 0:
        step.at_least(4 * attribute(step.op.node, "window_size").i)


def _square(step: Step) -> Axis:
    if step.from_end >= -2:
        step.equates("square")
    return step.axis


def _ensure(step: Step) -> Axis:
    for output in step.flow.outputs(step.op)[:1]:
        if (shape := step.flow.shape(output)) is not None and step.has_rank(len(shape)):
            step.exactly(shape[step.axis.number])
    return step.axis


def _reshape(step: Step) -> None:
    written = step.flow.integers(step.op.input(1)) or []
    target = [size if size and size > 0 else None for size in written]
    source = step.flow.shape(step.op.input(0)) or (None,) * step.axis.rank
    if not target or len(source) != step.axis.rank:
        return
    if written[1:] == [-1] and step.axis.added <= 8:  # flattened: what follows may know to what size
        for output in step.flow.outputs(step.op):
            target[1] = _flat_size(step.flow, output)
    aligned = len(source) <= len(target) and all(
        size in (None, other) for size, other in zip(source[::-1], target[::-1], strict=False)
    )
    if aligned and (len(source) == len(target) or source[-1]):
        step.exactly(target[step.from_end])
    elif None not in target[1:]:
        _share_out(step, source, target)


def _flat_size(flow: Flow, place: Place) -> int | None:
    demands = Demands()
    for use in flow.uses(place):
        if use.op.type != "Reshape":
            _apply(flow, use, Axis(1, 2), demands)
    return demands.exact


def _share_out(step: Step, source: Shape, target: list[int | None]) -> None:
    """The unknown axes, batch aside, must hold what the known ones leave: in equal shares, we guess."""
    batch = int(len(source) > 1 and source[0] is None and (target[0] is None or len(source) != 3))
    if step.axis.number < batch:
        return
    left = math.prod(filter(None, target)) / math.prod(filter(None, source[batch:]))
    unknown = source[batch:].count(None)
    if unknown and left > 1:
        share = round(left ** (1 / unknown))
        first = step.axis.number == source.index(None, batch)
        if share**unknown != left:
            share = int(left) if first else 1
        step.exactly(share)


_UNARY = """Abs Cast Ceil ClipByValue Cos Elu Erf Erfc Exp Floor LeakyRelu Log Log1p LogSoftmax LRN Neg
    Relu Relu6 Reciprocal Round Rsqrt Selu Sigmoid Sign Sin Softmax Softplus Softsign Sqrt Square Tanh
    ReverseV2 Cumsum AdjustContrastv2 AdjustHue AdjustSaturation RGBToHSV HSVToRGB LogicalNot
    TensorListGetItem StringToNumber StringToHashBucketFast StringLower StringStrip FakeQuantWithMinMaxVars"""
_BINARY = """Add AddN AddV2 Sub Mul Div RealDiv DivNoNan FloorDiv FloorMod Pow Maximum Minimum Atan2
    SquaredDifference Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr SelectV2"""
SQUARE_OPS = names("""Cholesky MatrixInverse MatrixDeterminant LogMatrixDeterminant MatrixSolve
    SelfAdjointEigV2 MatrixSquareRoot MatrixTriangularSolve""")

_Rule = Callable[[Step], Axis | None]
_FIRST_INPUT: dict[str, _Rule] = {
    _UNARY: _same,
    "BiasAdd FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3": _channels,
    "Conv2D Conv3D DepthwiseConv2dNative MaxPool MaxPool3D AvgPool AvgPool3D": _window,
    "ResizeBilinear ResizeBicubic ResizeArea ResizeNearestNeighbor ScaleAndTranslate CropAndResize": _resize,
    "Pad PadV2 MirrorPad": _pad,
    "Transpose": _transpose,
    "ExpandDims": _expand,
    "Squeeze": _squeeze,
    "Unpack": _unpack,
    "TensorListFromTensor": _per_row,
    "TensorListStack": _stack_rows,
    "Sum Mean Max Min Prod": _reduce,
    "StridedSlice": _slice,
    "TopKV2": _top,
    "AudioSpectrogram": _spectrogram,
    " ".join(SQUARE_OPS): _square,
    "EnsureShape": _ensure,
    "Reshape": _reshape,
}
_ANY_INPUT: dict[str, _Rule] = {
    _BINARY: _broadcast,
    "MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3": _matmul,
    "Einsum": _einsum,
    "Pack": _expand,
    "ConcatV2": _concat,
    "Split SplitV": _split,
    "Gather GatherV2 ResourceGather": _gather,
    "TensorListSetItem": _store_row,
}
_RULES: dict[str, tuple[_Rule | None, bool]] = {
    op: (rule, any_slot)
    for table, any_slot in ((_FIRST_INPUT, False), (_ANY_INPUT, True))
    for text, rule in table.items()
    for op in text.split()
}
