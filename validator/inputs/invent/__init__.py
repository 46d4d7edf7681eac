"""Requests made from a model's graph alone."""

import hashlib
import itertools
import math
import zlib
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from validator.core.tensors import Tensor, Tensors, dtype_of, from_proto, numpy_dtype
from validator.inputs.invent.components import find_components
from validator.inputs.invent.contents import Contents
from validator.inputs.invent.flow import Flow
from validator.inputs.invent.limits import LimitError, check_size, check_total
from validator.inputs.invent.shapes import Feed, Shaper
from validator.inputs.invent.strategies import STRATEGIES, Draw, Filler, Strategy
from validator.inputs.invent.tables import LookupTables
from validator.inputs.request import NoRequestError, Origin, Request
from validator.savedmodel.model import Method, SavedModel, Signature

_GIVE_INPUTS = "Give a request of your own with --inputs."
_FIRST_UNUSED_SEED = 100
_MOST_REPEATS = 8  # in a row
_FALLBACK_VALUES = 4 << 20  # a later guess is not worth more than this, unless the first was as large


def invent(
    model: SavedModel, signature: Signature, *, batch: int = 1, length: int | None = None, seed: int = 0
) -> Iterator[Request]:
    """Different requests for a signature, the likeliest to get a finite answer first.

    `batch` sizes the unknown leading dimensions, and `length` the other ones that the graph leaves free.
    Whatever these and `seed` are, the same position in the sequence holds the same strategy.
    Raises NoRequestError, on the first `next()`, if there are none.
    """
    refusal = f"No request can be made for {signature.name}"
    for name, spec in signature.inputs.items():
        if spec.unsendable:
            fix = "Export the signature with dense inputs of numbers or strings."
            raise NoRequestError(refusal, fix, cause=f"its input {name} is a {spec.unsendable} tensor.")
    try:
        maker = _InputMaker(model, signature)
        for strategy, usual in _distinct(maker):
            as_usual = (batch, length, seed) == (1, None, 0)
            inputs = usual if as_usual else maker.inputs(strategy, batch, length, seed)
            yield Request(signature.name, inputs, Origin.INVENTED, f"an invented request ({strategy.label})")
    except LimitError as error:
        raise NoRequestError(refusal, _GIVE_INPUTS, cause=f"{error}.") from error


def invent_many(model: SavedModel, signature: Signature, position: int) -> Iterator[Request]:
    """Different requests by the strategy at this position of `invent`, until it only repeats itself."""
    with suppress(LimitError):
        maker = _InputMaker(model, signature)
        for strategy, usual in itertools.islice(_distinct(maker), position, position + 1):
            seen, repeats, seeds = {_digest(usual)}, 0, itertools.count(_FIRST_UNUSED_SEED)
            while repeats < _MOST_REPEATS:
                inputs = maker.inputs(strategy, seed=next(seeds))
                repeats += 1
                if (digest := _digest(inputs)) not in seen:
                    yield Request(signature.name, inputs, Origin.INVENTED, f"invented request {len(seen)}")
                    seen.add(digest)
                    repeats = 0


class _InputMaker:
    """What the graph says about a signature's inputs, worked out once for all strategies."""

    def __init__(self, model: SavedModel, signature: Signature) -> None:
        flow = Flow(model.graph)
        contents = Contents(flow, LookupTables(flow, model.path, model.meta_graph))
        self._feeds: dict[str, Feed] = {}
        self._fillers: dict[str, Filler] = {}
        for name, spec in signature.inputs.items():
            place = flow.place(spec.tensor)
            records = signature.method is not Method.PREDICT and spec.dtype == "string"
            shape = (None,) if records and spec.shape is None else spec.shape
            self._feeds[name] = Feed(name, spec.dtype, place, shape)
            self._fillers[name] = (
                contents.records(place) if records else contents.filler(name, spec.dtype, place)
            )
        self._shaper = Shaper(flow, self._feeds)
        self._components = find_components(flow, self._feeds, model.meta_graph)
        self._defaults = _defaults(signature, flow)

    def shapes(
        self, strategy: Strategy, batch: int = 1, length: int | None = None
    ) -> dict[str, tuple[int, ...]]:
        return self._shaper.shapes(Draw(strategy, np.random.default_rng(0), batch, length))

    def inputs(self, strategy: Strategy, batch: int = 1, length: int | None = None, seed: int = 0) -> Tensors:
        shapes = self.shapes(strategy, batch, length)
        total = sum(
            math.prod(check_size(shapes[name], feed.dtype)) * numpy_dtype(feed.dtype).itemsize
            for name, feed in self._feeds.items()
        )
        check_total(total, f"the {len(shapes)} inputs together")
        inputs = {}
        for turn, (name, fill) in enumerate(self._fillers.items()):
            random = np.random.default_rng([abs(seed), zlib.crc32(name.encode())])
            inputs[name] = fill(Draw(strategy, random, batch, length, turn / len(shapes)), shapes[name])
        if strategy.heed_sizes:
            inputs.update(self._defaults)
        return {**inputs, **self._structure(strategy, shapes, length)}

    def _structure(
        self, strategy: Strategy, shapes: dict[str, tuple[int, ...]], length: int | None
    ) -> Tensors:
        certain = {name: part for name, part in self._components.items() if not part.doubtful}
        doubtful = {name: part for name, part in self._components.items() if part.doubtful}
        parts = doubtful if strategy.alternative and doubtful else certain
        rows = 1
        for name, feed in self._feeds.items():
            if name not in self._components and feed.shape and feed.shape[0] is None and shapes[name]:
                rows = shapes[name][0]
                break
        structure = {}
        for name, component in parts.items():
            feed = self._feeds[name]
            values = component.fill(feed.shape or (), rows, length or strategy.length)
            structure[name] = values.astype(numpy_dtype(feed.dtype))
        return structure


def _defaults(signature: Signature, flow: Flow) -> dict[str, Tensor]:
    """The author's own values for settings such as `training`, a threshold or the name of a method."""
    defaults = {}
    for name, spec in signature.inputs.items():
        stated = signature.defaults.get(name)
        try:
            value = flow.constant(flow.place(spec.tensor)) if stated is None else from_proto(stated, 1 << 20)
        except ValueError:
            continue
        if value is None or dtype_of(value) != spec.dtype or value.shape != (spec.shape or ()):
            continue
        # Only the signature tells a setting from an example of data, or from an empty stand-in for it.
        is_setting = value.ndim == 0 and spec.dtype != "string"
        if is_setting or (stated is not None and b"" not in value.ravel().tolist()):
            defaults[name] = value
    return defaults


def _distinct(maker: _InputMaker) -> Iterator[tuple[Strategy, Tensors]]:
    """The strategies that give something new, judged at the usual sizes so that positions never shift."""
    seen: set[bytes] = set()
    budget = None
    refusal = None
    for strategy in STRATEGIES:
        count = sum(map(math.prod, maker.shapes(strategy).values()))
        if budget is not None and count > budget:
            continue
        try:
            inputs = maker.inputs(strategy)
        except LimitError as error:
            refusal = refusal or error
            continue
        budget = budget or max(count, _FALLBACK_VALUES)
        if (digest := _digest(inputs)) not in seen:
            seen.add(digest)
            yield strategy, inputs
    if refusal and not seen:
        raise refusal


def _digest(inputs: Tensors) -> bytes:
    digest = hashlib.blake2b()
    for tensor in inputs.values():
        digest.update(repr(tensor.shape).encode())
        digest.update(b"\0".join(tensor.flat) if tensor.dtype == object else tensor.tobytes())
    return digest.digest()
