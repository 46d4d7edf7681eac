"""The ops that a tensor's values reach, however they are rearranged on the way."""

from collections.abc import Container, Iterator

from validator.inputs.invent.flow import Flow, Place, Use

_BUDGET = 400  # ops visited for one tensor; what gives an input its meaning comes early

_PASS_THROUGH = {
    (0,): """Reshape Squeeze ExpandDims Transpose StridedSlice Slice SplitV Tile Pad PadV2 Cast Unpack Gather
        GatherV2 GatherNd ReverseV2 BroadcastTo EnsureShape Max Min Unique Round Floor Abs ClipByValue
        AsString StringLower StringUpper StringStrip StaticRegexReplace RegexReplace StringSplit StringSplitV2
        TensorListFromTensor TensorListGetItem TensorListStack TensorListGather RaggedTensorFromVariant
        TensorSliceDataset TensorDataset BatchDatasetV2 PrefetchDataset StringNGrams""",
    (1,): "Split SparseFillEmptyRows SparseReorder SparseSlice RaggedTensorToTensor",
    (2,): "SparseToDense TensorArrayReadV3 TensorArrayGatherV3",
    (0, 2): "TensorListSetItem TensorScatterUpdate",
    (1, 2): "Select SelectV2",
    (2, 3): "TensorArrayScatterV3 TensorArrayWriteV3",
    (): """Pack Concat ConcatV2 Maximum Minimum RaggedTensorToVariant RaggedTensorToSparse RaggedGather
        XlaDynamicUpdateSlice""",
}
_SLOTS = {
    op: slots for slots, text in _PASS_THROUGH.items() for op in text.split()
}  # none listed: every input


def final_uses(flow: Flow, start: Place, through: Container[str] = ()) -> Iterator[tuple[Use, bytes | None]]:
    """Each comes with the separator at which a string was split on the way, if it was. Nearest first.

    `through` names more ops to look beyond.
    """
    todo: list[tuple[Place, bytes | None]] = [(start, None)]
    seen, budget = {start}, _BUDGET
    for place, separator in todo:
        for use in flow.uses(place):
            budget -= 1
            if budget < 0:
                return
            slots = () if use.op.type in through else _SLOTS.get(use.op.type)
            if slots is None or (slots and use.slot not in slots):
                yield use, separator
                continue
            split_at = separator or _separator(flow, use)
            new = [output for output in flow.outputs(use.op)[:_BUDGET] if output not in seen]
            seen.update(new)
            todo.extend((output, split_at) for output in new)


def _separator(flow: Flow, use: Use) -> bytes | None:
    if not use.op.type.startswith("StringSplit"):
        return None
    written = b"".join(flow.texts(use.op.input(1))) or b" "
    # The older op takes a set of characters.
    return written if use.op.type == "StringSplitV2" else written[:1]
