"""What one run knows of its job: the model as it was given, and the other runs."""

from dataclasses import dataclass

from validator.facts.trial import Call, Trial
from validator.storage.store import GivenModel


@dataclass(frozen=True)
class Job:
    model: GivenModel | None = None
    several_models: bool = False
    several_images: bool = False
    side_by_side: bool = False  # other models' servers run at the same time


@dataclass(frozen=True, eq=False)
class Answers:
    """One signature's answers on one image, to the requests that every image gets."""

    trial: Trial
    checksum: str  # of the model's graph and weights
    calls: tuple[Call, ...]
    first: "Answers | None" = None  # the first image's, call for call
