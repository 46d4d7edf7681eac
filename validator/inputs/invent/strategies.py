"""The ways of filling in what a graph leaves open, the likeliest first."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

import numpy as np

from validator.core.tensors import Tensor
from validator.inputs.invent.flow import Flow, Place


class Values(Enum):
    MILD = auto()  # between 0 and 1, where log, sqrt and acos all have answers
    SIGNED = auto()
    LARGE = auto()
    HUGE = auto()  # years, kelvins, prices
    RISING = auto()  # within a tensor and from one input to the next, as a box's corners do
    FALLING = auto()
    NEGATIVE = auto()
    ONES = auto()
    ZEROS = auto()


@dataclass(frozen=True)
class Strategy:
    label: str
    values: Values = Values.MILD
    length: int = 8  # of a free dimension
    side: int = 224  # of an image
    samples: int = 16000  # of sound
    rows: int = 1  # times the batch size asked for
    items: int = 1  # in a feature of variable length
    steps: int | None = None  # in a SequenceExample; by default one more than `items`
    rank: int = 2  # of an input whose rank is neither declared nor implied
    variant: int = 0  # picks among readings of a string, and among kinds of free text
    alternative: bool = False  # take the other reading of what names and declarations suggest
    heed_sizes: bool = True  # False: the sizes that we inferred from the graph may be what is wrong


STRATEGIES = (
    Strategy("varied values"),
    Strategy("signed values", Values.SIGNED, length=16, side=64, items=2, rank=1, variant=1),
    Strategy("a sequence of one step", steps=1),
    Strategy("ones", Values.ONES, length=4, side=256, items=3, rank=0, variant=2, alternative=True),
    Strategy("larger values, several rows", Values.LARGE, length=32, side=128, rows=4, items=4, variant=3),
    Strategy("zeros", Values.ZEROS, length=1, side=32, rank=1, variant=4),
    Strategy("rising values", Values.RISING, length=128, side=299, samples=32000, items=8, rank=3, variant=5),
    Strategy("sizes of three", length=3, side=28, rows=3, items=3, rank=4, variant=6, heed_sizes=False),
    Strategy("negative values", Values.NEGATIVE, length=2, side=96, rows=2, items=2, variant=7),
    Strategy(
        "other guesses at the inputs",
        length=10,
        side=384,
        items=10,
        rank=1,
        alternative=True,
        heed_sizes=False,
    ),
    Strategy("values in the thousands", Values.HUGE, length=64, side=48, rows=64, items=5, variant=8),
    Strategy("falling values", Values.FALLING, length=512, side=512, samples=48000, items=128, variant=9),
    Strategy(
        "a long sequence", Values.SIGNED, length=16000, side=640, rows=16000, items=16, rank=1, variant=10
    ),
)


@dataclass(frozen=True)
class Draw:
    """All that decides one request."""

    strategy: Strategy
    random: np.random.Generator
    batch: int
    length: int | None
    turn: float = 0.0  # this input's place among the inputs, from 0 up to 1


Filler = Callable[[Draw, tuple[int, ...]], Tensor]
"""Makes plausible values for one tensor, in any shape."""

Writer = Callable[[Draw], bytes]
"""Makes one plausible string."""


class ContentMaker(Protocol):
    """What a decoder's rule calls on to make the tensors that the decoder yields."""

    flow: Flow

    def filler(self, name: str, dtype: str, place: Place) -> Filler: ...

    def writer(self, name: str, place: Place) -> Writer: ...
