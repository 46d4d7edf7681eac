"""What an image is to hold, whichever format describes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from validator.core.deployment import Mount


@dataclass(frozen=True)
class Spec:
    base: str
    model: Path | None = None  # baked in; None leaves it to a mount
    model_name: str = "model"
    env: Mapping[str, str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    files: tuple[Mount, ...] = ()  # copied to their targets
    apt: tuple[str, ...] = ()
    cuda_tools: bool | str = False  # ptxas and libdevice: True for the base's own CUDA, or a version
