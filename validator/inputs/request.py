"""A request to a signature, whichever protocol carries it."""

from dataclasses import dataclass

import numpy as np

from validator.core.errors import ValidatorError
from validator.core.findings import Word
from validator.core.tensors import Tensors


class NoRequestError(ValidatorError):
    """No request can be invented for a signature. That is our limit, and no fault of the model."""


class Origin(Word):
    INVENTED = "invented"  # a rejection is our failure, not the model's
    GIVEN = "given"
    WARMUP = "warmup"


@dataclass(frozen=True, eq=False)
class Request:
    """For classify and regress, the one input holds serialized `tf.Example` records."""

    signature: str
    inputs: Tensors
    origin: Origin
    label: str  # a few words that tell the reader which request this is: "line 3 of a.jsonl"
    row_format: bool = False  # the user wrote it with `instances`, so REST must take it that way

    @property
    def row_counts(self) -> set[int]:
        """The lengths of its inputs' first axes."""
        return {len(value) for value in self.inputs.values() if value.ndim}

    def same_inputs(self, other: "Request") -> bool:
        return self.inputs.keys() == other.inputs.keys() and all(
            value is other.inputs[name] or np.array_equal(value, other.inputs[name])
            for name, value in self.inputs.items()
        )


@dataclass(frozen=True, eq=False)
class Expectation:
    """A request, with the answer that it must get in all of the signature's outputs or in some."""

    request: Request
    outputs: Tensors
    flat: bool = False  # the regress API gives a list of numbers, whether the output is [N] or [N, 1]
