"""All that gathering found. What was not reached keeps its default."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from validator.core.deployment import Deployment
from validator.core.errors import ValidatorError
from validator.core.options import Options
from validator.diagnosis.diagnosis import Diagnosis, Entry, Kind
from validator.facts.trial import Call, Trial
from validator.image.facts import ImageFacts
from validator.inputs.request import Origin
from validator.launch.server import Ports
from validator.probes.canaries import Canary
from validator.runtimes.interface import Exit
from validator.savedmodel.model import SavedModel, Signature
from validator.serving.configs import Batching
from validator.serving.environment import Clustering, clustering
from validator.serving.flags import CommandLine

SERVER = "server"
"""The subject of a finding about no model in particular."""


@dataclass(frozen=True)
class StageError:
    """An error that stopped a stage. A BrokenError fails `check`; any other leaves it unverified."""

    check: str
    error: ValidatorError
    subject: str = SERVER


@dataclass(frozen=True)
class Served:
    """One version of one model that the server is to load."""

    name: str
    version: int
    model: SavedModel
    labels: tuple[str, ...] = ()
    batching: Batching | None = None
    lost_links: Mapping[Path, Path] = field(default_factory=dict)  # those that the server cannot follow

    @property
    def subject(self) -> str:
        return f"{self.name}/{self.version}"


@dataclass(frozen=True)
class Misdirection:
    """The server looks for its model in one place, and the deployment holds one in another."""

    looks_in: str
    model_is_in: str
    certain: bool  # false if that may be some other model, and ours is mounted when deployed


@dataclass(frozen=True)
class Run:
    """One launch of the server, up to the end of the requests that it was started for."""

    ready: bool
    ports: Ports
    exit: Exit | None = None
    log: tuple[Entry, ...] = ()
    tail: tuple[str, ...] = ()
    milestones: tuple[str, ...] = ()
    has_rest: bool = False
    load_seconds: float | None = None
    peak_memory: int | None = None
    trials: tuple[Trial, ...] = ()
    last_call: tuple[str, Call] | None = None  # the subject and the request that the server did not survive
    observed: Mapping[str, str] = field(default_factory=dict)  # flag -> what we saw of its effect
    canaries: tuple[Canary, ...] = ()

    def saw(self, text: str) -> str | None:
        return next((line for line in self.milestones if text in line), None)

    def entries(self, *rules: str) -> list[Entry]:
        return [entry for entry in self.log if entry.diagnosis and entry.diagnosis.rule in rules]


@dataclass(frozen=True)
class Warmup:
    """A warmup file that we wrote, and the launch that was to load it."""

    paths: tuple[Path, ...]
    records: int
    run: Run | None


@dataclass(frozen=True)
class Fault:
    """The server's own word that the deployment is broken."""

    subject: str
    diagnosis: Diagnosis
    evidence: str
    at_start: bool = False


@dataclass(frozen=True)
class Facts:
    deployment: Deployment
    options: Options
    obstacles: tuple[StageError, ...] = ()
    models: tuple[Served, ...] = ()
    baseline: SavedModel | None = None
    runtime: str | None = None
    image_name: str | None = None
    on_host: bool = False  # the server runs among this machine's own files
    image: ImageFacts | None = None
    platform: str | None = None
    platform_reason: str | None = None
    gpus_requested: bool = False
    command_line: CommandLine | None = None
    config_texts: Mapping[str, str] = field(default_factory=dict)  # flag -> the content of its file
    misdirection: Misdirection | None = None
    notes: tuple[str, ...] = ()
    run: Run | None = None
    canary_run: Run | None = None
    control_run: Run | None = None  # the canaries again, without the XLA flags
    missing_ops: tuple[str, ...] | None = None
    warmup: Warmup | None = None

    @property
    def env(self) -> Mapping[str, str]:
        return self.image.command.env if self.image else self.deployment.env

    @property
    def clustering(self) -> Clustering:
        session = (
            self.config_texts.get(f"{kind}_config_file", "") for kind in ("tensorflow_session", "platform")
        )
        return clustering(self.env, "\n".join(session))

    @property
    def trials(self) -> tuple[Trial, ...]:
        return self.run.trials if self.run else ()

    @property
    def canaries(self) -> tuple[Canary, ...]:
        return self.canary_run.canaries if self.canary_run else ()

    @property
    def runs(self) -> list[Run]:
        """The launches that had the deployment's own settings."""
        return [run for run in (self.run, self.canary_run) if run]

    def signatures(self) -> Iterator[tuple[str, Served, Signature]]:
        """Each signature under test, with its subject."""
        for served in self.models:
            for name, signature in served.model.signatures.items():
                if not self.options.signatures or name in self.options.signatures:
                    yield f"{served.subject}/{name}", served, signature

    @cached_property
    def answered(self) -> frozenset[str]:
        """The subjects of the signatures that answered a request."""
        return frozenset(trial.subject for trial in self.trials if trial.answered)

    @cached_property
    def gpu_evidence(self) -> str | None:
        """What shows that the server has a GPU."""
        logged = (run.saw("device:GPU:") for run in self.runs)
        placed = (canary.evidence[-1] for canary in self.canaries if canary.platform == "cuda")
        return next(filter(None, (*logged, *placed)), None)

    def is_stand_in_error(self, diagnosis: Diagnosis | None) -> bool:
        """Whether an error may come only of running on the CPU what is meant for a GPU."""
        if diagnosis is None or self.platform != "cuda" or self.gpu_evidence:
            return False
        return diagnosis.rule == "xla-module-platform" or diagnosis.check == "platform.kernels"

    @cached_property
    def faults(self) -> tuple[Fault, ...]:
        if self.run is None:
            return ()
        found = [fault for trial in self.trials if (fault := self._request_fault(trial))]
        if not self.run.ready or self.run.last_call:
            known = {fault.diagnosis.rule for fault in found}
            subject = self.run.last_call[0] if self.run.last_call else SERVER
            for entry in self.run.log:
                diagnosis = entry.diagnosis
                if diagnosis and diagnosis.kind is Kind.FAULT and diagnosis.rule not in known:
                    found.append(Fault(subject, diagnosis, entry.line, at_start=not self.run.ready))
                    break
        return tuple(fault for fault in found if not self.is_stand_in_error(fault.diagnosis))

    def _request_fault(self, trial: Trial) -> Fault | None:
        for call in (exchange.first for exchange in trial.exchanges):
            if call.diagnosis is None or call.diagnosis.kind is not Kind.FAULT:
                continue
            invented_path = call.request.origin is Origin.INVENTED and not trial.signature.needs.fixed_paths
            if not (call.diagnosis.check == "model.files" and invented_path):
                return Fault(trial.subject, call.diagnosis, f"{call.how} {call.reply}")
        return None
