"""Whom a request is for, and what came back, whichever protocol carried it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from validator.core import protos
from validator.core.tensors import Tensors
from validator.diagnosis.diagnosis import Diagnosis, Kind
from validator.diagnosis.match import diagnose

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


@dataclass(frozen=True)
class VersionStatus:
    is_loading: bool  # or waiting for its turn
    error: str | None = None  # why it could not be loaded
    has_ended: bool = False  # it was unloaded, or could not be loaded


@dataclass(frozen=True)
class Metadata:
    version: int
    signatures: Mapping[str, protos.Message]  # SignatureDefs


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
    versions: Mapping[int, VersionStatus] = field(default_factory=dict)  # from the status API
    metadata: Metadata | None = None  # from the metadata API

    @property
    def ok(self) -> bool:
        return self.status == OK

    @cached_property
    def diagnosis(self) -> Diagnosis | None:
        return None if self.ok else diagnose(self.error)

    @property
    def rule(self) -> str | None:
        return self.diagnosis.rule if self.diagnosis else None

    @property
    def fault(self) -> Diagnosis | None:
        """The diagnosis, if it says that no request would have been answered."""
        return self.diagnosis if self.diagnosis and self.diagnosis.kind is Kind.FAULT else None

    @property
    def root_error(self) -> str:
        """A run on several devices lists its error once for each. This is the first."""
        match = _FIRST_ROOT.search(self.error)
        return match[1] if match else self.error

    def __str__(self) -> str:
        return self.status if self.ok else f"{self.status}: {self.root_error}"
