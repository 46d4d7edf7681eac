"""What one run knows of its job: the model as it was given, and the other runs."""

from dataclasses import dataclass
from pathlib import Path

from validator.core.errors import ValidatorError
from validator.facts.trial import Call, Trial


@dataclass(frozen=True)
class GivenModel:
    """One model that `--model` names, or that was found under what it names."""

    path: Path  # on this machine
    name: str  # short, safe as a file name, and unique in the job
    enclosing: Path | None = None  # the folder that stands for it, if the model is further down
    notes: tuple[str, ...] = ()
    error: ValidatorError | None = None  # why it could not be fetched or unpacked


@dataclass(frozen=True)
class Job:
    model: GivenModel | None = None
    several_models: bool = False
    several_images: bool = False


@dataclass(frozen=True, eq=False)
class Answers:
    """One signature's answers on one image, to the requests that every image gets."""

    trial: Trial
    checksum: str  # of the model's graph and weights
    calls: tuple[Call, ...]
    first: "Answers | None" = None  # the first image's, call for call
