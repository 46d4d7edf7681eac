"""When the Python reference is started, and what it is asked."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from validator.core.deadline import Deadline
from validator.core.options import Options
from validator.diagnosis.diagnosis import Kind
from validator.facts.trial import Exchange, Expected, Trial
from validator.inputs.request import Origin
from validator.pipeline.models import touches_other_files
from validator.probes.reference import Reference, start_reference
from validator.savedmodel.model import SavedModel

_PATIENCE = 300  # seconds, and ten times what the server took


class SecondOpinion(ExitStack):
    """Runs one reference at a time, as each holds a whole model in memory."""

    def __init__(self, options: Options, deadline: Deadline) -> None:
        super().__init__()
        self._options, self._deadline = options, deadline
        self._running: tuple[Path, Reference] | None = None
        self._tickets: dict[Exchange, int] = {}

    def warm_up(self, model: SavedModel) -> Reference | str:
        """Have the model loading; or say why it will not be."""
        if not self._options.reference:
            return "--no-reference was given"
        if (op := touches_other_files(model)) and not self._options.trust_model:
            return f"{op} may touch this machine's files; --trust-model allows that"
        if self._running is None or self._running[0] != model.path:
            self.close()
            self._tickets.clear()
            self._running = model.path, self.enter_context(start_reference(model))
        return self._running[1]

    def submit(self, trials: Sequence[Trial]) -> None:
        """Set the reference to work on the model that it has loaded, without waiting."""
        for trial in trials:
            if self._running and self._running[0] == trial.model.path:
                for exchange in _worth_asking(trial):
                    if exchange not in self._tickets:
                        self._tickets[exchange] = self._running[1].submit(exchange.request)

    def collect(self, trials: Sequence[Trial]) -> None:
        loaded = self._running[0] if self._running else None
        for trial in sorted(trials, key=lambda trial: (trial.model.path != loaded, trial.model.path)):
            for exchange in _worth_asking(trial):
                if isinstance(reference := self.warm_up(trial.model), str):
                    exchange.expected = Expected(unavailable=reference)
                    continue
                if exchange not in self._tickets:
                    self.submit([trial])
                patience = _PATIENCE + 10 * exchange.first.reply.seconds
                exchange.expected = reference.collect(self._tickets[exchange], patience, self._deadline)


def _worth_asking(trial: Trial) -> list[Exchange]:
    """Answers to compare, and refusals that may be the request's fault or the server's."""
    needs = trial.signature.needs
    comparable = not needs.writes and trial.signature.outputs.keys() - needs.random_outputs.keys()

    def wanted(exchange: Exchange) -> bool:
        given, call = exchange.request.origin is Origin.GIVEN, exchange.first
        if call.reply.ok:
            return bool(comparable) and (given or exchange is trial.chosen)
        return (given or not trial.answered) and not (call.diagnosis and call.diagnosis.kind is Kind.FAULT)

    return [exchange for exchange in trial.exchanges if wanted(exchange)]
