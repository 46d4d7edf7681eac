"""The values at the edges that a model declares for its inputs, and the ids that it computes from them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from validator.core import protos
from validator.core.findings import Word
from validator.core.tensors import DTYPES, Tensor, numpy_dtype
from validator.inputs.invent.decoders import DECODERS
from validator.inputs.invent.features import PARSERS, Feature, features_of
from validator.inputs.invent.flow import Flow, Op, Place, Use
from validator.inputs.invent.numbers import limit_of
from validator.inputs.invent.records import EXAMPLE_MODULE, LISTS
from validator.inputs.invent.tables import LookupTables
from validator.inputs.invent.uses import final_uses
from validator.inputs.request import Origin, Request
from validator.savedmodel.graph import attribute
from validator.savedmodel.model import SavedModel, Signature
from validator.savedmodel.ops import names

_MAKES_IDS = re.compile(r"LookupTableFind|StringToHashBucket|Bucketize|SparseCross")
_OFFSETS = ("Add", "AddV2")  # ids for masks and unknown keys come before or after the others
_TOKENIZERS = names(
    """UnicodeDecode UnicodeDecodeWithOffsets UnicodeEncode UnicodeTranscode CaseFoldUTF8 NormalizeUTF8
    RegexSplitWithOffsets WhitespaceTokenizeWithOffsets TFText>WhitespaceTokenizeWithOffsetsV2
    UnicodeScriptTokenizeWithOffsets WordpieceTokenizeWithOffsets"""
)


class EdgeKind(Word):
    FIRST = "the first key"
    LAST = "the last key"
    UNKNOWN = "an unknown key"
    HIGHEST = "a value in the last bucket"
    EMPTY = "an empty string"
    NON_ASCII = "a string that is not ASCII"


@dataclass(frozen=True)
class Field:
    """An input, or one feature of the records in an input."""

    input: str
    dtype: str
    place: Place
    feature: Feature | None = None

    def __str__(self) -> str:
        return self.feature.key if self.feature else self.input


@dataclass(frozen=True)
class Edge:
    field: Field
    kind: EdgeKind
    value: bytes | int | float

    def __str__(self) -> str:
        value = self.value.decode(errors="replace") if isinstance(self.value, bytes) else self.value
        return f"{self.kind}, {value!r}, in {self.field}"


def fields_of(flow: Flow, signature: Signature) -> Iterator[Field]:
    for name, spec in signature.inputs.items():
        place = flow.place(spec.tensor)
        uses = final_uses(flow, place) if spec.dtype == "string" else ()
        parsers = [op for (op, slot), _ in uses if op.type in PARSERS and slot == 0]
        for parser in parsers:
            yield from (Field(name, each.dtype, each.place, each) for each in features_of(flow, parser))
        if not parsers and spec.dtype in DTYPES:
            yield Field(name, spec.dtype, place)


def edges_of(model: SavedModel, signature: Signature) -> Iterator[Edge]:
    flow = Flow(model.graph)
    tables = LookupTables(flow, model.path, model.meta_graph, whole=True)
    for field in fields_of(flow, signature):
        uses = [use for use, _ in final_uses(flow, field.place, _TOKENIZERS)]
        if any(use.op.type in DECODERS for use in uses):
            continue  # an image or a line of CSV is no key
        found = [pair for use in uses for pair in _declared(field, use, tables.keys(use))]
        if field.dtype == "string":
            found.append((EdgeKind.NON_ASCII, "Ünï café ﬁ 東京 🙂".encode()))
            if not signature.needs.has_loop:  # which might never end
                found.append((EdgeKind.EMPTY, b""))
        yield from (Edge(field, *pair) for pair in dict.fromkeys(found) if _holds(field.dtype, pair[1]))


def _declared(field: Field, use: Use, keys: list[bytes]) -> Iterator[tuple[EdgeKind, bytes | int | float]]:
    if use.op.type == "Bucketize" and (boundaries := attribute(use.op.node, "boundaries").list.f):
        yield EdgeKind.HIGHEST, int(boundaries[-1]) + 1
    if keys and field.dtype == "string":
        yield from ((EdgeKind.FIRST, keys[0]), (EdgeKind.LAST, keys[-1]), (EdgeKind.UNKNOWN, b"zzunknownzz"))
    elif numbers := [int(key) for key in keys if re.fullmatch(rb"-?\d{1,18}", key)]:
        yield from ((EdgeKind.FIRST, numbers[0]), (EdgeKind.LAST, numbers[-1]))
        yield EdgeKind.UNKNOWN, max(numbers) + 1


def _holds(dtype: str, value: bytes | int | float) -> bool:
    if isinstance(value, bytes) or dtype == "string":
        return isinstance(value, bytes)
    with np.errstate(all="ignore"):
        return bool(np.array(value).astype(numpy_dtype(dtype)).item() == value)


def with_edges(request: Request, edges: Iterable[Edge], label: str) -> Request:
    """Each edge replaces every value of its field."""
    inputs = dict(request.inputs)
    for edge in (edge for edge in edges if edge.field.input in inputs):
        before = inputs[edge.field.input]
        after: Tensor = before.copy()
        for index in np.ndindex(before.shape) if edge.field.feature else ():
            after[index] = _with_feature(before[index], edge)
        if not edge.field.feature:
            after.fill(edge.value)
        inputs[edge.field.input] = after
    return replace(request, inputs=inputs, origin=Origin.INVENTED, label=label)


def _with_feature(serialized: bytes, edge: Edge) -> bytes:
    feature = edge.field.feature
    assert feature
    record = protos.message(EXAMPLE_MODULE, "SequenceExample").FromString(serialized)
    steps = record.feature_lists.feature_list
    for target in steps[feature.key].feature if feature.in_list else [record.context.feature[feature.key]]:
        values = getattr(target, LISTS[feature.dtype]).value
        values[:] = [edge.value] * (len(values) or feature.size)
    return bytes(record.SerializeToString(deterministic=True))


def id_makers(model: SavedModel, signature: Signature, rows: int) -> dict[str, Op | None]:
    """The fields that reach an embedding of this many rows, each with the op that turns it into ids.

    A field that holds the ids themselves has None.
    """
    flow = Flow(model.graph)

    def reaches(place: Place) -> bool:
        uses = (use for use, _ in final_uses(flow, place, _OFFSETS))
        return any(limit_of(use, flow, whole=False) == rows for use in uses)

    found: dict[str, Op | None] = {}
    for field in fields_of(flow, signature):
        if field.dtype != "string" and reaches(field.place):
            found[str(field)] = None
        for (op, _), _ in final_uses(flow, field.place, _TOKENIZERS):
            if _MAKES_IDS.match(op.type) and any(map(reaches, flow.outputs(op))):
                found.setdefault(str(field), op)
    return found


def needless_features(model: SavedModel, signature: Signature) -> list[str]:
    """Those that every record must hold, though no output of any signature depends on them."""
    flow = Flow(model.graph)
    fetched = {
        flow.place(spec.tensor) for each in model.signatures.values() for spec in each.outputs.values()
    }
    features = [field.feature for field in fields_of(flow, signature) if field.feature]
    used = {each.key for each in features if flow.may_matter(each.place, fetched)}
    return sorted({each.key for each in features if each.required} - used)
