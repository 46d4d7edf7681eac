"""Errors as facts: a step that cannot go on leaves one, so that there is always a report."""

import traceback
from dataclasses import dataclass

from validator.core.errors import UnavailableError, ValidatorError
from validator.core.findings import SERVER, Basis, Subject


@dataclass(eq=False)
class StepError(Exception):
    """A BrokenError fails `check`, on this `basis`. Any other error leaves it unverified."""

    check: str
    error: ValidatorError
    subject: Subject = SERVER
    basis: Basis = Basis.MODEL


def model_error(error: ValidatorError, default_check: str, subject: Subject) -> StepError:
    return StepError(error.check or default_check, error, subject)


def step_error(error: Exception, default_check: str) -> StepError:
    """Any exception, under its own check or else under `default_check`."""
    if isinstance(error, StepError):
        return error
    if isinstance(error, ValidatorError):
        return StepError(error.check or default_check, error, basis=Basis.LIVE)
    if isinstance(error, OSError):
        fix = "Check this machine's free disk space and file permissions."
        return StepError(
            "server.finished", UnavailableError("An operation failed on this machine.", fix, cause=str(error))
        )
    last_frame = "".join(traceback.format_tb(error.__traceback__)[-1:])
    bug = UnavailableError(
        "validate-serving has a bug.",
        "Please report it, with this output.",
        cause=f"{type(error).__name__}: {error}",
        evidence=last_frame.strip().splitlines()[:1],
    )
    return StepError("server.finished", bug)
