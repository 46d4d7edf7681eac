"""All that the steps found, and what follows from it directly."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Final, TypeVar, cast

from validator.calls.canary import Canary
from validator.calls.served import ServedModel
from validator.calls.trial import Trial
from validator.core.deployment import Deployment, Resources
from validator.core.errors import UsageError
from validator.core.findings import Platform, Subject
from validator.core.options import Options
from validator.core.step_errors import StepError
from validator.diagnosis.diagnosis import Diagnosis
from validator.features.faults import Fault, faults_of
from validator.image.facts import ImageFacts
from validator.launch.config import ServerConfig
from validator.launch.placement import MisplacedModel
from validator.launch.record import LaunchRecord
from validator.savedmodel.model import Needs, Signature
from validator.serving.environment import Clustering, clustering
from validator.serving.flags import CommandLine
from validator.serving.markers import Marker
from validator.serving.reply import Address
from validator.serving.settings import Settings
from validator.storage.store import GivenModel

T = TypeVar("T")


@dataclass(frozen=True)
class RuntimeFacts:
    name: str | None = None
    on_host: bool = False  # the server is a process of this machine, outside any container
    image: str | None = None


@dataclass(frozen=True)
class PlatformChoice:
    """The platform that the model will be deployed on, and why we think so."""

    platform: Platform | None = None
    reason: str | None = None
    gpus_requested: bool = False


@dataclass(frozen=True)
class JobFacts:
    """What one validation knows of its job."""

    model: GivenModel | None = None
    several_models: bool = False
    several_images: bool = False
    side_by_side: bool = False  # other models' servers run at the same time


@dataclass(frozen=True)
class Models:
    """The versions that the server is to load, and an error for each that cannot be read."""

    versions: tuple[ServedModel, ...] = ()
    errors: tuple[StepError, ...] = ()
    misplaced: MisplacedModel | None = None
    notes: tuple[str, ...] = ()  # on how they were mounted


@dataclass(frozen=True)
class XlaCanaries:
    """The launch, with the deployment's own settings, in which the XLA canaries were called."""

    launch: LaunchRecord


class Facts:
    """The frozen values that the steps returned, one of each type.

    Those that most features read have a name here. A feature finds its own by type.
    """

    def __init__(self, *values: object, errors: Sequence[StepError] = ()) -> None:
        self._by_type = {type(value): value for value in values if value is not None}
        self._step_errors = tuple(errors)
        models = self.get(Models) or Models()
        self.deployment: Final = self.get(Deployment) or Deployment()
        self.options: Final = self.get(Options) or Options()
        self.job: Final = self.get(JobFacts) or JobFacts()
        self.runtime: Final = self.get(RuntimeFacts) or RuntimeFacts()
        self.image: Final = self.get(ImageFacts)
        self.target: Final = self.get(PlatformChoice) or PlatformChoice()
        self.models: Final = models.versions
        self.config: Final = self.get(ServerConfig) or ServerConfig()
        self.launch: Final = self.get(LaunchRecord)
        self.errors: Final = (*models.errors, *errors)

    def get(self, kind: type[T]) -> T | None:
        return cast("T | None", self._by_type.get(kind))

    def including(self, *values: object, errors: Sequence[StepError] = ()) -> "Facts":
        """Each value replaces the earlier one of its type."""
        return Facts(*self._by_type.values(), *values, errors=(*self._step_errors, *errors))

    def arguments_for(
        self, function: Callable[..., object], tools: Sequence[object] = ()
    ) -> list[object] | None:
        """For each parameter, the fact or tool of its type. None if one that is not optional is missing."""
        derived = (self.platform, self.command_line, self.deployment.declared)
        available = (self, *self._by_type.values(), *tools, *derived, None)
        arguments = []
        for kind in (kind for name, kind in function.__annotations__.items() if name != "return"):
            fitting = [value for value in available if isinstance(value, kind)]
            if not fitting:
                return None
            arguments.append(fitting[0])
        return arguments

    @property
    def misuse(self) -> UsageError | None:
        return next((each.error for each in self.errors if isinstance(each.error, UsageError)), None)

    @property
    def is_timed(self) -> bool:
        """Whether timings count, so that nothing else should use the processor while they are taken."""
        options = self.options
        is_measured = bool(options.load) or options.compare_flags
        return options.max_latency_ms is not None or is_measured or self.job.several_images

    @property
    def max_latency_alone(self) -> float | None:
        """With a load, `--max-latency` applies under that, and not to single requests."""
        return None if self.options.load else self.options.max_latency_ms

    @property
    def limits(self) -> Resources:
        """The user's, or else those of a Pod template."""
        given = self.deployment.resources
        of_pod = self.image.info.resources if self.image else Resources()
        return Resources(memory=given.memory or of_pod.memory, cpus=given.cpus or of_pod.cpus)

    @property
    def platform(self) -> Platform | None:
        return self.target.platform

    @property
    def command_line(self) -> CommandLine | None:
        """As observed once the server has been started, and as predicted until then."""
        predicted = self.image.command_line if self.image else None
        return self.get(CommandLine) or predicted

    @property
    def env(self) -> Mapping[str, str]:
        return self.image.command.env if self.image else self.deployment.env

    @cached_property
    def settings(self) -> Settings:
        """The flags, config files and variables, with what the launch's log and REST port showed."""
        known = {}
        if launch := self.launch:
            known = {f"log.{entry.diagnosis.rule}": entry.line for entry in launch.log if entry.diagnosis}
            lacks_rest = launch.ready and launch.ports.rest and not (launch.has_rest or launch.exit)
            known["rest.silent"] = str(bool(lacks_rest) and "log.rest-bind-failed" not in known)
            known["rest.metrics_path"] = launch.ports.metrics_path or ""
        line = self.command_line or CommandLine()
        return Settings(line, self.config.texts, self.env, self.deployment.env, known)

    @property
    def clustering(self) -> Clustering:
        flags = ("tensorflow_session_config_file", "platform_config_file")
        return clustering(self.env, "\n".join(self.config.texts.get(flag, "") for flag in flags))

    @property
    def trials(self) -> tuple[Trial, ...]:
        return self.launch.trials if self.launch else ()

    @property
    def canaries(self) -> tuple[Canary, ...]:
        found = self.get(XlaCanaries)
        return found.launch.canaries if found else ()

    @property
    def launches(self) -> list[LaunchRecord]:
        """The launches that had the deployment's own settings."""
        canaries = self.get(XlaCanaries)
        return [launch for launch in (self.launch, canaries and canaries.launch) if launch]

    def signatures(self) -> Iterator[tuple[Subject, ServedModel, Signature]]:
        """Each signature under test. The server cannot run one that has no outputs."""
        for served in self.models:
            for name, signature in served.model.signatures.items():
                if signature.outputs and (not self.options.signatures or name in self.options.signatures):
                    yield Subject(served.name, served.version, name), served, signature

    def needs(self) -> list[tuple[Subject, Needs]]:
        """What each model needs to load, and then what each signature under test needs to run."""
        at_load = [(served.subject, served.model.loading) for served in self.models]
        return at_load + [(subject, signature.needs) for subject, _, signature in self.signatures()]

    def served_model_of(self, trial: Trial) -> ServedModel:
        return next(served for served in self.models if served.subject.overlaps(trial.subject))

    def address_of(self, served: ServedModel) -> Address:
        if url := self.deployment.url:
            return Address(url.model, url.version, url.label)
        # The versions on a volume claim need not be numbered like the local copy.
        return Address(served.name, None if self.deployment.cluster.model_claim else served.version)

    @cached_property
    def answered(self) -> frozenset[Subject]:
        """The signatures that answered a request."""
        return frozenset(trial.subject for trial in self.trials if trial.answered)

    @cached_property
    def gpu_evidence(self) -> str | None:
        """A log line or a canary's result that shows that the server has a GPU."""
        logged = [launch.markers.get(Marker.GPU_CREATED) for launch in self.launches]
        placed = [canary.evidence[-1] for canary in self.canaries if canary.platform is Platform.CUDA]
        return next(filter(None, (*logged, *placed)), None)

    def runs_only_on_gpu(self, trial: Trial) -> bool:
        """Whether a signature failed on the CPU with an error that the target's GPU might not give."""
        calls = [exchange.first for exchange in trial.exchanges]
        if any(self.comes_from_lack_of_gpu(call.reply.diagnosis) for call in calls):
            return True
        lacks_gpu = self.platform is Platform.CUDA and not self.gpu_evidence
        unimplemented = any(call.reply.status == "UNIMPLEMENTED" and not call.reply.fault for call in calls)
        return lacks_gpu and unimplemented and bool(trial.signature.needs.channels_first)

    def comes_from_lack_of_gpu(self, diagnosis: Diagnosis | None) -> bool:
        """Whether an error may come only from running on the CPU what is meant for a GPU."""
        if diagnosis is None or self.platform is not Platform.CUDA or self.gpu_evidence:
            return False
        return (
            diagnosis.rule in ("xla-module-platform", "device-missing")
            or diagnosis.check == "platform.kernels"
        )

    @cached_property
    def faults(self) -> tuple[Fault, ...]:
        found = faults_of(self.launch, self.models) if self.launch else []
        return tuple(fault for fault in found if not self.comes_from_lack_of_gpu(fault.diagnosis))
