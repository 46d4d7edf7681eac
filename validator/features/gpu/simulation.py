"""What happened on a simulated GPU."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from validator.calls.canary import Canary, Route
from validator.calls.trial import Trial
from validator.core.findings import Platform, Subject
from validator.core.gpus import GpuModel
from validator.diagnosis.diagnosis import Entry
from validator.features.facts import Facts
from validator.launch.record import LaunchRecord
from validator.savedmodel.gpu_work import GpuWork, Kernel, Work
from validator.serving.markers import Marker
from validator.serving.reply import Reply


@dataclass(frozen=True)
class Simulation:
    gpu: GpuModel
    obstacle: str | None = None  # why it could not be run, or was cut short
    stood_in: frozenset[str] = frozenset()  # the sonames of the libraries that we replaced with stand-ins
    launch: LaunchRecord | None = None  # with the user's models
    work: Mapping[Subject, GpuWork] = field(default_factory=dict)
    peak_memory: int | None = None  # of the GPU, up to where it might depend on values
    canary_launch: LaunchRecord | None = None
    kernels: Mapping[Kernel, Reply] = field(default_factory=dict)  # the reply of each kernel's canary
    cut_short: bool = False  # it began, and `obstacle` kept it from ending

    @property
    def launches(self) -> list[LaunchRecord]:
        return [launch for launch in (self.launch, self.canary_launch) if launch]

    def entries(self, *rules: str) -> list[Entry]:
        return [entry for launch in self.launches for entry in launch.entries(*rules)]

    @property
    def has_gpu(self) -> bool:
        """Whether the server detected the simulated GPU."""
        return any(Marker.GPU_CREATED in launch.markers for launch in self.launches)

    @property
    def missing_libraries(self) -> dict[str, str]:
        """The log line for each library that the server could not open, and that has no stand-in."""
        if self.has_gpu:
            return {}
        failures = {
            name: line for launch in self.launches for name, line in launch.gpu_log.not_opened.items()
        }
        # If it could not open a stand-in, they were not on its search path, and nothing is proved.
        return {} if failures.keys() & self.stood_in else failures

    @property
    def trials(self) -> tuple[Trial, ...]:
        return self.launch.trials if self.launch else ()

    @property
    def completed(self) -> frozenset[Subject]:
        """The signatures that ran each of their requests to its end."""
        whole = (trial for trial in self.trials if trial.finished and trial.answered == trial.exchanges)
        return frozenset(trial.subject for trial in whole if trial.exchanges)

    def untried(self, subject: Subject) -> Work:
        """The part of a signature's work that its own requests may not have done here."""
        work = self.work[subject]
        return work.in_branches if subject in self.completed else work.everywhere

    @property
    def canaries(self) -> tuple[Canary, ...]:
        """Those that are known to have run on the GPU."""
        canaries = self.canary_launch.canaries if self.canary_launch else ()
        return tuple(canary for canary in canaries if canary.platform is Platform.CUDA)

    @property
    def maths_canary(self) -> Canary | None:
        """The one that needs both ptxas and libdevice."""
        return next((canary for canary in self.canaries if canary.route is Route.MUST_COMPILE), None)


def has_simulated_gpu(facts: Facts) -> bool:
    simulation = facts.get(Simulation)
    return simulation is not None and simulation.has_gpu
