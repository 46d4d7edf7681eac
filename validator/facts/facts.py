"""All that the stages found, and what follows from it directly."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from validator.core.deployment import Deployment
from validator.core.devices import hides_gpus
from validator.core.findings import SERVER, Basis, Platform, Subject
from validator.core.options import Options
from validator.diagnosis.diagnosis import Diagnosis, Kind
from validator.diagnosis.match import diagnose
from validator.facts.errors import StageError
from validator.facts.job import Answers, Job
from validator.facts.models import ConfigFacts, ServedModel
from validator.facts.run import Canary, CanaryResults, Run, Warmup, WrittenAnswers
from validator.facts.running import RunningModel
from validator.facts.simulation import Simulation
from validator.facts.trial import Exchange, ReferenceAnswer, Trial
from validator.facts.wiring import Wiring
from validator.image.facts import ImageFacts
from validator.savedmodel.model import SavedModel, Signature
from validator.savedmodel.weights import Weights
from validator.serving.environment import Clustering, clustering
from validator.serving.flags import CommandLine
from validator.serving.markers import Marker


@dataclass(frozen=True)
class RuntimeFacts:
    name: str | None = None
    on_host: bool = False  # the server runs among this machine's own files
    image: str | None = None


@dataclass(frozen=True)
class PlatformChoice:
    """The platform that the model will be deployed on, and why we think so."""

    platform: Platform | None = None
    reason: str | None = None
    gpus_requested: bool = False


@dataclass(frozen=True)
class Fault:
    """An error of the server's own which says that the deployment is broken."""

    subject: Subject
    diagnosis: Diagnosis
    evidence: str
    at_start: bool = False
    basis: Basis = Basis.LIVE


@dataclass(frozen=True)
class Facts:
    """Each field below `options` is what a stage returned. One that was not reached leaves the default."""

    deployment: Deployment
    options: Options
    job: Job = field(default_factory=Job)
    first_image: "Facts | None" = None  # the same model's, in each run on a later image
    baseline: SavedModel | None = None
    runtime: RuntimeFacts = field(default_factory=RuntimeFacts)
    image: ImageFacts | None = None
    target: PlatformChoice = field(default_factory=PlatformChoice)
    config: ConfigFacts = field(default_factory=ConfigFacts)
    models: tuple[ServedModel, ...] = ()
    observed_command_line: CommandLine | None = None  # of the launch that served the models, with our flags
    weights: Mapping[Path, Weights] = field(default_factory=dict)  # by the folder of the version
    running: RunningModel | None = None  # with --url
    run: Run | None = None
    wiring: Wiring | None = None
    canary_results: CanaryResults = field(default_factory=CanaryResults)
    simulation: Simulation | None = None
    references: Mapping[Exchange, ReferenceAnswer] = field(default_factory=dict)
    answers: tuple[Answers, ...] = ()  # to be compared between images
    sample_requests: Mapping[Subject, Path] = field(default_factory=dict)  # files for the user to fill in
    warmup: Warmup | None = None
    written_answers: WrittenAnswers | None = None
    left_out: frozenset[str] = frozenset()  # a config file's models without which the others were served
    errors: tuple[StageError, ...] = ()

    @property
    def platform(self) -> Platform | None:
        return self.target.platform

    @property
    def command_line(self) -> CommandLine | None:
        """As observed once the server has been started, and as predicted until then."""
        predicted = self.image.command_line if self.image else None
        return self.observed_command_line or predicted

    @property
    def env(self) -> Mapping[str, str]:
        return self.image.command.env if self.image else self.deployment.env

    @property
    def clustering(self) -> Clustering:
        flags = ("tensorflow_session_config_file", "platform_config_file")
        return clustering(self.env, "\n".join(self.config.texts.get(flag, "") for flag in flags))

    @property
    def trials(self) -> tuple[Trial, ...]:
        return self.run.trials if self.run else ()

    @property
    def canaries(self) -> tuple[Canary, ...]:
        return self.canary_results.run.canaries if self.canary_results.run else ()

    @property
    def runs(self) -> list[Run]:
        """The launches that had the deployment's own settings."""
        return [run for run in (self.run, self.canary_results.run) if run]

    def signatures(self) -> Iterator[tuple[Subject, ServedModel, Signature]]:
        """Each signature under test. The server cannot run one that has no outputs."""
        for served in self.models:
            for name, signature in served.model.signatures.items():
                if signature.outputs and (not self.options.signatures or name in self.options.signatures):
                    yield Subject(served.name, served.version, name), served, signature

    def reference_for(self, exchange: Exchange) -> ReferenceAnswer:
        return self.references.get(exchange, ReferenceAnswer())

    @cached_property
    def answered(self) -> frozenset[Subject]:
        """The signatures that answered a request."""
        return frozenset(trial.subject for trial in self.trials if trial.answered)

    @cached_property
    def gpu_evidence(self) -> str | None:
        """What shows that the server has a GPU."""
        logged = [run.markers.get(Marker.GPU_CREATED) for run in self.runs]
        placed = [canary.evidence[-1] for canary in self.canaries if canary.platform is Platform.CUDA]
        return next(filter(None, (*logged, *placed)), None)

    @property
    def may_simulate(self) -> bool:
        """Whether the target is a GPU that this run lacks, and that the server could use."""
        if self.platform is not Platform.CUDA or self.target.gpus_requested or self.gpu_evidence:
            return False
        built_without_cuda = self.image is not None and self.image.scan.cuda_device is False
        return self.options.simulate_gpu and not built_without_cuda and not hides_gpus(self.env)

    def runs_only_on_gpu(self, trial: Trial) -> bool:
        """Whether the CPU refused a signature for what the target's GPU may well do."""
        calls = [exchange.first for exchange in trial.exchanges]
        if any(self.comes_from_lack_of_gpu(call.diagnosis) for call in calls):
            return True
        lacks_gpu = self.platform is Platform.CUDA and not self.gpu_evidence
        unimplemented = any(call.reply.status == "UNIMPLEMENTED" and not call.fault for call in calls)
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
        if self.run is None:
            return ()
        found = [fault for trial in self.trials if (fault := _request_fault(trial))]
        found += _version_faults(self.run)
        if not self.run.ready and (by_model := _load_faults(self.run, self.models)):
            found += by_model
        elif logged := _logged_fault(self.run, known={fault.diagnosis.rule for fault in found}):
            found.append(logged)
        return tuple(fault for fault in found if not self.comes_from_lack_of_gpu(fault.diagnosis))


def _request_fault(trial: Trial) -> Fault | None:
    needs = trial.signature.needs
    for exchange in trial.exchanges:
        call = exchange.first
        ours = call.is_invented_path and not (needs.fixed_paths or needs.written_paths)
        if call.fault and not ours:
            return Fault(trial.subject, call.fault, f"{call.transport} {call.reply}")
    return None


def _load_faults(run: Run, models: Sequence[ServedModel]) -> list[Fault]:
    """Where several versions were to load, each error that the log ascribes to one of them."""
    if len(models) < 2:
        return []
    faults: dict[tuple[str, int], Fault] = {}
    unascribed = None  # an op logs its own error without the model's name
    for entry in run.log:
        diagnosis = entry.diagnosis
        if diagnosis and diagnosis.kind is Kind.FAULT and not entry.by_version:
            unascribed = unascribed or diagnosis
        elif diagnosis and diagnosis.kind is Kind.CONSEQUENCE and diagnosis.fatal_at_start:
            diagnosis = unascribed
        if diagnosis and diagnosis.kind is Kind.FAULT:
            for version, line in entry.by_version.items():
                faults.setdefault(version, Fault(Subject(*version), diagnosis, line, at_start=True))
    return list(faults.values())


def _version_faults(run: Run) -> Iterator[Fault]:
    """The status API gives the reason alone. The rules know it by the log line that carries it."""
    for subject, error in run.load_errors.items():
        if diagnosis := diagnose(f"Servable {{version: {subject.version}}} cannot be loaded: {error}"):
            yield Fault(subject, diagnosis, error, at_start=True)


def _logged_fault(run: Run, known: set[str]) -> Fault | None:
    """The log is the only account of a server that never started, or that died."""
    if run.ready and run.fatal_call is None:
        return None
    subject = run.fatal_call.subject if run.fatal_call else SERVER
    for entry in run.log:
        diagnosis = entry.diagnosis
        if diagnosis and diagnosis.kind is Kind.FAULT and diagnosis.rule not in known:
            return Fault(subject, diagnosis, entry.line, at_start=not run.ready)
    return None
