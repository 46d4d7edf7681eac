"""Serving the old version, replacing it with the new one, and sending both the old clients' requests."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from validator.calls.caller import Caller, ServerGoneError
from validator.calls.sample import sample
from validator.calls.served import ServedModel, bytes_on_disk, not_dense, touches_other_files
from validator.calls.trial import Trial
from validator.features.answers.prober import Prober, Sampling
from validator.features.answers.probing import sound_warmup
from validator.features.facts import Facts
from validator.features.step import Step, When
from validator.features.update.answers import Answers, asked_again
from validator.features.update.arrival import Arrival, need_of_two
from validator.features.update.baseline import Baseline, successor
from validator.features.update.folder import NotTriedError, serve_in_place_of
from validator.features.update.publishing import Update, publish
from validator.features.update.records import without_each_feature
from validator.inputs.request import Request
from validator.launch.config import ServerConfig
from validator.launch.server import Server
from validator.launch.start import Started, start_server
from validator.launch.workspace import Workspace
from validator.savedmodel.model import SavedModel, Signature


@dataclass(frozen=True)
class Rehearsal:
    served: ServedModel  # the new version
    trouble: str | None = None  # why the old version was not served
    update: Update | str | None = None  # text says why it could not be tried
    answers: tuple[Answers, ...] = ()  # the new version's, each with the baseline's as `first`


def wants_update(facts: Facts, arrival: Arrival, served: ServedModel) -> bool:
    """Whether the report is to judge the update."""
    asked = facts.options.live_update
    return bool(facts.options.baseline and arrival.is_open_to(served)) if asked is None else asked


@Step(When.AFTERWARDS, in_retry=False, check="update.live")
def rehearse(
    facts: Facts, baseline: Baseline | None, arrival: Arrival, config: ServerConfig, workspace: Workspace
) -> Rehearsal | None:
    if not facts.models or not (baseline or facts.options.live_update or _limit_is_in_doubt(facts, arrival)):
        return None
    name = facts.options.baseline_name if baseline else max(facts.models, key=bytes_on_disk).name
    served = successor(name, facts.models)
    trials = [trial for trial in facts.trials if served and served.subject.overlaps(trial.subject)]
    if served is None or not any(trial.answered for trial in trials) or not facts.launch or facts.launch.exit:
        return None
    obstacle = arrival.obstacles.get(served.name)
    tries_limit = _limit_is_in_doubt(facts, arrival) and not obstacle
    updates = (wants_update(facts, arrival, served) or tries_limit) and not (obstacle and obstacle.fix)
    old_model = baseline.model if baseline else served.model
    if not (baseline or updates):
        return Rehearsal(served)
    if trouble := _why_not_served(old_model, served, facts, config):
        return Rehearsal(served, trouble)
    workspace.progress("Starting the server with the old version")
    with serve_in_place_of(served, old_model, facts, config, workspace) as folder:
        server = folder.started.server
        update: Update | str | None = None
        if not folder.started.ready or server.load_errors.get(served.subject):
            return Rehearsal(served, _why_not_loaded(folder.started, served))
        old = list(_old_answers(server, old_model, served, trials)) if baseline else []
        if updates:
            try:
                update = publish(folder, *_for_traffic(trials, old), facts, workspace)
            except NotTriedError as error:
                update = str(error)
        if isinstance(update, Update) and update.finished_at and not update.launch.exit:
            return Rehearsal(
                served, None, update, tuple(_new_answers(server, trials, old, folder.next_version))
            )
    if not any(answers.calls for answers in old):
        return Rehearsal(served, None, update, tuple(_new_answers(server, trials, old, None)))
    assert facts.image
    workspace.progress("Sending the baseline's requests to the new version")
    with start_server(workspace, facts.image, facts.deployment, config) as started:
        answers = _new_answers(started.server, trials, old, None) if started.ready else ()
        return Rehearsal(served, None, update, tuple(answers))


def _limit_is_in_doubt(facts: Facts, arrival: Arrival) -> bool:
    """A limit below the estimate is tried, because the estimate counts the server's own memory twice."""
    limit, need = facts.limits.memory, facts.launch and need_of_two(facts.launch, arrival)
    return bool(limit and need and need > limit and facts.options.live_update is not False)


def _why_not_served(old: SavedModel, served: ServedModel, facts: Facts, config: ServerConfig) -> str | None:
    if any(each.made_at_start for each in config.placements if each.entry.name == served.name):
        return "The entrypoint makes the model's folder, so another version cannot be put there."
    if facts.runtime.on_host and not facts.options.trust_model and (op := touches_other_files(old)):
        return f"Its {op} may read or write this machine's files, which needs --trust-model or --image."
    return None


def _why_not_loaded(started: Started, served: ServedModel) -> str:
    launch = started.snapshot()
    logged = next((entry.line for entry in launch.log), "its log names no cause")
    killed = "it ran out of memory" if launch.exit and launch.exit.out_of_memory else None
    return f"The server did not load it: {killed or launch.load_errors.get(served.subject) or logged}"


def _old_answers(
    server: Server, model: SavedModel, served: ServedModel, trials: Sequence[Trial]
) -> Iterator[Answers]:
    """The user's requests that the baseline answers, and those that are invented from its own graph."""
    warmup = sound_warmup(model)
    for new in trials:
        signature = model.signatures.get(new.signature.name)
        if signature is None or not signature.outputs or not_dense(signature):
            continue
        blank = Trial(new.subject, replace(new.address, version=None), model, signature)
        given = _given_for(signature, served)
        calls = []
        with suppress(ServerGoneError):
            for requests in (given, ()) if given else ((),):
                prober = Prober(server, blank, Sampling())
                prober.probe(ServedModel(served.name, served.version, model, requests=requests), warmup)
                if calls := [exchange.first for exchange in prober.trial.answered]:
                    break
            if not signature.needs.writes:
                caller = Caller(server, blank.address, signature)
                sparser = map(caller.predict, without_each_feature(prober.trial))
                calls += (call for call in sparser if call.reply.ok)
                calls += sample(caller, prober.trial, served.batching)
        yield Answers(prober.trial, tuple(calls))


def _given_for(signature: Signature, served: ServedModel) -> tuple[Request, ...]:
    """Its own requests, or else those of a signature with the same inputs: Keras exports each one twice."""
    own = tuple(request for request in served.requests if request.signature == signature.name)
    alike = (request for request in served.requests if request.inputs.keys() == signature.inputs.keys())
    return own or tuple(replace(request, signature=signature.name) for request in alike)


def _new_answers(
    server: Server, trials: Sequence[Trial], old: Sequence[Answers], version: int | None
) -> Iterator[Answers]:
    for first in old:
        trial = next(trial for trial in trials if trial.subject == first.trial.subject)
        caller = Caller(server, replace(trial.address, version=version), trial.signature)
        calls = asked_again(caller, trial, first.calls) if first.calls and not server.exit() else ()
        yield Answers(trial, tuple(calls), first)


def _for_traffic(trials: Sequence[Trial], old: Sequence[Answers]) -> tuple[Trial, Trial]:
    """One signature's trials on the new version and the old: the default one, unless it writes."""
    before = {answers.trial.subject: answers.trial for answers in old if answers.calls}

    def preference(trial: Trial) -> tuple[bool, ...]:
        is_default = trial.signature.name == "serving_default"
        return bool(trial.answered), trial.subject in before, not trial.signature.needs.writes, is_default

    trial = max(trials, key=preference)
    return trial, before.get(trial.subject, trial)
