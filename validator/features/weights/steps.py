"""Reading the weights while the server loads them."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from validator.calls.served import ServedModel
from validator.core.background import in_background, result_of
from validator.core.deadline import Deadline
from validator.features.facts import Facts, Models
from validator.features.step import Step, When
from validator.savedmodel.model import SavedModel
from validator.savedmodel.weights import Weights, read_weights


@dataclass(frozen=True)
class ModelWeights:
    by_folder: Mapping[Path, Weights]


def weights_of(facts: Facts, model: SavedModel) -> Weights:
    found = facts.get(ModelWeights)
    return found.by_folder.get(model.path, Weights()) if found else Weights()


class WeightsReader(AbstractContextManager["WeightsReader"]):
    """Starts on the `expected` models. Any others that the server loads are read when asked for."""

    def __init__(self, expected: Sequence[ServedModel]) -> None:
        self._stop = threading.Event()
        self._expected = in_background(lambda: self._read(expected))

    def __exit__(self, *_: object) -> None:
        self._stop.set()

    def wait(self, models: Sequence[ServedModel], deadline: Deadline) -> dict[Path, Weights]:
        known = result_of(self._expected, deadline)
        others = [served for served in models if served.model.path not in known]
        return known | result_of(in_background(lambda: self._read(others)), deadline)

    def _read(self, models: Sequence[ServedModel]) -> dict[Path, Weights]:
        by_path = {served.model.path: served.model for served in models if served.model.has_graph}
        return {path: read_weights(model, self._stop) for path, model in by_path.items()}


@Step(When.BEFORE_LAUNCH)
def start(models: Models) -> WeightsReader:
    return WeightsReader(models.versions)


@Step(When.ON_LIVE_SERVER, after_failure=True)
def collect(facts: Facts, reader: WeightsReader, deadline: Deadline) -> ModelWeights:
    return ModelWeights(reader.wait(facts.models, deadline))
