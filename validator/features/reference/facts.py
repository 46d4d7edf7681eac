"""The answers of TensorFlow in Python to the requests that the server was sent."""

from collections.abc import Mapping
from dataclasses import dataclass

from validator.calls.trial import Exchange
from validator.core.tensors import Tensors
from validator.features.facts import Facts


@dataclass(frozen=True, eq=False)
class ReferenceAnswer:
    """The outcome of one request. With no field set, it was not asked."""

    outputs: Tensors | None = None
    by_session: bool = False  # tf.saved_model.load could not, so a graph Session gave the outputs
    refusal: str | None = None
    unavailable: str | None = None  # why it could not run
    steady: frozenset[str] = frozenset()  # outputs that changed on the server, and not in a repeat here


NOT_ASKED = ReferenceAnswer()


@dataclass(frozen=True)
class References:
    answers: Mapping[Exchange, ReferenceAnswer]


def reference_for(facts: Facts, exchange: Exchange) -> ReferenceAnswer:
    found = facts.get(References)
    return found.answers.get(exchange, NOT_ASKED) if found else NOT_ASKED
