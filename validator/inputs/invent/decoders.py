"""For each op that decodes a string, how to write one that it takes."""

import base64
import csv
import gzip
import io
import zlib
from collections.abc import Callable, Mapping

from validator.core import protos
from validator.core.tensors import Tensor, dtype_name, to_proto
from validator.inputs.invent import media
from validator.inputs.invent.axis_rules import demands_on
from validator.inputs.invent.flow import Op
from validator.inputs.invent.limits import check_count, check_size
from validator.inputs.invent.media import PictureFormat
from validator.inputs.invent.records import EXAMPLE_MODULE, example_writer
from validator.inputs.invent.shapes import Feed, Shaper
from validator.inputs.invent.strategies import ContentMaker, Draw, Writer
from validator.savedmodel.graph import attribute, text_attribute

_LONGEST_SIDE = 4096
_PICTURES = {
    "DecodeJpeg": PictureFormat.JPEG,
    "DecodeAndCropJpeg": PictureFormat.JPEG,
    "ExtractJpegShape": PictureFormat.JPEG,
    "DecodeImage": PictureFormat.JPEG,
    "DecodePng": PictureFormat.PNG,
    "DecodeGif": PictureFormat.GIF,
    "DecodeBmp": PictureFormat.BMP,
}


def _base64(contents: ContentMaker, name: str, op: Op) -> Writer:
    inner = contents.writer(name, op.output("output"))
    return lambda draw: base64.urlsafe_b64encode(inner(draw))


def _compressed(contents: ContentMaker, name: str, op: Op) -> Writer:
    inner = contents.writer(name, op.output("output"))
    method = text_attribute(op.node, "compression_type")
    if method == "GZIP":
        return lambda draw: gzip.compress(inner(draw), mtime=0)
    return (lambda draw: zlib.compress(inner(draw))) if method == "ZLIB" else inner


def _json_example(contents: ContentMaker, _name: str, op: Op) -> Writer:
    from google.protobuf import json_format

    inner = example_writer(contents, op.output("binary_examples"))
    example = protos.message(EXAMPLE_MODULE, "Example")
    return lambda draw: json_format.MessageToJson(example.FromString(inner(draw)), sort_keys=True).encode()


def _empty_message(_planner: ContentMaker, _name: str, _op: Op) -> Writer:
    """Any field of a protobuf message may be left out."""
    return lambda _draw: b""


def _number(contents: ContentMaker, name: str, op: Op) -> Writer:
    fill = contents.filler(name, _out_type(op), op.output("output"))
    return lambda draw: _printed(fill(draw, ())).encode("latin-1")


def _csv(contents: ContentMaker, _name: str, op: Op) -> Writer:
    dtypes = attribute(op.node, "OUT_TYPE").list.type
    positions = attribute(op.node, "select_cols").list.i or range(len(dtypes))
    columns = {
        position: contents.filler("", dtype_name(dtype), op.output("output", number))
        for number, (position, dtype) in enumerate(zip(positions, dtypes, strict=False))
    }
    width = check_count(max(columns, default=0) + 1)
    delimiter = attribute(op.node, "field_delim").s[:1].strip(b'"\r\n').decode("latin-1") or ","

    def write(draw: Draw) -> bytes:
        cells = [_printed(columns[n](draw, ())) if n in columns else "0" for n in range(width)]
        line = io.StringIO()
        csv.writer(line, delimiter=delimiter, lineterminator="").writerow(cells)
        return line.getvalue().encode("latin-1")

    return write


def _raw(contents: ContentMaker, name: str, op: Op) -> Writer:
    place, dtype = op.output("output"), _out_type(op)
    fill = contents.filler(name, dtype, place)
    rank = len(contents.flow.shape(place) or (None,))
    wanted = demands_on(contents.flow, place, rank - 1, rank)
    swapped = "little_endian" in op.node.attr and not op.node.attr["little_endian"].b

    def write(draw: Draw) -> bytes:
        count = wanted.exact or max(wanted.least, draw.strategy.length) * wanted.multiple
        values = fill(draw, check_size((count,), dtype))
        return (values.byteswap() if swapped else values).tobytes()

    return write


def _tensor(contents: ContentMaker, name: str, op: Op) -> Writer:
    place, dtype = op.output("output"), _out_type(op)
    fill = contents.filler(name, dtype, place)
    shaper = Shaper(contents.flow, {name: Feed(name, dtype, place, contents.flow.shape(place))})

    def write(draw: Draw) -> bytes:
        values = fill(draw, check_size(shaper.shapes(draw)[name], dtype))
        return bytes(to_proto(values).SerializeToString())

    return write


def _sound(contents: ContentMaker, _name: str, op: Op) -> Writer:
    samples, channels = (demands_on(contents.flow, op.output("audio"), axis, 2) for axis in (0, 1))

    def write(draw: Draw) -> bytes:
        shape = (samples.exact or max(samples.least, draw.strategy.samples), min(channels.exact or 1, 8))
        return media.wav(draw.random, *check_size(shape, "float64"))

    return write


def _picture(contents: ContentMaker, _name: str, op: Op) -> Writer:
    flow, rank = contents.flow, 4 if op.type == "DecodeGif" else 3
    *sides, colours = (demands_on(flow, op.output("image"), rank - back, rank) for back in (3, 2, 1))
    wanted = attribute(op.node, "channels").i or colours.exact or 3
    channels = wanted if wanted in (1, 4) else 3
    file_format = PictureFormat.PNG if channels == 4 and op.type == "DecodeImage" else _PICTURES[op.type]
    crop = [number or 0 for number in flow.integers(op.input(1)) or []]  # top, left, height, width
    cropped = (sum(crop[0::2]), sum(crop[1::2]))

    def write(draw: Draw) -> bytes:
        strategy = draw.strategy
        height, width = (
            min((strategy.heed_sizes and side.exact) or max(side.least, edge, strategy.side), _LONGEST_SIDE)
            for side, edge in zip(sides, cropped, strict=True)
        )
        return media.picture(media.mosaic(draw.random, height, width, channels), file_format)

    return write


def _out_type(op: Op) -> str:
    return dtype_name(attribute(op.node, "out_type").type or 1)


def _printed(value: Tensor) -> str:
    """As Latin-1, in which any bytes make the round trip."""
    return str(value.item().decode("latin-1") if value.dtype == object else value[()])


DECODERS: Mapping[str, Callable[[ContentMaker, str, Op], Writer]] = {
    **dict.fromkeys(_PICTURES, _picture),
    "DecodeBase64": _base64,
    "DecodeCompressed": _compressed,
    "DecodeCSV": _csv,
    "DecodeJSONExample": _json_example,
    "DecodePaddedRaw": _raw,
    "DecodeProtoV2": _empty_message,
    "DecodeRaw": _raw,
    "DecodeWav": _sound,
    "ParseTensor": _tensor,
    "StringToNumber": _number,
}
