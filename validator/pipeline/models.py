"""Reading the models that are served, and the requests that the user has for them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from validator.core.deployment import Mount
from validator.core.errors import UnavailableError, UsageError
from validator.core.options import Options
from validator.core.progress import Progress
from validator.core.text import did_you_mean, listing
from validator.facts.facts import Served, StageError
from validator.inputs.given.files import load_inputs
from validator.inputs.request import Request
from validator.launch.placement import Placement, lost_links
from validator.savedmodel.layout import find_layout
from validator.savedmodel.model import ModelError, SavedModel
from validator.savedmodel.reader import read_model
from validator.serving import configs
from validator.serving.configs import Batching
from validator.serving.flags import CommandLine


@dataclass(frozen=True)
class Shelf:
    """Reads each model once, however often the launch is planned."""

    progress: Progress
    _read: dict[tuple[Path, frozenset[str]], SavedModel] = field(default_factory=dict)

    def served(
        self, placements: Sequence[Placement], tags: frozenset[str], mounts: Sequence[Mount] | None
    ) -> tuple[tuple[Served, ...], tuple[StageError, ...]]:
        """`mounts` are the user's, or None if the server sees this machine's files."""
        models, obstacles = [], []
        for placement in placements:
            entry = placement.entry
            for number, folder in placement.versions.items():
                try:
                    model = self._model(folder, tags)
                except (ModelError, UnavailableError) as error:
                    obstacles.append(
                        StageError(getattr(error, "check", "model.format"), error, f"{entry.name}/{number}")
                    )
                    continue
                labels = tuple(label for label, version in entry.labels.items() if version == number)
                lost = {} if mounts is None else lost_links(model.escaping_links, placement, mounts)
                models.append(Served(entry.name, number, model, labels, lost_links=lost))
        return tuple(models), tuple(obstacles)

    def _model(self, folder: Path, tags: frozenset[str]) -> SavedModel:
        if (folder, tags) not in self._read:
            self.progress("Reading the model")
            self._read[folder, tags] = read_model(folder, tags)
        return self._read[folder, tags]


def batching_of(model: SavedModel, line: CommandLine | None, texts: Mapping[str, str]) -> Batching | None:
    """How the server batches this model's requests, if it does."""
    if "batching_parameters" in (platform := texts.get("platform_config_file", "")):
        return configs.batching(platform)
    if line is None or not line.on("enable_batching"):
        return None
    if not line.on("enable_per_model_batching_parameters"):
        return configs.batching(texts.get("batching_parameters_file", ""))
    try:
        return configs.batching((model.path / "batching_params.pbtxt").read_text(errors="replace"))
    except OSError:  # then the model is not batched at all
        return None


def read_baseline(path: Path, tags: frozenset[str]) -> SavedModel:
    try:
        versions = find_layout(path).versions
        return read_model(versions[max(versions)], tags)
    except (ModelError, UnavailableError) as error:
        raise UsageError(f"Cannot read --baseline: {error.message}", error.fix) from error


def require_signatures(models: Sequence[Served], options: Options) -> None:
    known = sorted({name for served in models for name in served.model.signatures})
    for name in options.signatures:
        if known and name not in known:
            raise UsageError(
                f"The model has no signature {name!r}.",
                did_you_mean(name, known) or f"It has {listing(known, 20)}.",
            )


def given_requests(models: Sequence[Served], options: Options) -> Mapping[str, list[Request]]:
    """The user's requests by subject. With several models, a file goes to each one that it fits."""
    requests: dict[str, list[Request]] = {}
    for path in options.inputs:
        for subject, request in _fitted(path, models, options.signatures):
            requests.setdefault(subject, []).append(request)
    return requests


def _fitted(path: Path, models: Sequence[Served], chosen: Sequence[str]) -> Iterator[tuple[str, Request]]:
    misfits: dict[str, UsageError] = {}
    fitting: set[str] = set()
    for served in (served for served in models if served.model.signatures):
        signatures = {name: s for name, s in served.model.signatures.items() if not chosen or name in chosen}
        try:
            requests = load_inputs(path, signatures)
        except UsageError as error:
            prefix = f"For {served.subject}: " if len(models) > 1 else ""
            misfits.setdefault(served.name, UsageError(prefix + error.message, error.fix))
            continue
        fitting.add(served.name)
        yield from ((f"{served.subject}/{request.signature}", request) for request in requests)
    # A file is meant for every version of a model, if it is meant for one.
    if misfit := next((error for name, error in misfits.items() if name in fitting or not fitting), None):
        raise misfit


def touches_other_files(model: SavedModel) -> str | None:
    """The op for which this model may not run on this machine unasked."""
    needs = (model.loading, *(signature.needs for signature in model.signatures.values()))
    return next((str(site) for need in needs for site in need.outside_files), None)
