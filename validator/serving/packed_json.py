"""Reading a REST body or reply with its numbers in arrays.

As Python lists, short rows take fifteen times the size of their text. So the rows of a list are decoded
a few thousand at a time, and packed. A list that is not a regular block of numbers stays a list.
"""

import contextlib
import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from validator.core.tensors import Tensor

Json = Any
"""What `json.loads` returns, except that an object's member may be an array or `Columns`."""

MAX_RANK = 32

_NOT_TENSORS = ("examples", "context", "results")  # in these, each value has a type of its own
_PACK_EVERY = 1 << 16  # characters
_OPEN = re.compile(r"[\[{][ \t\n\r]*")
_COLON = re.compile(r"[ \t\n\r]*:[ \t\n\r]*")
_COMMA = re.compile(r"[ \t\n\r]*,[ \t\n\r]*")
_LIST_END = re.compile(r"[ \t\n\r]*\]")
_OBJECT_END = re.compile(r"[ \t\n\r]*}")


class RaggedError(ValueError):
    def __init__(self, dimension: int) -> None:
        self.dimension = dimension


@dataclass(frozen=True, eq=False)
class Columns:
    """A list of objects that have the same keys."""

    by_name: dict[str, Json]


def decode(decoder: json.JSONDecoder, text: str, start: int) -> tuple[Json, int]:
    """As `decoder.raw_decode`, whose errors it raises."""
    if text.startswith("{", start):
        with contextlib.suppress(ValueError):
            return _object(decoder, text, start)
    return decoder.raw_decode(text, start)


def unpacked(value: Json) -> Json:
    if isinstance(value, Columns):
        rows = zip(*map(unpacked, value.by_name.values()), strict=True)
        return [dict(zip(value.by_name, row, strict=True)) for row in rows]
    return value.tolist() if isinstance(value, np.ndarray) else value


def flatten(value: Json) -> tuple[tuple[int, ...], list[Json], set[type]]:
    """The shape of nested lists, their leaves, and the leaves' types. Raises RaggedError."""
    shape: tuple[int, ...] = ()
    level = [value]
    while list in (kinds := set(map(type, level))):
        if len(kinds) > 1 or len(set(map(len, level))) > 1 or len(shape) == MAX_RANK:
            raise RaggedError(len(shape))
        shape = (*shape, len(level[0]))
        level = list(itertools.chain.from_iterable(level))
    return shape, level, kinds


def _after(pattern: re.Pattern[str], text: str, position: int) -> int:
    if match := pattern.match(text, position):
        return match.end()
    raise ValueError("left to the standard decoder")


def _object(decoder: json.JSONDecoder, text: str, start: int) -> tuple[Json, int]:
    members: dict[str, Json] = {}
    position = _after(_OPEN, text, start)
    while True:
        key, position = decoder.raw_decode(text, position)
        if not isinstance(key, str) or key in members:
            raise ValueError("left to the standard decoder")
        position = _after(_COLON, text, position)
        if key in _NOT_TENSORS or not text.startswith(("[", "{"), position):
            members[key], position = decoder.raw_decode(text, position)
        else:
            read = _list if text[position] == "[" else _object
            members[key], position = read(decoder, text, position)
        if not (comma := _COMMA.match(text, position)):
            return members, _after(_OBJECT_END, text, position)
        position = comma.end()


def _list(decoder: json.JSONDecoder, text: str, start: int) -> tuple[Json, int]:
    position = _after(_OPEN, text, start)
    if not text.startswith(("[", "{"), position):
        values, end = decoder.raw_decode(text, start)
        return _packed(values), end
    parts = []
    while True:
        rows, position = _some_rows(decoder, text, position)
        parts.append(_packed(rows))
        if not (comma := _COMMA.match(text, position)):
            return _joined(parts), _after(_LIST_END, text, position)
        position = comma.end()


def _some_rows(decoder: json.JSONDecoder, text: str, start: int) -> tuple[list[Json], int]:
    """The row at `start` and some of those after it, with the position at which the last one ends."""
    first, end = decoder.raw_decode(text, start)
    if not (comma := _COMMA.match(text, end)):
        return [first], end
    # The text between the first two rows probably recurs. A cut at any other place is not valid JSON.
    closers = text[start:end][len(text[start:end].rstrip("]} \t\n\r")) :]
    cut = text.rfind(closers + comma[0], comma.end(), end + _PACK_EVERY)
    if cut >= 0:
        with contextlib.suppress(ValueError):
            more, length = decoder.raw_decode(f"[{text[comma.end() : cut]}{closers}]")
            if more:  # `length` counts both brackets, and the list itself may have ended before the cut
                return [first, *more], comma.end() + length - 2
    rows = [first]
    while end < start + _PACK_EVERY and (comma := _COMMA.match(text, end)):
        row, end = decoder.raw_decode(text, comma.end())
        rows.append(row)
    return rows, end


def _packed(rows: list[Json]) -> Json:
    if not rows or not isinstance(rows[0], dict):
        return _array(rows)
    names = rows[0].keys()
    if set(map(type, rows)) != {dict} or set(map(len, rows)) != {len(names)}:
        return rows
    try:
        columns = {name: _array([row[name] for row in rows]) for name in names}
    except KeyError:
        return rows
    return Columns(columns) if any(isinstance(column, np.ndarray) for column in columns.values()) else rows


def _array(rows: list[Json]) -> Tensor | list[Json]:
    """An array holds floats if any of the numbers was written as one."""
    with contextlib.suppress(RaggedError, OverflowError):
        shape, leaves, kinds = flatten(rows)
        if kinds == {int}:
            array = np.array(leaves, np.int64).reshape(shape)
            narrow = array.astype(np.int16)
            return narrow if np.array_equal(narrow, array) else array
        if kinds in ({float}, {int, float}):
            return np.array(leaves, np.float64).reshape(shape)
    return rows


def _joined(parts: Sequence[Json]) -> Json:
    first = parts[0]
    if all(isinstance(part, np.ndarray) and part.shape[1:] == first.shape[1:] for part in parts):
        return np.concatenate(parts)
    if all(isinstance(part, Columns) and part.by_name.keys() == first.by_name.keys() for part in parts):
        return Columns({name: _joined([part.by_name[name] for part in parts]) for name in first.by_name})
    return [row for part in parts for row in unpacked(part)]
