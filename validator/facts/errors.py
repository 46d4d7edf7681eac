"""Errors as facts: a stage that cannot go on leaves one, so that there is always a report."""

import traceback
from dataclasses import dataclass

from validator.core.errors import (
    BrokenError,
    DeadlineError,
    ServerLostError,
    UnavailableError,
    ValidatorError,
)
from validator.core.findings import SERVER, Basis, Subject
from validator.diagnosis.match import diagnose
from validator.savedmodel.model import ModelError


@dataclass(frozen=True)
class StageError:
    """A BrokenError fails `check`, on this `basis`. Any other error leaves it unverified."""

    check: str
    error: ValidatorError
    subject: Subject = SERVER
    basis: Basis = Basis.MODEL


def model_error(error: ValidatorError, default_check: str, subject: Subject) -> StageError:
    return StageError(error.check if isinstance(error, ModelError) else default_check, error, subject)


def stage_error(error: Exception, unavailable_check: str = "image.available") -> StageError:
    """File an exception under a check: `unavailable_check`, if something that we need is not to be had."""
    if isinstance(error, BrokenError):
        known = diagnose(error.message)
        check = known.check if known and known.check.startswith("image.") else "image.server"
        return StageError(check, error, basis=Basis.LIVE)
    if isinstance(error, DeadlineError | ServerLostError):
        return StageError("server.finished", error)
    if isinstance(error, ValidatorError):
        return StageError(unavailable_check, error)
    if isinstance(error, OSError):
        fix = "Check this machine's free disk space and file permissions."
        return StageError(
            "server.finished", UnavailableError("An operation failed on this machine.", fix, cause=str(error))
        )
    last_frame = "".join(traceback.format_tb(error.__traceback__)[-1:])
    bug = UnavailableError(
        "validate-serving has a bug.",
        "Please report it, with this output.",
        cause=f"{type(error).__name__}: {error}",
        evidence=last_frame.strip().splitlines()[:1],
    )
    return StageError("server.finished", bug)
