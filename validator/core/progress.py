"""How long steps say what they are doing."""

from typing import Protocol, runtime_checkable


@runtime_checkable
class Progress(Protocol):
    def __call__(self, line: str, /) -> None:
        """Called with one short line whenever the current step, or its state, changes."""


def silent(_line: str) -> None:
    """The Progress that shows nothing."""
