"""What happened when one signature was called."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

import numpy as np

from validator.core.compare import has_nan
from validator.core.findings import Subject, Word
from validator.core.tensors import dtype_of
from validator.inputs.invent.edges import Edge
from validator.inputs.request import Origin, Request
from validator.savedmodel.model import SavedModel, Signature
from validator.savedmodel.precision import output_precisions
from validator.serving.configs import Batching
from validator.serving.reply import Address, Reply

MAX_HELD_BYTES = 256 << 20
"""Of one signature's answers to the user's requests, which are kept to be compared."""


class Transport(Word):
    """How a request was sent."""

    GRPC = "gRPC"
    GRPC_CLASSIFY = "gRPC classify"
    GRPC_REGRESS = "gRPC regress"
    REST = "REST"
    REST_ROWS = "REST rows"
    REST_CLASSIFY = "REST classify"
    REST_REGRESS = "REST regress"
    CONCURRENT = "concurrent"

    @property
    def is_rest(self) -> bool:
        return self in (Transport.REST, Transport.REST_ROWS, Transport.REST_CLASSIFY, Transport.REST_REGRESS)


@dataclass(frozen=True, eq=False)
class Call:
    """One request over one protocol."""

    transport: Transport
    request: Request
    reply: Reply

    @property
    def size(self) -> int:
        """Of the request and its reply together, in bytes."""
        return sum(tensor.nbytes for tensor in self.request.inputs.values()) + self.reply.size

    @property
    def is_invented_path(self) -> bool:
        """Whether the model took a string that we invented for a file's name, and found no such file."""
        if self.reply.fault is None or self.reply.fault.check != "model.files":
            return False
        has_strings = "string" in map(dtype_of, self.request.inputs.values())
        return self.request.origin is Origin.INVENTED and has_strings

    def __str__(self) -> str:
        return f"{self.transport}, {self.request.label}: {self.reply}"


@dataclass(frozen=True, eq=False)
class Exchange:
    """One request, over every protocol that was tried."""

    first: Call  # gRPC, unless the deployment has only REST
    rest: Call | None = None

    @property
    def request(self) -> Request:
        return self.first.request

    @property
    def good(self) -> bool:
        reply = self.first.reply
        return reply.ok and not any(has_nan(output) for output in reply.outputs.values())


class Axis(Enum):
    BATCH = auto()
    UNKNOWN = auto()  # a vector of ids or words: one for each example, or the tokens of one
    ONE_EXAMPLE = auto()  # the samples of a sound, the lines of an image, the items of a list


@dataclass(frozen=True, eq=False)
class RowTrial:
    """Rows sent together, and the first and the last of them alone. None stands for a call not needed."""

    axis: Axis
    inputs: tuple[str, ...]  # those that have rows; the others were the same in every call
    together: Call
    last: Call
    first: Call | None = None
    reversed: Call | None = None  # together, in the opposite order
    copies: Call | None = None  # the last row, in every place

    def size(self, call: Call) -> int:
        return len(call.request.inputs[self.inputs[0]])

    def calls(self) -> list[Call]:
        return list(filter(None, (self.last, self.first, self.together, self.reversed, self.copies)))


@dataclass(frozen=True, eq=False)
class BatchingTrial:
    """Requests sent alone, and then all at once to a server that batches them."""

    settings: Batching
    alone: tuple[Call, ...]
    together: tuple[tuple[Call, Call], ...]  # each with the same request's call alone
    lengths_differ: bool
    merged: bool | None  # whether the server ran fewer batches than requests; None without metrics


@dataclass(frozen=True, eq=False)
class Trial:
    """The calls to one signature. Unless `finished`, the server died or the time ran out among them."""

    subject: Subject
    address: Address
    model: SavedModel
    signature: Signature
    exchanges: tuple[Exchange, ...] = ()
    no_request: str | None = None  # why none could be invented
    unsent: int = 0  # of the user's requests
    rest_limit: str | None = None  # why a request could not go over REST
    as_rows: Call | None = None  # the chosen request, in REST's "instances" form
    api: tuple[Call, ...] = ()  # classify or regress
    repeats: tuple[Call, ...] = ()  # of the chosen request
    timed: tuple[Call, ...] = ()  # repeats of the user's slowest request, without their outputs
    reshaped: Call | None = None
    compilations: tuple[int, ...] = ()  # XLA's count: at first, after the usual shape, after a new one
    rows: RowTrial | None = None
    others: tuple[Call, ...] = ()  # of other values, to see whether the answer changes with them
    edges: Mapping[Exchange, Sequence[Edge]] = field(default_factory=dict)  # with the edges in each request
    batching: BatchingTrial | None = None
    labels: Mapping[str, Call] = field(default_factory=dict)
    finished: bool = False

    @cached_property
    def precisions(self) -> Mapping[str, str]:
        """By output. Takes a walk over the graph."""
        return output_precisions(self.model, self.signature)

    @cached_property
    def answered(self) -> tuple[Exchange, ...]:
        return tuple(exchange for exchange in self.exchanges if exchange.first.reply.ok)

    @cached_property
    def chosen(self) -> Exchange | None:
        """The request that later calls repeat and vary: the first with no NaN, or else the first answered."""
        first = self.answered[0] if self.answered else None
        return next((exchange for exchange in self.answered if exchange.good), first)

    @property
    def seconds_alone(self) -> float:
        """The shortest time that the chosen request has taken. The first call pays for compiling."""
        assert self.chosen
        calls = (self.chosen.first, self.chosen.rest, *self.repeats)
        return min(call.reply.seconds for call in calls if call and call.reply.ok)

    @property
    def comparable_edges(self) -> list[Exchange]:
        """The answered edge requests. None if the signature writes, as its answers then depend on order."""
        return [] if self.signature.needs.writes else [each for each in self.edges if each.first.reply.ok]

    def different_requests(self) -> list[Call]:
        """The first answered call, and each answered call whose request has other values."""
        calls = [exchange.first for exchange in self.answered]
        if self.rows:  # the calls with several rows repeat the values of these two
            calls += filter(None, (self.rows.last, self.rows.first))
        answered = [call for call in dict.fromkeys((*calls, *self.others)) if call.reply.ok]
        different = [call for call in answered[1:] if not _same_values(call.request, answered[0].request)]
        return [*answered[:1], *different]

    def calls(self) -> Iterator[Call]:
        for exchange in self.exchanges:
            yield from filter(None, (exchange.first, exchange.rest))
        yield from filter(
            None, (self.as_rows, *self.api, *self.repeats, self.reshaped, *self.labels.values())
        )
        yield from self.others
        yield from (exchange.first for exchange in self.edges)
        if self.rows:
            yield from self.rows.calls()
        if self.batching:
            yield from self.batching.alone
            yield from (call for call, _ in self.batching.together)


def _same_values(one: Request, other: Request) -> bool:
    """Whether one request is the other, or copies of it."""
    if one.inputs.keys() != other.inputs.keys():
        return False
    pairs = (sorted((value, other.inputs[name]), key=np.size) for name, value in one.inputs.items())
    return all(np.array_equal(np.resize(small, large.shape), large) for small, large in pairs)
