"""Choosing the shapes that a signature leaves open."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

from validator.core.tensors import is_inexact
from validator.inputs.invent.axes import Demands
from validator.inputs.invent.axis_rules import BUDGET, demands_on
from validator.inputs.invent.flow import Flow, Place, Shape
from validator.inputs.invent.strategies import Draw
from validator.inputs.invent.uses import final_uses

_PICTURE = re.compile(r"image|img|pixel|photo|frame", re.IGNORECASE)
_SOUND = re.compile(r"audio|wav|speech|signal|pcm|input_values", re.IGNORECASE)
_TAKES_A_SCALAR = re.compile(r"Decode(Jpeg|Png|Gif|Bmp|Image|AndCropJpeg|Wav)|Parse(Single.*|Tensor)")
_BATCH_BUDGET = 40  # a batch axis runs through the whole network, and anything that fixes it comes early
_LONGEST_SEQUENCE = 512  # attention needs memory by the square of this
_MOST_ROWS = 64
_SHORT = 32


@dataclass(frozen=True)
class Feed:
    """A tensor to be filled."""

    name: str
    dtype: str
    place: Place
    shape: Shape | None


class Shaper:
    """Chooses shapes for a group of tensors together, so that axes which meet in the graph agree."""

    def __init__(self, flow: Flow, feeds: Mapping[str, Feed]) -> None:
        self._flow = flow
        self._feeds = feeds
        self._demands: dict[tuple[str, int, int], Demands] = {}

    def shapes(self, draw: Draw) -> dict[str, tuple[int, ...]]:
        outlines = {key: self._outline(key, draw) for key in self._feeds}
        demands = {
            (key, axis): self._demand(key, axis, len(outline)) if draw.strategy.heed_sizes else Demands()
            for key, outline in outlines.items()
            for axis, size in enumerate(outline)
            if size is None
        }
        fixed = _fixed_sizes(self._feeds, outlines, draw)
        sizes: dict[tuple[str, int], int] = {}
        for group in _groups(demands):
            # An axis that meets one which is no batch axis is none itself.
            key, axis = max(group, key=lambda member: member[1])
            wanted = _together([demands[member] for member in group])
            feed, outline = self._feeds[key], outlines[key]
            size = wanted.exact or fixed.get((len(outline), axis, is_inexact(feed.dtype)))
            sizes.update(dict.fromkeys(group, size or self._free(feed, outline, axis, wanted, draw)))
        return {
            key: tuple(sizes[key, axis] if size is None else size for axis, size in enumerate(outline))
            for key, outline in outlines.items()
        }

    def _demand(self, key: str, axis: int, rank: int) -> Demands:
        if (key, axis, rank) not in self._demands:
            is_batch = axis == 0 and rank not in (1, 3)
            budget = _BATCH_BUDGET if is_batch else BUDGET
            place = self._feeds[key].place
            self._demands[key, axis, rank] = demands_on(self._flow, place, axis, rank, budget)
        return self._demands[key, axis, rank]

    def _outline(self, key: str, draw: Draw) -> Shape:
        feed, strategy = self._feeds[key], draw.strategy
        if feed.shape is not None and not (strategy.alternative and self._misdeclared(feed)):
            return feed.shape
        if (recorded := self._flow.shape(feed.place)) and recorded != feed.shape:
            return recorded
        return (None,) * self._rank(key, draw)

    def _misdeclared(self, feed: Feed) -> bool:
        """Old exports may say one shape in the signature and another in the graph."""
        recorded = self._flow.shape(feed.place)
        return feed.shape == () if recorded is None else recorded != feed.shape

    def _rank(self, key: str, draw: Draw) -> int:
        feed, strategy = self._feeds[key], draw.strategy
        if feed.dtype == "string":
            direct = {use.op.type for use in self._flow.uses(feed.place)}
            final = {use.op.type for use, _ in final_uses(self._flow, feed.place)}
            usual = 0 if any(map(_TAKES_A_SCALAR.fullmatch, direct & final)) else 1
            return (usual, 1 - usual, 2)[strategy.variant % 3]
        if strategy.heed_sizes:
            for rank in (2, 4, 3, 1):
                implied = self._demand(key, rank - 1, rank).rank
                if implied is not None:
                    return implied
        scalar = feed.dtype == "bool" or re.search(r"prob|rate|temperature|threshold|^k$", feed.name)
        return 0 if scalar and strategy.variant == 0 else strategy.rank

    def _free(self, feed: Feed, outline: Shape, axis: int, wanted: Demands, draw: Draw) -> int:
        strategy, rank = draw.strategy, len(outline)
        looks_like_picture = bool(_PICTURE.search(feed.name)) or outline[-1] == 3
        is_channel = rank in (3, 4) and axis == rank - 1 and outline[1] not in (1, 3)
        is_last = outline[axis + 1 :] in ((), (1,))
        is_sound = is_last and is_inexact(feed.dtype) and bool(_SOUND.search(feed.name))
        if axis == 0 and not (wanted.picture or (is_sound and rank == 1)):
            long_vector = rank == 1 and is_inexact(feed.dtype)
            rows = strategy.rows if long_vector or strategy.rows <= _MOST_ROWS else 1
            return _fit(draw.batch * rows, wanted)
        if is_channel and looks_like_picture and not wanted.picture:
            return 3
        wanted = replace(wanted, multiple=wanted.multiple * wanted.stride)
        if draw.length is not None:
            return _near(draw.length, replace(wanted, least=strategy.samples) if is_sound else wanted)
        if wanted.picture or (looks_like_picture and rank == 4):
            return _fit(strategy.side, wanted)
        if is_sound and strategy.heed_sizes:
            return _fit(strategy.samples, wanted)
        is_signal = is_inexact(feed.dtype) and outline[1:] in ((), (None,), (None, 1))
        return _fit(strategy.length if is_signal else min(strategy.length, _LONGEST_SEQUENCE), wanted)


def _near(length: int, wanted: Demands) -> int:
    """The length asked for, if the graph allows it. If not, short lengths at least stay different."""
    if length == _fit(length, wanted) or length > max(_SHORT, wanted.least):
        return _fit(length, wanted)
    return _fit(wanted.least, wanted) + min(length, _SHORT) * wanted.multiple


def _fit(size: int, wanted: Demands) -> int:
    return -(-max(size, wanted.least) // wanted.multiple) * wanted.multiple


def _fixed_sizes(
    feeds: Mapping[str, Feed], outlines: Mapping[str, Shape], draw: Draw
) -> dict[tuple[int, int, bool], int]:
    """Sizes that one input declares and its like leave open, as ids of 128 tokens do for their mask."""
    fixed: dict[tuple[int, int, bool], int] = {}
    for key, outline in outlines.items():
        inexact = is_inexact(feeds[key].dtype)
        for axis, size in enumerate(outline):
            if size and draw.strategy.alternative:
                fixed.update({(len(outline), axis, kind): size for kind in (True, False)})
            elif size and size > 1 and not inexact and len(outline) == 2 and draw.strategy.variant == 1:
                fixed[len(outline), axis, False] = size
    return fixed


def _groups(demands: Mapping[tuple[str, int], Demands]) -> list[list[tuple[str, int]]]:
    """The axes, with those that meet, directly or through others, in one group."""
    members: dict[Hashable, list[tuple[str, int]]] = defaultdict(list)
    for member, demand in demands.items():
        for equality in demand.equalities:
            members[equality].append(member)
    groups, placed = [], set()
    for first in demands:
        if first in placed:
            continue
        group = [first]
        placed.add(first)
        for member in group:
            met = {other for equality in demands[member].equalities for other in members.pop(equality, ())}
            met -= placed
            placed.update(met)
            group.extend(sorted(met))
        groups.append(group)
    return groups


def _together(demands: list[Demands]) -> Demands:
    return Demands(
        exact=next((demand.exact for demand in demands if demand.exact), None),
        least=max(demand.least for demand in demands),
        multiple=max(1, *(demand.multiple for demand in demands)),
        stride=max(demand.stride for demand in demands),
        picture=any(demand.picture for demand in demands),
    )
