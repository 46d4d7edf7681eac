"""How long steps say what they are doing."""

from collections.abc import Callable

Progress = Callable[[str], None]
"""Called with one short line whenever the current step, or its state, changes."""


def silent(_line: str) -> None:
    """The Progress that shows nothing."""
