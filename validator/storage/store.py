"""From what `--model` and `--baseline` name to models on this machine."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from validator.core.errors import BrokenError, UnavailableError, UsageError, ValidatorError
from validator.core.files import open_to_all
from validator.core.progress import Progress
from validator.core.redact import with_texts
from validator.core.report import Report
from validator.core.text import listing
from validator.core.values import url_of
from validator.runtimes.host.scratch import scratch_folder
from validator.savedmodel.formats import GRAPH_FILES
from validator.savedmodel.layout import version_number
from validator.storage.archives import SUFFIXES, is_archive, unpack
from validator.storage.buckets import download
from validator.storage.search import find_models, holds_a_model, refuse_mixed, visible_entries

_SAGEMAKER_SCRIPTS = ("code/inference.py", "model/code/inference.py")


@dataclass(frozen=True)
class GivenModel:
    """One model that an option names, or that was found under what it names."""

    path: Path  # on this machine
    name: str  # that of its folder or archive; unique in the job, and safe as a file name
    enclosing: Path | None = None  # the folder that stands for it, if the model is further down
    own_name: str | None = None  # its name in a folder of models that holds no other
    notes: tuple[str, ...] = ()
    is_unpacked: bool = False
    error: ValidatorError | None = None  # why it could not be copied or unpacked


@dataclass(frozen=True)
class GivenModels:
    separate: tuple[GivenModel, ...] = ()
    together: GivenModel | None = None  # all in one folder, for a server whose config file lists them
    baselines: tuple[GivenModel, ...] = ()


class Store:
    """Holds the copies until the block ends."""

    def __init__(self, progress: Progress, *, every_version: bool = False) -> None:
        self._stack = ExitStack()
        self._progress = progress
        self._every_version = every_version
        self.folder: Path | None = None  # of the copies, once there is one
        self._originals: dict[str, str] = {}  # a path of ours -> what the user calls it

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._stack.close()
        if isinstance(error, UsageError) and self._originals:
            raise UsageError(self.as_given(error.message), error.fix and self.as_given(error.fix)) from error

    def find(self, paths: Sequence[Path]) -> GivenModels:
        given = [self._fetched(GivenModel(path, _name_of(path))) for path in paths]
        unique: dict[Path, GivenModel] = {}
        for model in (model for each in given for model in self._models_in(each)):
            unique.setdefault(model.path.resolve(), model)
        separate = _with_unique_names(unique.values())
        return GivenModels(separate, self._linked(separate) if len(given) > 1 else next(iter(given), None))

    def as_given(self, text: str) -> str:
        """The text with each path of a copy replaced by the original's."""
        if not self._originals:
            return text
        ours = "|".join(map(re.escape, sorted(self._originals, key=len, reverse=True)))
        return re.sub(ours, lambda found: self._originals[found[0]], text)

    def relabelled(self, report: Report) -> Report:
        """The copies are gone by the time that anyone reads it."""
        return with_texts(report, self.as_given) if self._originals else report

    def _models_in(self, given: GivenModel) -> Iterator[GivenModel]:
        if given.error:
            yield given
            return
        contents = find_models(given.path)
        models: list[GivenModel] = []
        left_out = list(contents.left_out)
        for found in contents.models:
            model = replace(given, path=found.path, enclosing=found.enclosing)
            if found.path != given.path:
                model = replace(model, name=_name_of(found.enclosing or found.path))
            if found.path == given.path or not found.path.is_file():
                models.append(self._unless_mixed(model))
            elif inside := self._in_archive(model):
                models += inside
            else:
                left_out.append(found.path)
        if not models or (len(models) == 1 and models[0].path.is_relative_to(given.path)):
            models = [_as_only_model(models[0], given) if models else given]
        if script := next((path for path in _SAGEMAKER_SCRIPTS if (given.path / path).is_file()), None):
            note = f"SageMaker's {script} was not run, so what it does to requests and answers is unchecked."
            models = [replace(model, notes=(*model.notes, note)) for model in models]
            left_out = [path for path in left_out if path.name != "code"]
        if left_out:
            names = listing(path.name for path in left_out)
            note = f"Skipped in {given.path}: {names}. If one of these is a model, give it with --model."
            models = [replace(model, notes=(*model.notes, note)) for model in models]
        yield from models

    def _in_archive(self, archive: GivenModel) -> list[GivenModel]:
        """For one that was found in a folder. If it is damaged, it is a model that fails."""
        unpacked = self._fetched(archive)
        if isinstance(error := unpacked.error, UsageError):
            return [replace(unpacked, error=BrokenError(error.message, error.fix))]
        return list(self._models_in(unpacked)) if error or holds_a_model(unpacked.path) else []

    def _unless_mixed(self, model: GivenModel) -> GivenModel:
        try:
            if not self._every_version:  # a config file says which folders are models
                refuse_mixed(model.path)
        except UsageError as error:
            return replace(model, error=error)
        return model

    def _fetched(self, model: GivenModel) -> GivenModel:
        """On this machine, and unpacked."""
        try:
            if url := url_of(model.path):
                self._originals[str(model.path)] = url
                model = self._downloaded(model, url)
            if is_archive(model.path.name) and model.path.is_file():
                model = self._unpacked(model)
        except (UsageError, UnavailableError) as error:
            return replace(model, error=error)
        return model

    def _downloaded(self, model: GivenModel, url: str) -> GivenModel:
        self._progress(f"Copying {url}")
        is_graph = model.path.name in GRAPH_FILES  # it stands for its folder
        url = url.rpartition("/")[0] if is_graph else url
        copy = self._new_path(url.rpartition("/")[2], url)
        note = (
            "The model was copied out of its bucket. Whether the server can read the bucket was not checked."
        )
        if download(url, copy, every_version=self._every_version):
            note += " Only its newest version was copied, as no --model_config_file was given."
        open_to_all(copy)
        return replace(model, path=copy, notes=(*model.notes, note))

    def _unpacked(self, model: GivenModel) -> GivenModel:
        shown = self.as_given(str(model.path))
        if model.is_unpacked:
            raise UsageError(f"{shown} is an archive inside an archive.", "Unpack the outer one first.")
        self._progress(f"Unpacking {shown}")
        folder = self._new_path(f"{model.name}.unpacked", shown)
        unpack(model.path, folder, shown)
        open_to_all(folder)
        # Packing a folder by its name puts everything one level down.
        entries = visible_entries(folder)
        if len(entries) == 1 and entries[0].is_dir() and version_number(entries[0].name) is None:
            folder = entries[0]
            self._originals[str(folder)] = shown
        note = (
            "The archive was unpacked for this run. "
            "The server cannot read archives, so deploy the unpacked folder."
        )
        return replace(model, path=folder, notes=(*model.notes, note), is_unpacked=True)

    def _linked(self, models: Sequence[GivenModel]) -> GivenModel:
        folder = self._new_path("models", ", ".join(self.as_given(str(model.path)) for model in models))
        folder.mkdir()
        for model in models:
            (folder / model.name).symlink_to(model.path.absolute())
            self._originals[str(folder / model.name)] = self.as_given(str(model.path))
        notes = tuple(dict.fromkeys(note for model in models for note in model.notes))
        error = next((model.error for model in models if model.error), None)
        return GivenModel(folder, folder.name, notes=notes, error=error)

    def _new_path(self, name: str, original: str) -> Path:
        self.folder = self.folder or self._stack.enter_context(scratch_folder()).resolve()
        parent = self.folder / str(len(self._originals))
        parent.mkdir()
        self._originals[str(parent / name)] = original
        return parent / name


def _as_only_model(model: GivenModel, given: GivenModel) -> GivenModel:
    """The folder that was given stands for the only model in it."""
    if model.path == given.path or model.path.is_file():
        return model
    is_named = model.path.parent == given.path and model.name not in ("saved_model", "model", "export")
    own_name = model.name if is_named else None
    return replace(model, name=given.name, enclosing=given.path, own_name=own_name)


def _name_of(path: Path) -> str:
    parts = list(path.absolute().parts if path.name not in ("", "..") else path.resolve().parts)
    while len(parts) > 1 and (parts[-1] in GRAPH_FILES or version_number(parts[-1]) is not None):
        parts.pop()
    suffix = next((suffix for suffix in SUFFIXES if parts[-1].lower().endswith(suffix)), "")
    return re.sub(r"[^\w.-]+", "-", parts[-1][: len(parts[-1]) - len(suffix)]).lstrip(".")[:100] or "model"


def _with_unique_names(models: Iterable[GivenModel]) -> tuple[GivenModel, ...]:
    named: dict[str, GivenModel] = {}
    for place, model in enumerate(models, 1):
        name = model.name
        while name in named:
            name = f"{name}-{place}"
        named[name] = replace(model, name=name)
    return tuple(named.values())
