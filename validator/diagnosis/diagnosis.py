"""What a message means."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from validator.core.findings import Word


class Kind(Word):
    FAULT = "fault"  # the model, the image or the settings are broken, whatever the request
    REQUEST = "request"  # the request was refused; another one might be answered
    CONSEQUENCE = "consequence"  # follows from a fault that is reported elsewhere
    HARMLESS = "harmless"


class Simulated(Word):
    """When an error counts on a simulated GPU, where no kernel runs and every value is made up."""

    NEVER = "never"
    ALWAYS = "always"  # any request that reaches the op fails in this way
    WITH_GPU_MODEL = "with-gpu-model"  # it depends on the kind of GPU, so the user must have named one


@dataclass(frozen=True)
class Diagnosis:
    rule: str  # a stable name, such as xla-disabled
    kind: Kind
    check: str  # the id of the check that owns this kind of fault
    summary: str
    cause: str  # for a harmless line: why it is harmless, and when it is not
    fix: str | None = None
    fatal_at_start: bool = False  # before the ports open, this means that they never will
    details: Mapping[str, str] = field(default_factory=dict)  # the variable parts: op, platform, flag...
    simulated: Simulated = Simulated.NEVER
    caused_by: tuple[str, ...] = ()  # rules for the causes of it that only the log names
    if_batching: Mapping[str, str] = field(default_factory=dict)

    def with_batching(self) -> "Diagnosis":
        """For a server that may batch requests."""
        if not (more := self.if_batching):
            return self
        return replace(self, cause=f"{self.cause} {more['cause']}", fix=f"{self.fix} {more['fix']}")


@dataclass(frozen=True)
class Entry:
    """Lines of a log that say the same thing. `diagnosis` is None for an error that we do not know."""

    diagnosis: Diagnosis | None
    line: str  # the first of them, without prefixes
    number: int  # its line number
    count: int
    matters: bool = False  # a harmless kind of line that is worth a warning here
    by_version: Mapping[tuple[str, int], str] = field(default_factory=dict)  # the first that names each one
