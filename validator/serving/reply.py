"""Whom a request is for, and what came back, whichever protocol carried it."""

import re
from dataclasses import dataclass, field

from validator.core.tensors import Tensors

OK = "OK"
NO_CONNECTION = "NO_CONNECTION"
MALFORMED = "MALFORMED"  # the server claimed success, and we cannot read what it sent
NOT_SENT = "NOT_SENT"  # the trouble is on our side
CANCELLED = "CANCELLED"
REST_TIMEOUT = "HTTP 504"

_FIRST_ROOT = re.compile(r"root error\(s\) found\.\s+\(0\) [A-Z_]+: (.*?)(?=\n\s+\(1\) |\Z)", re.DOTALL)


@dataclass(frozen=True)
class Address:
    model: str
    version: int | None = None
    label: str | None = None


@dataclass(frozen=True, eq=False)
class Reply:
    status: str  # one of those above, a gRPC code's name, or `HTTP 400`
    outputs: Tensors = field(default_factory=dict)
    error: str = ""
    seconds: float = 0
    size: int = 0  # bytes on the wire
    version: int | None = None  # the version that answered, if the protocol says
    packed: bool = False  # gRPC sent the numbers as `tensor_content`
    valid_text: bool = True  # false if a JSON reply was not UTF-8

    @property
    def ok(self) -> bool:
        return self.status == OK

    @property
    def root_error(self) -> str:
        """A run on several devices lists its error once for each. This is the first."""
        match = _FIRST_ROOT.search(self.error)
        return match[1] if match else self.error

    def __str__(self) -> str:
        return self.status if self.ok else f"{self.status}: {self.root_error}"
