"""What a ready server did with the ports and health probes that its deployment file declares."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from validator.core.declared import HealthProbe


class Outcome(Enum):
    SUCCEEDED = auto()
    FAILED = auto()
    PORT_CLOSED = auto()
    NO_PROGRAM = auto()
    NEEDS_OUR_METRICS = auto()  # it asks for the page that only a flag of ours turned on
    NO_ANSWER = auto()  # in the time that we gave it
    CANNOT_TRY = auto()  # under this runtime


@dataclass(frozen=True)
class HealthResult:
    probe: HealthProbe
    outcome: Outcome
    status: str = ""  # such as `HTTP 404`, `UNIMPLEMENTED` or `exit code 7`
    output: str = ""


@dataclass(frozen=True)
class Wiring:
    """Ports have the numbers that they have in production, where we had to move the server to others."""

    grpc_port: int | None
    rest_port: int | None
    listening: Mapping[int, bool | None] = field(default_factory=dict)  # None if that cannot be seen
    results: tuple[HealthResult, ...] = ()
    unmounted: tuple[str, ...] = ()  # base paths at which only `--model` put anything
