"""What a row of the table of options says."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Values = Mapping[str, Any]
"""Option name -> parsed value, for the options that were given. One that repeats has a list of them."""


def first(values: list[Any]) -> Any:
    """Collects an option that makes a run of each value. The job is given them all, beside the deployment."""
    return values[0] if values else None


@dataclass(frozen=True)
class Setting:
    name: str  # the option without its dashes, and the configuration key
    metavar: str | None  # None for a switch, which also gets a --no- form
    help: str
    parse: Callable[[str], Any] = str  # raises ValueError with the reason
    choices: Sequence[str] = ()
    collect: Callable[[list[Any]], Any] | None = None  # if it may repeat: makes the field from the values
    commas: bool = False  # whether one text may hold several values
    may_be_empty: bool = False
    short: str | None = None  # another spelling on the command line, such as -e
    argument: str | None = None  # in the Python API, if that is not the name with underscores
    field: str | None = None  # the field that it fills, if that is not named as the argument is

    @property
    def is_switch(self) -> bool:
        return self.metavar is None

    @property
    def argument_name(self) -> str:
        return self.argument or self.name.replace("-", "_")

    @property
    def field_name(self) -> str:
        return self.field or self.argument_name

    def value_of(self, text: str) -> Any:
        """Raises ValueError with the reason."""
        if self.choices and text not in self.choices:
            raise ValueError(f"{text!r} is not one of {', '.join(self.choices)}")
        return self.parse(text)

    def read(self, text: str) -> list[Any]:
        """The values in one word of the command line or the configuration. Raises ValueError."""
        # An unset variable must not pass for the default.
        if not text.strip() and not self.choices and not self.may_be_empty:
            raise ValueError("it is empty")
        if self.commas:
            return [self.value_of(part.strip()) for part in text.split(",") if part.strip()]
        return [self.value_of(text)]
