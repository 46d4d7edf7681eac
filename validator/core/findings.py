"""What a check found."""

from dataclasses import dataclass, field
from enum import Enum

from validator.core.deployment import Change


class Word(str, Enum):
    """An enumeration that prints and serializes as its value."""

    def __str__(self) -> str:
        return str(self.value)


class Status(Word):
    PASS = "pass"
    WARN = "warn"
    FAIL = "fail"
    UNVERIFIED = "unverified"
    SKIP = "skip"


class Basis(Word):
    LIVE = "live"  # the server did it
    SIMULATED = "simulated"  # it did so on a simulated GPU
    BINARY = "binary"  # read from the image
    MODEL = "model"  # read from the model's files
    RELEASE = "release"  # looked up by version


class Platform(Word):
    CPU = "cpu"
    CUDA = "cuda"


@dataclass(frozen=True)
class Subject:
    """A model, one version of it, or one signature of that version. With no model, the whole server."""

    model: str | None = None
    version: int | None = None
    signature: str | None = None

    @property
    def parts(self) -> tuple[str | int, ...]:
        return tuple(part for part in (self.model, self.version, self.signature) if part is not None)

    def overlaps(self, other: "Subject") -> bool:
        """Whether the two are the same, or one contains the other."""
        return all(ours == theirs for ours, theirs in zip(self.parts, other.parts, strict=False))

    def __str__(self) -> str:
        return "/".join(map(str, self.parts)) if self.parts else "server"


SERVER = Subject()
ALLOWED_UNVERIFIED = "allowed to stay unverified"  # a value of `Finding.waived`


@dataclass(frozen=True)
class Finding:
    """One check's result for one subject. Within a report, `id` plus `subject` is unique."""

    id: str
    subject: str
    status: Status
    summary: str
    basis: Basis | None = None
    cause: str | None = None
    fix: str | None = None
    evidence: tuple[str, ...] = ()
    blocked_by: str | None = None  # the id of the check whose failure made this a skip
    change: Change | None = None  # the fix as data, where it can be tried
    fix_verified: bool | None = None
    fix_command: str | None = None  # the corrected command line, quoted for the shell
    waived: str | None = None  # why this finding does not count towards the exit code
    same_as: str | None = None  # the subject that has this finding too, and is the same function
    # `subject` as a value. A flag, a variable or a platform concerns the whole server.
    scope: Subject = field(default=SERVER, compare=False, metadata={"json": False})
    partial: bool = field(default=False, metadata={"json": False})  # a pass that left some outputs out

    @property
    def family(self) -> str:
        return self.id.partition(".")[0]
