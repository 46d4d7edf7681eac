"""When the Python reference is started, and what it is asked."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from validator.calls.changes import random_outputs, unexplained_changes
from validator.calls.served import touches_other_files
from validator.calls.trial import Exchange, Trial
from validator.core.deadline import Deadline
from validator.core.once import holding
from validator.core.options import Options
from validator.core.progress import Progress
from validator.features.facts import Facts, Models
from validator.features.reference.facts import ReferenceAnswer, References
from validator.features.reference.process import Reference, start_reference
from validator.features.step import Failures, Step, When
from validator.inputs.request import Origin
from validator.savedmodel.model import SavedModel

_TIMEOUT = 300  # seconds, and ten times what the server took


class SharedReference:
    """One reference process. Validations take turns with it, as it holds a whole model in memory."""

    def __init__(self) -> None:
        self.turn = threading.Lock()
        self._stack = ExitStack()
        self._process: Reference | None = None

    def start(self) -> Reference:
        """A process that has died, or is stuck on another model's request, is replaced."""
        if self._process is None or not self._process.is_free:
            self.close()
            self._process = self._stack.enter_context(start_reference())
        return self._process

    def close(self) -> None:
        self._process = None
        self._stack.close()


class ReferenceRunner(ExitStack):
    """One validation's use of the reference. With none that is `shared`, it starts its own."""

    def __init__(self, options: Options, deadline: Deadline, shared: SharedReference | None = None) -> None:
        super().__init__()
        self._options = options
        self._deadline = deadline
        self._shared = shared or self.enter_context(closing(SharedReference()))
        self._has_turn = False
        self._running: dict[Path, Reference] = {}  # at most one
        self._submitted: dict[Exchange, int] = {}

    def preload(self, model: SavedModel) -> None:
        """Start loading the model, so that it loads while the server does."""
        if not self._why_not(model):
            self._reference_for(model)

    def submit(self, trials: Sequence[Trial]) -> None:
        """Set the reference to work on the model that it has loaded, without waiting."""
        for trial in trials:
            if reference := self._running.get(trial.model.path):
                for exchange in _worth_asking(trial):
                    if exchange not in self._submitted:
                        self._submitted[exchange] = reference.submit(exchange.request)

    def collect(self, trials: Sequence[Trial]) -> dict[Exchange, ReferenceAnswer]:
        answers: dict[Exchange, ReferenceAnswer] = {}
        for trial in sorted(
            trials, key=lambda trial: (trial.model.path not in self._running, trial.model.path)
        ):
            exchanges = _worth_asking(trial)
            if reason := self._why_not(trial.model):
                answers |= dict.fromkeys(exchanges, ReferenceAnswer(unavailable=reason))
            elif exchanges:
                answers |= self._ask(trial, exchanges)
        return answers

    def _ask(self, trial: Trial, exchanges: Sequence[Exchange]) -> dict[Exchange, ReferenceAnswer]:
        reference = self._reference_for(trial.model)
        self.submit([trial])
        answers = {}
        for exchange in exchanges:
            seconds = _TIMEOUT + 10 * exchange.first.reply.seconds
            answers[exchange] = reference.collect(self._submitted[exchange], seconds, self._deadline)
            if exchange is trial.chosen and (changed := unexplained_changes(trial)):
                again = reference.collect(reference.submit(exchange.request), seconds, self._deadline)
                answers[exchange] = _with_steady(answers[exchange], again, changed)
        if reference.has_ended and reference.models_loaded > 1:  # an earlier model may have killed it
            self._running = {}
            return self._ask(trial, exchanges)
        return answers

    def _why_not(self, model: SavedModel) -> str | None:
        if not self._options.reference:
            return "--no-reference was given"
        if not model.has_graph:
            return "it needs --model"
        if (op := touches_other_files(model)) and not self._options.trust_model:
            return f"{op} may read or write this machine's files; --trust-model allows that"
        return None

    def _reference_for(self, model: SavedModel) -> Reference:
        if not self._has_turn:
            self.enter_context(holding(self._shared.turn, self._deadline))
            self._has_turn = True
        if model.path not in self._running:
            self._submitted.clear()
            self._running = {model.path: self._shared.start()}
            self._running[model.path].load(model)
        return self._running[model.path]


@Step(When.BEFORE_LAUNCH)
@contextmanager
def start(
    facts: Facts, models: Models, failures: Failures, deadline: Deadline, shared: SharedReference | None
) -> Iterator[ReferenceRunner]:
    with ReferenceRunner(facts.options, deadline, shared) as runner:
        # Validations side by side share the reference, and would wait while it loads this model.
        # A model that is known to fail is unlikely to need the reference.
        if models.versions and not (facts.is_timed or facts.job.side_by_side or failures.counted):
            runner.preload(models.versions[0].model)
        yield runner


@Step(When.ON_LIVE_SERVER, after_failure=True)
def submit(facts: Facts, runner: ReferenceRunner) -> None:
    runner.submit(facts.trials)


@Step(When.AFTERWARDS, after_failure=True)
def collect(facts: Facts, runner: ReferenceRunner, progress: Progress) -> References:
    progress("Comparing with TensorFlow in Python")
    with closing(runner):
        return References(runner.collect(facts.trials))


def _with_steady(first: ReferenceAnswer, again: ReferenceAnswer, names: set[str]) -> ReferenceAnswer:
    """A repeat in Python tells a model that is random from a server that answers wrongly."""
    if first.outputs is None or again.outputs is None:
        return first
    shared = names & first.outputs.keys() & again.outputs.keys()
    steady = (name for name in shared if np.array_equal(first.outputs[name], again.outputs[name]))
    return replace(first, steady=frozenset(steady))


def _worth_asking(trial: Trial) -> list[Exchange]:
    """Answers to compare, and refusals that may be the request's fault or the server's."""
    comparable = trial.signature.outputs.keys() - random_outputs(trial)

    def wanted(exchange: Exchange) -> bool:
        given = exchange.request.origin is Origin.GIVEN
        if exchange.first.reply.ok:
            return bool(comparable) and (given or exchange is trial.chosen)
        return (given or not trial.answered) and not exchange.first.reply.fault

    edges = trial.comparable_edges if comparable and trial.chosen else ()
    return [*filter(wanted, trial.exchanges), *edges]
