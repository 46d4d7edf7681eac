"""Calling every signature of a ready server."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from validator.calls.caller import ServerGoneError
from validator.calls.running import RunningServer, may_write, why_not_called
from validator.calls.served import ServedModel, not_dense
from validator.calls.trial import Trial
from validator.core.errors import UnavailableError
from validator.core.progress import Progress
from validator.core.step_errors import step_error
from validator.features.answers.prober import Prober, Sampling
from validator.features.facts import Facts
from validator.features.step import Halt, Step, When
from validator.inputs.given.files import warmup_requests
from validator.inputs.request import Request
from validator.launch.record import LaunchRecord, Ports
from validator.launch.start import Started
from validator.savedmodel.model import SavedModel

_SAMPLING_SECONDS = 0.2  # for all signatures together
_LATENCY_GATE = Sampling(count=200, seconds=5, at_least=3)  # for --max-latency
# For the server of --url, which others may be using.
_SPARING = Sampling(count=2, seconds=2, sparing=True)
_SPARING_LATENCY_GATE = Sampling(count=20, seconds=5, at_least=3, sparing=True)
_NO_REPEATS = Sampling(count=0, sparing=True)


@Step(When.ON_LIVE_SERVER, after_failure=True)
def call_signatures(facts: Facts, serving: Started | RunningServer, progress: Progress) -> LaunchRecord:
    probers: list[Prober] = []
    try:
        for served, prober in _probers(facts, serving):
            progress(f"Calling {prober.trial.subject}")
            probers.append(prober)
            prober.probe(served, sound_warmup(served.model))
            may_stop = facts.options.fail_fast and not prober.trial.answered
            if may_stop and _has_fault(facts.including(_record(serving, probers))):
                break
    except ServerGoneError as gone:
        return replace(_record(serving, probers), fatal_call=gone.call)
    except Exception as error:
        if isinstance(serving, Started):
            raise Halt(_record(serving, probers), [step_error(error, "server.finished")]) from error
        finished = probers[:-1]  # if none has finished, nothing shows that the server has the model
        record = _record(serving, finished) if finished else None
        raise Halt(record, [step_error(error, "server.reachable")]) from error
    return _record(serving, probers)


def _probers(facts: Facts, serving: Started | RunningServer) -> Iterator[tuple[ServedModel, Prober]]:
    """Signatures that write go last, so that the others see the model as it was saved."""
    signatures = sorted(facts.signatures(), key=lambda item: bool(item[2].needs.writes))
    is_gated = facts.max_latency_alone is not None
    for subject, served, signature in signatures:
        if not_dense(signature):
            continue
        trial = Trial(subject, facts.address_of(served), served.model, signature)
        if isinstance(serving, RunningServer):
            sampling = _SPARING_LATENCY_GATE if is_gated else _SPARING
            if may_write(served.model, signature):
                sampling = _NO_REPEATS
            if not why_not_called(served.model, signature, facts.options):
                yield served, Prober(serving, trial, sampling)
        elif serving.ready and served.subject not in serving.server.load_errors:
            sampling = _LATENCY_GATE if is_gated else Sampling(seconds=_SAMPLING_SECONDS / len(signatures))
            yield served, Prober(serving.server, trial, sampling, facts.clustering.asked)


def _has_fault(facts: Facts) -> bool:
    return any(facts.options.counts(fault.diagnosis.check) for fault in facts.faults)


def _record(serving: Started | RunningServer, probers: Sequence[Prober]) -> LaunchRecord:
    trials = tuple(prober.trial for prober in probers)
    if isinstance(serving, RunningServer):
        return LaunchRecord(True, Ports(None, None), trials=trials)
    try:
        memory = serving.server.memory()
        return replace(serving.snapshot(), memory=memory, trials=trials)
    except UnavailableError:  # the engine has gone, which the next call to it reports
        return LaunchRecord(
            serving.ready, serving.plan.ports, has_rest=bool(serving.server.rest), trials=trials
        )


def sound_warmup(model: SavedModel) -> list[Request]:
    damaged = any(fault.check == "model.warmup" for fault in model.faults)
    return warmup_requests(model) if model.has_warmup and not damaged else []
