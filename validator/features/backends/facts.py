"""What the frameworks of an export or client environment say about their backends."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from validator.runtimes.interface import Exit

NAMES = {"tensorflow": "TensorFlow", "jax": "JAX", "torch": "PyTorch", "torch_xla": "PyTorch/XLA"}
EXPECTED = tuple(2 * math.sin(x) for x in (0, 1, 2))


@dataclass(frozen=True)
class BackendChoice:
    """The variable that names a framework's backend."""

    variable: str
    value: str

    @property
    def backend(self) -> str:
        """The first choice. PJRT_DEVICE may carry a suffix, as in TPU_C_API."""
        return self.value.split(",")[0].split("_")[0].strip().lower()

    def __str__(self) -> str:
        return f"{self.variable}={self.value}"


@dataclass(frozen=True)
class DefaultDevice:
    claimed: str  # by torch.get_default_device()
    actual: str  # of a new tensor


@dataclass(frozen=True)
class Framework:
    """What one framework told us before it finished or died."""

    module: str
    choice: BackendChoice | None = None
    imported: bool = False
    version: str | None = None
    registered: tuple[str, ...] = ()
    absent: Mapping[str, str] = field(default_factory=dict)  # backend -> JAX's line about it
    ran_on: str | None = None
    values: tuple[float, ...] = ()
    default_device: DefaultDevice | None = None
    default_device_in_block: DefaultDevice | None = None  # inside `with torch.device(...)`
    error: str | None = None
    exit: Exit | None = None  # None if time ran out
    tail: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return NAMES[self.module]

    @property
    def backend(self) -> str | None:
        return self.ran_on and self.ran_on.partition(":")[0]


@dataclass(frozen=True)
class Environment:
    """An interpreter and its frameworks. `python` is None if none ran, and `attempts` says why."""

    python: str | None = None
    python_version: str | None = None
    installed: tuple[str, ...] = ()
    settings: Mapping[str, str] = field(default_factory=dict)
    gpus: str | None = None
    frameworks: tuple[Framework, ...] = ()
    attempts: tuple[str, ...] = ()
