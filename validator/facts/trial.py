"""What happened when one signature was called."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from validator.core.compare import coarsest_float, has_nan
from validator.core.tensors import Tensors
from validator.diagnosis.diagnosis import Diagnosis
from validator.inputs.request import Request
from validator.savedmodel.model import SavedModel, Signature
from validator.serving.configs import Batching
from validator.serving.reply import Address, Reply


@dataclass(frozen=True, eq=False)
class Call:
    """One request over one protocol."""

    how: str  # gRPC, REST, REST rows, gRPC classify...
    request: Request
    reply: Reply
    diagnosis: Diagnosis | None = None

    def __str__(self) -> str:
        return f"{self.how}, {self.request.label}: {self.reply}"


@dataclass(frozen=True, eq=False)
class Expected:
    """What TensorFlow in Python made of a request: outputs, a refusal, or nothing if it could not run."""

    outputs: Tensors | None = None
    refusal: str | None = None
    unavailable: str | None = None


@dataclass(eq=False)
class Exchange:
    """One request, over every protocol that was tried."""

    first: Call  # gRPC, unless the deployment has only REST
    rest: Call | None = None
    expected: Expected | None = None

    @property
    def request(self) -> Request:
        return self.first.request

    @property
    def good(self) -> bool:
        reply = self.first.reply
        return reply.ok and not any(has_nan(output) for output in reply.outputs.values())


@dataclass(frozen=True, eq=False)
class Crowd:
    """Requests sent alone, and then all at once to a server that batches them."""

    alone: tuple[Call, ...]
    together: tuple[tuple[Call, Call], ...]  # each with the same request's call alone
    lengths_differ: bool
    merged: bool | None  # whether the server ran fewer batches than requests; None without metrics


@dataclass(eq=False)
class Trial:
    """Filled in call by call, so that it shows how far we got if the server or the time gives out."""

    subject: str
    address: Address
    model: SavedModel
    signature: Signature
    batching: Batching | None = None
    exchanges: list[Exchange] = field(default_factory=list)
    no_request: str | None = None  # why none could be invented
    unsent: int = 0  # of the user's requests, for want of room for their answers
    no_rest: str | None = None  # why REST was not tried
    template: Path | None = None  # a request file for the user to fill in, if none of ours was accepted
    rows: Call | None = None
    api: list[Call] = field(default_factory=list)  # classify or regress
    repeats: list[Call] = field(default_factory=list)  # of the chosen request
    reshaped: Call | None = None
    compilations: tuple[int, ...] = ()  # the counter: at first, after the usual shape, after a new one
    crowd: Crowd | None = None
    labels: Mapping[str, Call] = field(default_factory=dict)
    finished: bool = False

    @cached_property
    def precision(self) -> str:
        """Takes a walk over the whole graph."""
        return coarsest_float(self.model.meta_graph)

    @property
    def answered(self) -> list[Exchange]:
        return [exchange for exchange in self.exchanges if exchange.first.reply.ok]

    @property
    def chosen(self) -> Exchange | None:
        """The request that stands for this signature."""
        return next(
            (exchange for exchange in self.answered if exchange.good), next(iter(self.answered), None)
        )

    def calls(self) -> Iterator[Call]:
        for exchange in self.exchanges:
            yield from filter(None, (exchange.first, exchange.rest))
        yield from filter(None, (self.rows, *self.api, *self.repeats, self.reshaped, *self.labels.values()))
        if self.crowd:
            yield from self.crowd.alone
            yield from (call for call, _ in self.crowd.together)
