"""The errors that end a run, one for each way of ending."""


class ValidatorError(Exception):
    """An expected error. The message names the cause; `fix` gives the next step."""

    def __init__(self, message: str, fix: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix


class UsageError(ValidatorError):
    """The request makes no sense: a bad option, no such path, an unreadable input file. Exit 2."""


class UnavailableError(ValidatorError):
    """Something that we need is not to be had: an engine, an image, a Pod. Exit 3."""


class BrokenError(ValidatorError):
    """The thing under test cannot work: an image that cannot start, a build that fails. Exit 1."""


class DeadlineError(ValidatorError):
    """The run's time is up, or it was cancelled. Exit 3."""
