"""Reading the models that are served, and the requests that the user has for them."""

from collections.abc import Mapping, Sequence, Set
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path

from validator.calls.served import ServedModel
from validator.core.errors import UnavailableError, UsageError
from validator.core.findings import Subject
from validator.core.options import Options
from validator.core.progress import Progress
from validator.core.step_errors import StepError, model_error
from validator.core.text import did_you_mean, listing
from validator.features.model.given import GivenFiles
from validator.launch.file_access import FileAccess
from validator.launch.mounts import lost_links
from validator.launch.placement import Placement
from validator.savedmodel.model import ModelError, SavedModel
from validator.savedmodel.reader import read_model
from validator.serving import configs
from validator.serving.configs import Batching
from validator.serving.flags import CommandLine


class ModelReader:
    """Reads each model and each request file once, however often the launch is planned."""

    def __init__(self, options: Options, progress: Progress) -> None:
        self._options = options
        self._progress = progress
        self._model = cache(self._read_model)
        self._given = GivenFiles(options)

    def with_options(self, options: Options) -> "ModelReader":
        """A reader that knows the models that this one has read."""
        other = ModelReader(options, self._progress)
        other._model = self._model
        return other

    def read(
        self, placements: Sequence[Placement], line: CommandLine, texts: Mapping[str, str], files: FileAccess
    ) -> tuple[tuple[ServedModel, ...], tuple[StepError, ...]]:
        """The versions that can be read, and an error for each of the others."""
        models, errors = [], []
        for placement in placements:
            entry = placement.entry
            for number, folder in placement.versions.items():
                try:
                    model = self._model(folder, line.tags)
                except (ModelError, UnavailableError) as error:
                    errors.append(model_error(error, "model.format", Subject(entry.name, number)))
                    continue
                labels = tuple(label for label, version in entry.labels.items() if version == number)
                batching = batching_of(model, line, texts)
                models.append(
                    ServedModel(
                        entry.name, number, model, labels, batching, lost_links(files, placement, model)
                    )
                )
        listed = {entry.name for entry in configs.model_entries(texts.get("model_config_file", ""))}
        unread = listed - {served.name for served in models}
        return self.with_requests(models, unread, lenient=bool(errors or unread)), tuple(errors)

    def with_requests(
        self, models: Sequence[ServedModel], unread: Set[str] = frozenset(), *, lenient: bool = False
    ) -> tuple[ServedModel, ...]:
        """With the user's requests and expected answers. Raises UsageError, unless it is `lenient`."""
        # A request for a model that cannot be read fits no other model, and that is not the user's mistake.
        with suppress(UsageError) if lenient else nullcontext():
            require_signatures(models, self._options.signatures)
            models = self._given.add_inputs(models)
            models = self._given.add_expected(models, {*unread, *self._options.other_models})
        return tuple(models)

    def _read_model(self, folder: Path, tags: frozenset[str]) -> SavedModel:
        self._progress("Reading the model")
        return read_model(folder, tags)


def batching_of(model: SavedModel, line: CommandLine, texts: Mapping[str, str]) -> Batching | None:
    """How the server batches this model's requests, if it does."""
    platform_config = texts.get("platform_config_file", "")
    if "batching_parameters" in platform_config:
        return configs.batching(platform_config)
    if not line.on("enable_batching"):
        return None
    if not line.on("enable_per_model_batching_parameters"):
        return configs.batching(texts.get("batching_parameters_file", ""))
    try:
        return configs.batching((model.path / "batching_params.pbtxt").read_text(errors="replace"))
    except OSError:  # then the model is not batched at all
        return None


def require_signatures(models: Sequence[ServedModel], wanted: Sequence[str]) -> None:
    known = sorted({name for served in models for name in served.model.signatures})
    for name in wanted:
        if known and name not in known:
            fix = did_you_mean(name, known) or f"It has {listing(known, 20)}."
            raise UsageError(f"The model has no signature {name!r}.", fix)
