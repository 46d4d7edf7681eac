"""Calling every signature of a ready server, and noting what else it shows."""

from collections.abc import Iterator
from dataclasses import replace

from validator.core.errors import UnavailableError, UsageError
from validator.core.progress import Progress
from validator.facts.errors import StageError, stage_error
from validator.facts.facts import Facts
from validator.facts.memory import Memory
from validator.facts.models import not_dense
from validator.facts.run import FatalCall, Run
from validator.facts.trial import Trial
from validator.inputs.given.files import warmup_requests
from validator.inputs.request import Request
from validator.launch.start import Started
from validator.probes.caller import ServerGoneError
from validator.probes.prober import Prober, Sampling
from validator.savedmodel.model import SavedModel
from validator.serving.reply import Address

_SAMPLING_SECONDS = 0.2  # for all signatures together
_LATENCY_GATE = Sampling(count=200, seconds=5, at_least=3)  # a verdict rests on these


def probe_server(started: Started, facts: Facts, progress: Progress) -> tuple[Run, StageError | None]:
    """The run as far as it got, and the error that cut it short, if one did."""
    probers: list[Prober] = []
    fatal_call = error = None
    flag_effects = {}
    try:
        if started.ready:
            fatal_call = _call_signatures(started, facts, progress, probers)
            flag_effects = dict(_flag_effects(started))
    except UsageError:
        raise
    except Exception as raised:
        error = stage_error(raised, "server.finished")
    return replace(_snapshot(started, probers), fatal_call=fatal_call, flag_effects=flag_effects), error


def _call_signatures(
    started: Started, facts: Facts, progress: Progress, probers: list[Prober]
) -> FatalCall | None:
    """Each signature's prober is added to `probers` before it starts."""
    options = facts.options
    # Signatures that write go last, so that the others see the model as it was saved.
    signatures = sorted(facts.signatures(), key=lambda item: bool(item[2].needs.writes))
    sampling = Sampling(seconds=_SAMPLING_SECONDS / max(1, len(signatures)))
    if options.max_latency_ms is not None:
        sampling = _LATENCY_GATE
    warmups = {served.subject: sound_warmup(served.model) for served in facts.models}
    for subject, served, signature in signatures:
        if not_dense(signature) or served.subject in started.server.load_errors:
            continue
        progress(f"Calling {subject}")
        # The versions on a volume claim need not be numbered like the local copy.
        version = None if facts.deployment.cluster.model_claim else served.version
        trial = Trial(subject, Address(served.name, version), served.model, signature)
        prober = Prober(started.server, trial, sampling, facts.clustering.asked)
        probers.append(prober)
        try:
            prober.probe(served, warmups[served.subject])
        except ServerGoneError as gone:
            return FatalCall(subject, gone.call)
        if options.fail_fast and not prober.trial.answered:
            faults = replace(facts, run=_snapshot(started, probers)).faults
            if any(options.counts(fault.diagnosis.check) for fault in faults):
                break
    return None


def _flag_effects(started: Started) -> Iterator[tuple[str, str]]:
    server, line = started.server, started.command_line
    grpc, rest = server.grpc, server.rest
    if server.metrics():
        yield "monitoring_config_file", "the metrics page answers"
    if rest and line.on("rest_api_enable_cors_support"):
        name = "Access-Control-Allow-Origin"
        if value := server.call(lambda timeout: rest.header("model", name, timeout)):
            yield "rest_api_enable_cors_support", f"replies carry {name}: {value}"
    if grpc and line.on("enable_grpc_healthcheck_service") and server.call(grpc.has_health_service):
        yield "enable_grpc_healthcheck_service", "the health service answers"


def _snapshot(started: Started, probers: list[Prober]) -> Run:
    try:
        instance = started.server.instance
        run = replace(started.snapshot(), memory=Memory(instance.charged_memory(), instance.peak_memory()))
    except UnavailableError:  # the engine has gone, which the next call to it reports
        run = Run(started.ready, started.plan.ports, has_rest=bool(started.server.rest))
    return replace(run, trials=tuple(prober.trial for prober in probers))


def sound_warmup(model: SavedModel) -> list[Request]:
    damaged = any(fault.check == "model.warmup" for fault in model.faults)
    return warmup_requests(model) if model.has_warmup and not damaged else []
