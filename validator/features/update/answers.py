"""With several images: gathering each one's answers to the requests that the first one answered."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from validator.calls.caller import Caller, ServerGoneError
from validator.calls.sample import sample
from validator.calls.served import ServedModel
from validator.calls.trial import Call, Trial
from validator.core.progress import Progress
from validator.features.facts import Facts
from validator.features.step import Step, When
from validator.launch.start import Started
from validator.savedmodel.formats import GRAPH_FILES
from validator.savedmodel.model import SavedModel

_IDENTIFYING = (*GRAPH_FILES, "variables/variables.index")  # the index has a checksum of each variable


@dataclass(frozen=True)
class FirstImage:
    """The same model's facts on the first image."""

    facts: Facts


@dataclass(frozen=True, eq=False)
class Answers:
    """One signature's answers, to the requests that each image or each version gets."""

    trial: Trial
    calls: tuple[Call, ...]
    first: "Answers | None" = None  # the first image's or the baseline's, call for call
    checksum: str | None = None  # with several images: of the model's graph and weights


@dataclass(frozen=True)
class ImageAnswers:
    by_signature: tuple[Answers, ...] = ()


@Step(When.ON_LIVE_SERVER)
def gather(
    facts: Facts, first_image: FirstImage | None, started: Started, progress: Progress
) -> ImageAnswers | None:
    """After the probes, so that these requests count towards no timing, and disturb no other check."""
    if not facts.job.several_images:
        return None
    progress("Sending the requests that compare the images")
    server, gathered = started.server, []
    for trial in facts.trials:
        if not trial.answered or server.exit():
            continue
        served = facts.served_model_of(trial)
        caller = Caller(server, trial.address, trial.signature)
        if first_image is None:
            calls = _first(caller, trial, served, facts)
            gathered.append(Answers(trial, tuple(calls), None, _checksum(trial.model)))
        elif first := _counterpart(trial, facts, first_image.facts):
            calls = asked_again(
                caller, trial, first.calls, may_send=not _depends_on_state(trial, served, facts)
            )
            gathered.append(Answers(trial, tuple(calls), first, _checksum(trial.model)))
    return ImageAnswers(tuple(gathered))


def _first(caller: Caller, trial: Trial, served: ServedModel, facts: Facts) -> Iterator[Call]:
    yield from (exchange.first for exchange in trial.answered)
    if not _depends_on_state(trial, served, facts):
        with suppress(ServerGoneError):  # of a request of ours, which then goes to no other image
            yield from sample(caller, trial, served.batching)


def asked_again(
    caller: Caller, trial: Trial, first: Sequence[Call], *, may_send: bool = True
) -> Iterator[Call]:
    """The same requests. One that the probes have sent already is not sent twice."""
    sent = {exchange.request: exchange.first for exchange in trial.exchanges}
    by_label = {request.label: call for request, call in sent.items()}
    for request in (call.request for call in first):
        known = sent.get(request) or by_label.get(request.label)
        if known and known.request.same_inputs(request):
            yield known
        elif not may_send:
            return
        else:
            try:
                yield caller.predict(request)
            except ServerGoneError as gone:
                yield gone.call
                return


def _depends_on_state(trial: Trial, served: ServedModel, facts: Facts) -> bool:
    """Then a further request's answer depends on how often each image was called before."""
    others = (each for each in facts.trials if each is not trial and served.subject.overlaps(each.subject))
    return bool(trial.signature.needs.stateful_outputs) or any(each.signature.needs.writes for each in others)


def _counterpart(trial: Trial, facts: Facts, first: Facts) -> Answers | None:
    """The same signature on the first image, which may serve the model under another name or number."""
    ours = trial.subject
    is_lone = all(len({served.name for served in each.models}) == 1 for each in (facts, first))
    candidates = [
        answers
        for answers in (first.get(ImageAnswers) or ImageAnswers()).by_signature
        if answers.trial.subject.signature == ours.signature
        and (is_lone or answers.trial.subject.model == ours.model)
    ]

    def likeness(answers: Answers) -> tuple[bool, int]:
        version = answers.trial.subject.version
        return version == ours.version, version or 0

    return max(candidates, key=likeness, default=None)


def _checksum(model: SavedModel) -> str:
    digest = hashlib.sha256()
    for name in _IDENTIFYING:
        with suppress(OSError):
            digest.update((model.path / name).read_bytes())
    return digest.hexdigest()
