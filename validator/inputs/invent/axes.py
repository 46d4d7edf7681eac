"""One axis of a tensor on its way through the graph, and what the ops that it meets demand of it."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from validator.inputs.invent.flow import Flow, Op, Shape


@dataclass
class Demands:
    exact: int | None = None
    least: int = 1
    multiple: int = 1
    stride: int = 1  # a size that this divides is safest, as for a network that scales down and up again
    picture: bool = False  # a height or a width
    rank: int | None = None  # of the whole tensor
    equalities: set[Hashable] = field(default_factory=set)  # axes that share one must be of one size


class Axis(NamedTuple):
    """Where the axis has got to. If it began with size n, it now has (n - lost) / stride."""

    number: int
    rank: int
    stride: int = 1
    lost: int = 0
    added: int = 0  # to the rank, on the way here


class Step(NamedTuple):
    flow: Flow
    op: Op
    slot: int
    axis: Axis
    demands: Demands

    def exactly(self, size: int | None) -> None:
        if size and size > 0 and self.demands.exact is None:
            self.demands.exact = max(1, size * self.axis.stride + self.axis.lost)

    def at_least(self, size: int) -> None:
        self.demands.least = max(self.demands.least, size * self.axis.stride + self.axis.lost)

    def has_rank(self, rank: int) -> bool:
        if self.demands.rank is None and 0 <= rank - self.axis.added <= 8:
            self.demands.rank = rank - self.axis.added
        return rank == self.axis.rank

    def equates(self, label: Hashable) -> None:
        if (self.axis.stride, self.axis.lost) == (1, 0):
            self.demands.equalities.add((self.op, label))

    def shape(self, slot: int) -> Shape:
        return self.flow.shape(self.op.input(slot)) or ()

    def is_axis(self, number: int | None) -> bool:
        return number is not None and number % self.axis.rank == self.axis.number

    def moved(self, number: int, rank: int) -> Axis:
        return self.axis._replace(number=number, rank=rank, added=self.axis.added + rank - self.axis.rank)

    def without(self, gone: list[int]) -> Axis | None:
        numbers = {number % self.axis.rank for number in gone}
        if self.axis.number in numbers:
            return None
        earlier = sum(number < self.axis.number for number in numbers)
        return self.moved(self.axis.number - earlier, self.axis.rank - len(numbers))

    @property
    def from_end(self) -> int:
        return self.axis.number - self.axis.rank
