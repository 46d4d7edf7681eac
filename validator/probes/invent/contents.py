"""What to put in a tensor, by what the graph does with it.

A string is built by undoing its decoder, and what the decoder yields is planned in the same way. So a
picture inside base64 inside a `tf.Example` needs no rule of its own.
"""

import base64
import csv
import gzip
import io
import math
import zlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from validator.core import protos
from validator.core.tensors import DTYPES, Tensor, dtype_name, numpy_dtype, to_proto
from validator.probes.invent import media
from validator.probes.invent.axis_rules import demands_on
from validator.probes.invent.features import PARSERS, Feature, features_of
from validator.probes.invent.flow import Flow, Op, Place, Use
from validator.probes.invent.limits import TooLargeError, check_count, check_size
from validator.probes.invent.numbers import numbers_for
from validator.probes.invent.shapes import Shaper, Slot
from validator.probes.invent.strategies import Draw, Filler
from validator.probes.invent.tables import Tables
from validator.probes.invent.uses import final_uses
from validator.savedmodel.graph import attribute, text_attribute

Writer = Callable[[Draw], bytes]

_MOST_LAYERS = 6  # of one encoding inside another
_EXAMPLES = "tensorflow.core.example.example_pb2"
_LISTS = {"float32": "float_list", "int64": "int64_list", "string": "bytes_list"}
_WORDS = b"the small red house is near a good old river and we like this new story about time".split()
_ODD_TEXTS = (b"a", b"1", b"", b"2024-01-15", b"1,2,3", b"{}", b"0.5", b"en", b"2024-01-15T10:30:00Z")
_PICTURES = {
    "DecodeJpeg": media.jpeg,
    "DecodeAndCropJpeg": media.jpeg,
    "ExtractJpegShape": media.jpeg,
    "DecodeImage": media.jpeg,
    "DecodePng": media.png,
    "DecodeGif": media.gif,
    "DecodeBmp": media.bmp,
}


class Contents:
    """Plans a tensor once; the Filler that comes of it serves every request."""

    def __init__(self, flow: Flow, tables: Tables) -> None:
        self._flow = flow
        self._tables = tables
        self._layers = 0

    def filler(self, name: str, dtype: str, place: Place) -> Filler:
        if dtype == "string":
            return _strings(self._writer(name, place))
        if dtype not in DTYPES:
            raise TooLargeError(f"{name} is decoded to {dtype}, which we cannot make")
        uses = (use for use, _ in final_uses(self._flow, place))
        return numbers_for(name, dtype, uses, self._flow, self._tables)

    def records(self, place: Place) -> Filler:
        """For classify and regress, which send a `tf.Example` whatever the graph makes of it."""
        return _strings(self._example([use for use, _ in final_uses(self._flow, place)]))

    def _writer(self, name: str, place: Place) -> Writer:
        if self._layers >= _MOST_LAYERS:
            return _free_text
        self._layers += 1
        try:
            readings = self._readings(name, list(final_uses(self._flow, place))) or [_free_text]
        finally:
            self._layers -= 1
        return lambda draw: readings[draw.strategy.variant % len(readings)](draw)

    def _readings(self, name: str, uses: Sequence[tuple[Use, bytes | None]]) -> list[Writer]:
        """Decoders refuse what they do not understand, so they come before mere lookups."""
        if any(use.op.type in PARSERS and use.slot == 0 for use, _ in uses):
            return [self._example([use for use, _ in uses])]
        first_of_each = {use.op.type: (use, separator) for use, separator in reversed(uses)}
        ordered = sorted(
            first_of_each.values(), key=lambda pair: ("Jpeg" not in pair[0].op.type, uses.index(pair))
        )
        for read in (self._decoder, self._lookup):
            if found := [
                _joined(writer, separator) for use, separator in ordered if (writer := read(name, use))
            ]:
                return found
        return []

    def _lookup(self, _name: str, use: Use) -> Writer | None:
        keys = []
        if use.op.type.startswith("LookupTableFind") and use.slot == 1:
            keys = self._tables.keys(use.op.input(0))
        elif use.op.type == "Equal":
            keys = self._flow.texts(use.op.input(1 - use.slot))
        plain = [key for key in keys if key and not key.startswith((b"[", b"<", b"##"))] or list(
            filter(None, keys)
        )
        return (lambda draw: plain[draw.random.integers(len(plain))]) if plain else None

    def _decoder(self, name: str, use: Use) -> Writer | None:
        op = use.op
        if use.slot != 0:
            return None
        if op.type in _PICTURES:
            return self._picture(op)
        makers: Mapping[str, Callable[[str, Op], Writer]] = {
            "DecodeBase64": self._base64,
            "DecodeCompressed": self._compressed,
            "DecodeJSONExample": self._json_example,
            "DecodeCSV": self._csv,
            "DecodeRaw": self._raw,
            "DecodePaddedRaw": self._raw,
            "DecodeWav": self._sound,
            "ParseTensor": self._tensor,
            "StringToNumber": self._number,
            "DecodeProtoV2": lambda _name, _op: lambda _draw: b"",  # every field may be left out
        }
        return makers[op.type](name, op) if op.type in makers else None

    def _base64(self, name: str, op: Op) -> Writer:
        inner = self._writer(name, op.output("output"))
        return lambda draw: base64.urlsafe_b64encode(inner(draw))

    def _compressed(self, name: str, op: Op) -> Writer:
        inner = self._writer(name, op.output("output"))
        method = text_attribute(op.node, "compression_type")
        if method == "GZIP":
            return lambda draw: gzip.compress(inner(draw), mtime=0)
        return (lambda draw: zlib.compress(inner(draw))) if method == "ZLIB" else inner

    def _json_example(self, _name: str, op: Op) -> Writer:
        from google.protobuf import json_format

        inner, example = (
            _strings_of(self.records(op.output("binary_examples"))),
            protos.message(_EXAMPLES, "Example"),
        )
        return lambda draw: json_format.MessageToJson(
            example.FromString(inner(draw)), sort_keys=True
        ).encode()

    def _number(self, name: str, op: Op) -> Writer:
        fill = self.filler(name, _out_type(op), op.output("output"))
        return lambda draw: _printed(fill(draw, ())).encode()

    def _csv(self, _name: str, op: Op) -> Writer:
        dtypes = attribute(op.node, "OUT_TYPE").list.type
        positions = attribute(op.node, "select_cols").list.i or range(len(dtypes))
        columns = {
            position: self.filler("", dtype_name(dtype), op.output("output", number))
            for number, (position, dtype) in enumerate(zip(positions, dtypes, strict=False))
        }
        width = check_count(max(columns, default=0) + 1)
        delimiter = text_attribute(op.node, "field_delim")[:1] or ","

        def write(draw: Draw) -> bytes:
            cells = [_printed(columns[n](draw, ())) if n in columns else "0" for n in range(width)]
            line = io.StringIO()
            csv.writer(line, delimiter=delimiter, lineterminator="").writerow(cells)
            return line.getvalue().encode("latin-1", "replace")

        return write

    def _raw(self, name: str, op: Op) -> Writer:
        place, dtype = op.output("output"), _out_type(op)
        fill = self.filler(name, dtype, place)
        rank = len(self._flow.shape(place) or (None,))
        wanted = demands_on(self._flow, place, rank - 1, rank)
        swapped = "little_endian" in op.node.attr and not op.node.attr["little_endian"].b

        def write(draw: Draw) -> bytes:
            count = wanted.exact or max(wanted.least, draw.strategy.length) * wanted.multiple
            values = fill(draw, check_size((count,), dtype))
            return (values.byteswap() if swapped else values).tobytes()

        return write

    def _tensor(self, name: str, op: Op) -> Writer:
        place, dtype = op.output("output"), _out_type(op)
        fill = self.filler(name, dtype, place)
        shaper = Shaper(self._flow, {name: Slot(name, dtype, place, self._flow.shape(place))})
        return lambda draw: bytes(
            to_proto(fill(draw, check_size(shaper.shapes(draw)[name], dtype))).SerializeToString()
        )

    def _sound(self, _name: str, op: Op) -> Writer:
        samples, channels = (demands_on(self._flow, op.output("audio"), axis, 2) for axis in (0, 1))

        def write(draw: Draw) -> bytes:
            shape = (samples.exact or max(samples.least, draw.strategy.samples), min(channels.exact or 1, 8))
            return media.wav(draw.random, *check_size(shape, "int16"))

        return write

    def _picture(self, op: Op) -> Writer:
        rank = 4 if op.type == "DecodeGif" else 3
        *sides, colours = (
            demands_on(self._flow, op.output("image"), rank - back, rank) for back in (3, 2, 1)
        )
        wanted = attribute(op.node, "channels").i or colours.exact
        channels = wanted if wanted in (1, 4) else 3
        encode = media.png if channels == 4 and op.type == "DecodeImage" else _PICTURES[op.type]
        top, left, *extent = [n or 0 for n in self._flow.integers(op.input(1)) or []][:4] or [0, 0]
        least = [start + size for start, size in zip((top, left), extent or (0, 0), strict=False)]

        def write(draw: Draw) -> bytes:
            height, width = (
                min(
                    (draw.strategy.heed_sizes and side.exact) or max(side.least, crop, draw.strategy.side),
                    4096,
                )
                for side, crop in zip(sides, least, strict=False)
            )
            return encode(media.mosaic(draw.random, height, width, channels))

        return write

    def _example(self, uses: Sequence[Use]) -> Writer:
        parsers = [use.op for use in uses if use.op.type in PARSERS and use.slot == 0]
        found = {(f.in_list, f.key): f for op in reversed(parsers) for f in features_of(self._flow, op)}
        plans = [(feature, self._feature(feature)) for feature in found.values() if feature.dtype in _LISTS]

        def write(draw: Draw) -> bytes:
            # With no feature lists, this is byte for byte an Example.
            record = protos.message(_EXAMPLES, "SequenceExample")()
            for feature, values in plans:
                if feature.in_list:
                    steps = record.feature_lists.feature_list[feature.key].feature
                    targets = [steps.add() for _ in range(draw.length or draw.strategy.items + 1)]
                else:
                    targets = [record.context.feature[feature.key]]
                for target in targets:
                    getattr(target, _LISTS[feature.dtype]).value.extend(values(draw).tolist())
            return bytes(record.SerializeToString(deterministic=True))

        return write

    def _feature(self, feature: Feature) -> Callable[[Draw], Tensor]:
        fill = self.filler(feature.key, feature.dtype, feature.place) if feature.dtype in _LISTS else None
        needed = self._values_needed(feature) if feature.repeats else feature.size

        def values(draw: Draw) -> Tensor:
            count = needed or feature.size * draw.strategy.items
            if feature.dtype == "int64" and feature.repeats and feature.key.endswith("splits"):
                return np.array([0, count])
            if feature.dtype == "int64" and feature.repeats and feature.key.endswith("lengths"):
                return np.array([count])
            return fill(draw, check_size((count,), feature.dtype)) if fill else np.array([])

        return values

    def _values_needed(self, feature: Feature) -> int | None:
        """A feature of variable length is often made dense and then used as one of a fixed length."""
        dense = [
            use.op for use in self._flow.uses(feature.place) if use.op.type.endswith(("ToDense", "ToTensor"))
        ]
        place = next((output for op in dense for output in self._flow.outputs(op)), feature.place)
        rank = len(self._flow.shape(place) or (None, None))
        return demands_on(self._flow, place, rank - 1, rank, budget=100).exact if feature.size == 1 else None


def _strings(write: Writer) -> Filler:
    def fill(draw: Draw, shape: tuple[int, ...]) -> Tensor:
        values, total = np.empty(math.prod(shape), numpy_dtype("string")), 0
        for number in range(values.size):
            values[number] = write(draw)
            check_size((total := total + len(values[number]),), "uint8")
        return values.reshape(shape)

    return fill


def _strings_of(fill: Filler) -> Writer:
    return lambda draw: bytes(fill(draw, ()).item())


def _joined(write: Writer, separator: bytes | None) -> Writer:
    if separator is None:
        return write
    return lambda draw: separator.join(write(draw) for _ in range(draw.strategy.items + 2))


def _free_text(draw: Draw) -> bytes:
    variant = draw.strategy.variant
    if variant >= 2:
        return _ODD_TEXTS[(variant - 2) % len(_ODD_TEXTS)]
    return b" ".join(_WORDS[n] for n in draw.random.integers(len(_WORDS), size=(5, 1)[variant]))


def _out_type(op: Op) -> str:
    return dtype_name(attribute(op.node, "out_type").type or 1)


def _printed(value: Tensor) -> str:
    return str(value.item().decode("latin-1") if value.dtype == object else value[()])
