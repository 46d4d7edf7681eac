"""What to put in a tensor, by what the graph does with it.

A string is built by undoing its decoder, and what the decoder yields is made in the same way. So a
picture inside base64 inside a `tf.Example` needs no rule of its own.
"""

import math
from collections.abc import Sequence

import numpy as np

from validator.core.tensors import DTYPES, Tensor
from validator.inputs.invent.axis_rules import dense_width
from validator.inputs.invent.decoders import DECODERS
from validator.inputs.invent.features import PARSERS
from validator.inputs.invent.flow import Flow, Place, Use
from validator.inputs.invent.limits import LimitError, check_count, check_total
from validator.inputs.invent.numbers import numbers_for
from validator.inputs.invent.records import example_writer
from validator.inputs.invent.strategies import Draw, Filler, Writer
from validator.inputs.invent.tables import LookupTables
from validator.inputs.invent.uses import final_uses

_MOST_LAYERS = 6  # of one encoding inside another
_WORDS = b"the small red house is near a good old river and we like this new story about time".split()
_ODD_TEXTS = (b"a", b"1", b"", b"2024-01-15", b"1,2,3", b"{}", b"0.5", b"en", b"2024-01-15T10:30:00Z")
_SPECIAL_TOKENS = (b"[", b"<", b"##")


class Contents:
    """The ContentMaker. It studies a tensor once, and what comes of that serves every request."""

    def __init__(self, flow: Flow, tables: LookupTables) -> None:
        self.flow = flow
        self._tables = tables
        self._layers = 0

    def filler(self, name: str, dtype: str, place: Place) -> Filler:
        if dtype == "string":
            return _strings(self.writer(name, place))
        if dtype not in DTYPES:
            raise LimitError(f"{name} is decoded to {dtype}, for which no values can be invented")
        uses = (use for use, _ in final_uses(self.flow, place))
        return numbers_for(name, dtype, uses, self.flow, self._tables)

    def records(self, place: Place) -> Filler:
        """For classify and regress, which send a `tf.Example` whatever the graph makes of it."""
        return _strings(example_writer(self, place))

    def writer(self, name: str, place: Place) -> Writer:
        if self._layers >= _MOST_LAYERS:
            return _free_text
        self._layers += 1
        try:
            readings = self._readings(name, place) or [_free_text]
        finally:
            self._layers -= 1
        return lambda draw: readings[draw.strategy.variant % len(readings)](draw)

    def _readings(self, name: str, place: Place) -> list[Writer]:
        """Parsers and decoders refuse what they do not understand, so they come before mere lookups."""
        nearest: dict[str, tuple[Use, bytes | None]] = {}
        for use, separator in final_uses(self.flow, place):
            nearest.setdefault(use.op.type, (use, separator))
        if nearest.keys() & PARSERS.keys():
            return [example_writer(self, place)]
        # Where a graph tells formats apart, JPEG is the one that it is surest to take. And what a graph
        # compares words with is most often only the mark of padding.
        uses = [nearest[op] for op in sorted(nearest, key=lambda op: ("Jpeg" not in op, op == "Equal"))]
        readings = []
        for use, separator in uses:
            if use.op.type in DECODERS and use.slot == 0:
                readings.append(self._joined(DECODERS[use.op.type](self, name, use.op), use, separator))
        if not readings:
            for use, separator in uses:
                if keys := self._keys(use):
                    readings.append(self._joined(_one_of(keys), use, separator))
        return readings

    def _keys(self, use: Use) -> list[bytes]:
        is_comparison = use.op.type == "Equal"
        keys = self.flow.texts(use.op.input(1 - use.slot)) if is_comparison else self._tables.keys(use)
        keys = [key for key in keys if key]
        return [key for key in keys if not key.startswith(_SPECIAL_TOKENS)] or keys

    def _joined(self, write: Writer, use: Use, separator: bytes | None) -> Writer:
        """Several pieces in one string, if the graph splits it."""
        if separator is None:
            return write
        widths = (dense_width(self.flow, output) for output in self.flow.outputs(use.op))
        needed = check_count(next(filter(None, widths), 0))
        return lambda draw: separator.join(write(draw) for _ in range(needed or draw.strategy.items + 2))


def _strings(write: Writer) -> Filler:
    def fill(draw: Draw, shape: tuple[int, ...]) -> Tensor:
        values, total = np.empty(math.prod(shape), object), 0
        for number in range(values.size):
            values[number] = write(draw)
            total += len(values[number])
            check_total(total, f"the first {number + 1:,} strings")
        return values.reshape(shape)

    return fill


def _one_of(keys: Sequence[bytes]) -> Writer:
    return lambda draw: keys[draw.random.integers(len(keys))]


def _free_text(draw: Draw) -> bytes:
    """A sentence, then a word, then the forms that a graph may take apart with ops that we do not follow."""
    variant = draw.strategy.variant
    if variant >= 2:
        return _ODD_TEXTS[(variant - 2) % len(_ODD_TEXTS)]
    return b" ".join(_WORDS[n] for n in draw.random.integers(len(_WORDS), size=(5, 1)[variant]))
