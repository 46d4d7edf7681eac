"""The errors that end a run, one for each way of ending."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class ValidatorError(Exception):
    """An expected error. Each part is for people, and no code reads it.

    `summary` says what is wrong, `cause` why, and `fix` what to do next.
    `evidence` holds lines of some program's output.
    """

    check: str | None = None  # the check that reports it, if its kind decides that

    def __init__(
        self, summary: str, fix: str | None = None, *, cause: str | None = None, evidence: Iterable[str] = ()
    ) -> None:
        self.summary = summary
        self.cause = cause
        self.fix = fix
        self.evidence = tuple(evidence)
        super().__init__(self.message)

    @property
    def message(self) -> str:
        """All but the fix, as one text."""
        separator = " " if self.summary.endswith(".") else ": "
        first_line = f"{self.summary}{separator}{self.cause}" if self.cause else self.summary
        return "\n".join([first_line, *self.evidence])


class UsageError(ValidatorError):
    """The request makes no sense: a bad option, no such path, an unreadable input file. Exit 2."""


class UnavailableError(ValidatorError):
    """Something that we need is not to be had: an engine, an image, a Pod. Exit 3."""


class ServerLostError(UnavailableError):
    """Something else removed a server that we had started. Exit 3."""

    check = "server.finished"


class BrokenError(ValidatorError):
    """The thing under test cannot work: an image that cannot start, a build that fails. Exit 1."""

    check = "image.server"


class ArchitectureError(BrokenError):
    """The image is for another kind of processor."""

    check = "image.architecture"


class DeadlineError(ValidatorError):
    """The run's time is up, or it was cancelled. Exit 3."""

    check = "server.finished"


@contextmanager
def os_errors_as(kind: type[ValidatorError], summary: str, fix: str | None = None) -> Iterator[None]:
    """Turn an OSError in the block into a `kind`, whose cause is the system's reason."""
    try:
        yield
    except OSError as error:
        raise kind(summary, fix, cause=f"{error.strerror}.") from error
