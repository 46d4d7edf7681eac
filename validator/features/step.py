"""How a step is declared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

from validator.core.findings import Finding, Status
from validator.core.options import Options
from validator.core.step_errors import StepError


class When(Enum):
    ON_FILES = auto()  # once for each model, before any engine is needed
    BEFORE_LAUNCH = auto()
    ON_LIVE_SERVER = auto()
    AFTERWARDS = auto()


@dataclass(frozen=True)
class Step:
    """A decorator for a function that does I/O and returns one value.

    The types of its parameters are what it needs: facts, and tools such as a `Workspace`, with which it may
    start a server. The step is left out if one is missing, unless that one may be None.

    The value becomes a fact, and replaces an earlier one of its type.
    A context manager is entered instead, and gives a tool for the later steps.
    It is closed after the last step of ON_LIVE_SERVER if it was entered there, and otherwise at the end.
    """

    when: When
    after_failure: bool = False  # it runs even when --fail-fast has seen a failure
    in_retry: bool = True  # it runs again when a fix is tried
    check: str = "image.available"  # reports an error that names no check itself
    gather: Callable[..., object] = lambda: None

    def __call__(self, gather: Callable[..., object]) -> "Step":
        return replace(self, gather=gather)


class Halt(Exception):
    """Raised by a step after which no other can run, with the value that it has found so far."""

    def __init__(self, found: object, errors: Sequence[StepError] = ()) -> None:
        self.found, self.errors = found, errors


class Failures:
    """A tool for a step that depends on what has failed so far. The facts are judged only if it asks."""

    def __init__(self, judge: Callable[[], Sequence[Finding]], options: Options) -> None:
        self._judge, self._options = judge, options

    @cached_property
    def checks(self) -> list[str]:
        return list(dict.fromkeys(finding.id for finding in self._judge() if finding.status is Status.FAIL))

    @property
    def counted(self) -> list[str]:
        """Those that are not waived."""
        return list(filter(self._options.counts, self.checks))
