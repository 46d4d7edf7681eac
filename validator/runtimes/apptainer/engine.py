"""Finding Apptainer or SingularityCE, and the environment to run it in."""

import os
import re
import shutil
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from validator.core.deadline import Deadline
from validator.core.errors import UnavailableError, os_errors_as
from validator.core.text import shorten
from validator.runtimes.host.child import run_child
from validator.runtimes.host.scratch import scratch_folder, sweep

# Nearly every option can be set by a variable, and some pass --cleanenv. Only these are let through:
# they say where the engine keeps its files and how it reaches a registry, not what the container is like.
_HARMLESS = re.compile(
    r"(APPTAINER|SINGULARITY)_(CACHEDIR|TMPDIR|CONFIGDIR|CONFIG_FILE|DISABLE_CACHE|DOCKER_\w+|AUTH_?FILE"
    r"|NO_?HTTPS|LIBRARY|USERNS|UNSQUASH|ENCRYPTION_\w+)"
)


@dataclass(frozen=True)
class ApptainerEngine:
    path: str
    is_apptainer: bool  # or else SingularityCE; `singularity` may be either
    version: tuple[int, ...]

    @property
    def title(self) -> str:
        return f"{'Apptainer' if self.is_apptainer else 'SingularityCE'} {'.'.join(map(str, self.version))}"

    @property
    def prefix(self) -> str:
        """What the names of its own variables begin with."""
        return "APPTAINER" if self.is_apptainer else "SINGULARITY"

    @property
    def can_mount_sif(self) -> bool:
        """If not, it unpacks the whole image again for every container."""
        home = Path(self.path).resolve().parent.parent
        if os.getuid() == 0 or any(home.glob(f"lib*/{self.prefix.lower()}/bin/starter-suid")):
            return True
        has_fuse = self.version >= ((1, 1) if self.is_apptainer else (4, 1))
        return has_fuse and os.access("/dev/fuse", os.R_OK | os.W_OK)

    @property
    def has_no_eval(self) -> bool:
        return self.version >= ((1, 1) if self.is_apptainer else (3, 10))

    def site_folder(self, name: str) -> Path | None:
        """Where this site wants the engine's TMPDIR or CACHEDIR, which is usually scratch space."""
        chosen = os.environ.get(f"{self.prefix}_{name}") or os.environ.get(f"SINGULARITY_{name}")
        return Path(chosen).absolute() if chosen else None

    def workspace(self, otherwise: Path | None = None) -> AbstractContextManager[Path]:
        """A folder for the large temporary files of a build or a conversion."""
        parent = self.site_folder("TMPDIR") or otherwise
        sweep(parent)
        return scratch_folder(parent)

    def environment(self, scratch: Path) -> dict[str, str]:
        """What to run it with, so that its temporary files go in `scratch`."""
        return _scrubbed_environment() | {"TMPDIR": str(scratch), f"{self.prefix}_TMPDIR": str(scratch)}


def is_installed() -> bool:
    return bool(shutil.which("apptainer") or shutil.which("singularity"))


def find_engine(deadline: Deadline, prefer: str = "apptainer") -> ApptainerEngine:
    path = shutil.which(prefer) or shutil.which("apptainer") or shutil.which("singularity")
    if path is None:
        raise UnavailableError(
            "Neither apptainer nor singularity is on PATH.",
            "Install Apptainer, or on a cluster load its module.",
        )
    with os_errors_as(UnavailableError, f"Cannot run {path}"):
        done = run_child([path, "--version"], deadline, _scrubbed_environment())
    version = re.search(r"version (\d+)\.(\d+)\.?(\d+)?", done.stdout)
    if done.exit.code or not version:
        raise UnavailableError(f"{path} --version failed", cause=shorten(done.stderr or done.stdout))
    return ApptainerEngine(
        path, "apptainer" in done.stdout, tuple(int(part or 0) for part in version.groups())
    )


def engine_settings() -> tuple[str, ...]:
    """Our variables by which the engine would add mounts, variables or options to a container."""
    names = (name for name in os.environ if re.match(r"(APPTAINER|SINGULARITY)(ENV)?_", name))
    return tuple(sorted(name for name in names if not _HARMLESS.fullmatch(name)))


def _scrubbed_environment() -> dict[str, str]:
    """Our environment without `engine_settings`."""
    unwanted = engine_settings()
    return {name: value for name, value in os.environ.items() if name not in unwanted}
