"""Calling every signature of a ready server, and noting what else it shows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from validator.checks.model import not_dense
from validator.core.errors import UnavailableError
from validator.core.progress import Progress
from validator.facts.facts import Facts, Run
from validator.facts.trial import Call, Trial
from validator.inputs.given.files import warmup_requests
from validator.inputs.request import Request
from validator.launch.start import Launched
from validator.probes.caller import ServerGoneError
from validator.probes.prober import Prober, Sampling
from validator.savedmodel.model import SavedModel
from validator.serving.reply import Address

_SAMPLING_SECONDS = 0.2  # for all signatures together
_GATE = Sampling(count=200, seconds=5, at_least=3)  # a verdict rests on these


@dataclass
class Probing:
    """Keeps what it has found when the server dies or the time runs out."""

    launched: Launched
    trials: list[Trial] = field(default_factory=list)
    last_call: tuple[str, Call] | None = None
    observed: dict[str, str] = field(default_factory=dict)

    def probe_all(self, facts: Facts, given: Mapping[str, Sequence[Request]], progress: Progress) -> None:
        # Signatures that write go last, so that the others see the model as it was saved.
        signatures = sorted(facts.signatures(), key=lambda item: bool(item[2].needs.writes))
        gated = facts.options.max_latency_ms is not None
        sampling = _GATE if gated else Sampling(seconds=_SAMPLING_SECONDS / max(1, len(signatures)))
        prober = Prober(self.launched.server, sampling, facts.clustering.asked)
        warmups = {served.subject: _sound_warmup(served.model) for served in facts.models}
        for subject, served, signature in signatures:
            if not_dense(signature):
                continue
            progress(f"Calling {subject}")
            # The versions on a volume claim need not be numbered like the local copy.
            version = None if facts.deployment.cluster.model_claim else served.version
            trial = Trial(subject, Address(served.name, version), served.model, signature, served.batching)
            self.trials.append(trial)
            warmup = [request for request in warmups[served.subject] if request.signature == signature.name]
            try:
                prober.probe(trial, given.get(subject, ()), warmup, served.labels)
            except ServerGoneError as gone:
                self.last_call = subject, gone.call
                return
            if facts.options.fail_fast and not trial.answered:
                faults = replace(facts, run=self.snapshot()).faults
                if any(facts.options.counts(fault.diagnosis.check) for fault in faults):
                    return

    def observe_flags(self) -> None:
        self.observed = dict(self._observations())

    def _observations(self) -> Iterator[tuple[str, str]]:
        server, line = self.launched.server, self.launched.plan.line
        grpc, rest = server.grpc, server.rest
        if server.metrics():
            yield "monitoring_config_file", "the metrics page answers"
        if rest and line.on("rest_api_enable_cors_support"):
            name = "Access-Control-Allow-Origin"
            if value := server.call(lambda timeout: rest.header("model", name, timeout)):
                yield "rest_api_enable_cors_support", f"replies carry {name}: {value}"
        if grpc and line.on("enable_grpc_healthcheck_service") and server.call(grpc.has_health_service):
            yield "enable_grpc_healthcheck_service", "the health service answers"

    def snapshot(self) -> Run:
        try:
            run = replace(self.launched.snapshot(), peak_memory=self.launched.server.instance.peak_memory())
        except UnavailableError:  # the engine has gone, which the caller is about to hear of
            run = Run(self.launched.ready, self.launched.plan.ports, has_rest=bool(self.launched.server.rest))
        return replace(run, trials=tuple(self.trials), last_call=self.last_call, observed=self.observed)


def _sound_warmup(model: SavedModel) -> list[Request]:
    damaged = any(fault.check == "model.warmup" for fault in model.faults)
    return warmup_requests(model) if model.has_warmup and not damaged else []
