"""How large a request we are prepared to make."""

import math

from validator.core.tensors import numpy_dtype
from validator.core.text import size

MAX_REQUEST_BYTES = 256 << 20
MAX_STRINGS = 100_000  # in one tensor: each is made on its own
MAX_RANK = 32  # NumPy's limit


class LimitError(ValueError):
    """The message completes "No request can be made: ..."."""


def check_size(shape: tuple[int, ...], dtype: str) -> tuple[int, ...]:
    count = math.prod(max(length, 1) for length in shape)
    if dtype == "string":
        check_count(count)
    if count * numpy_dtype(dtype).itemsize > MAX_REQUEST_BYTES or len(shape) > MAX_RANK:
        raise LimitError(f"{dtype} {list(shape)} exceeds the limit of {size(MAX_REQUEST_BYTES)}")
    return shape


def check_total(count: int, what: str) -> None:
    """`count` is in bytes."""
    if count > MAX_REQUEST_BYTES:
        raise LimitError(f"{what} would take {size(count)}, more than the limit of {size(MAX_REQUEST_BYTES)}")


def check_count(count: int) -> int:
    if count > MAX_STRINGS:
        raise LimitError(f"{count:,} strings exceed the limit of {MAX_STRINGS:,}")
    return count
