"""With several models: which of the user's files, signatures and baselines are meant for which model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from validator.core.errors import UsageError
from validator.core.options import Options
from validator.core.text import listing
from validator.facts.models import ServedModel
from validator.inputs.given.files import read_request_file
from validator.launch.config import DEFAULT_NAME
from validator.pipeline.models import require_signatures
from validator.storage.store import GivenModel

Model = GivenModel | None  # None for one that the image or a mount holds
Read = Callable[[Model, Options], Sequence[ServedModel]]
"""Reads a model under these options. Raises UsageError if they do not fit it."""

_FILE_OPTIONS = ("inputs", "expect")


def options_by_model(
    options: Options, models: Sequence[Model], baselines: Sequence[GivenModel], read: Read
) -> dict[Model, Options]:
    """Raises UsageError for a file, a signature or a baseline that is meant for none of them."""
    baseline_of = _baselines(models, baselines)
    if len(models) == 1:
        return {models[0]: replace(options, baseline=baseline_of.get(models[0]))}
    no_files: dict[str, Any] = dict.fromkeys(_FILE_OPTIONS, ())
    bare = replace(options, signatures=(), baseline=None, **no_files)
    versions = {model: _readable(model, bare, read) for model in models}
    if all(versions.values()):
        require_signatures([served for each in versions.values() for served in each], options.signatures)
    own = {
        model: replace(
            bare, signatures=_signatures(options, versions[model]), other_models=_names(models, but=model)
        )
        for model in models
    }
    chosen = dict(own)
    for option in _FILE_OPTIONS:
        for path in getattr(options, option):
            for model in _takers(option, path, own, versions, read):
                more: dict[str, Any] = {option: (*getattr(chosen[model], option), path)}
                chosen[model] = replace(chosen[model], **more)
    return {model: replace(chosen[model], baseline=baseline_of.get(model)) for model in models}


def _names(models: Iterable[Model], but: Model = None) -> frozenset[str]:
    """Any lone model is served as `model`, so a recorded request with that name may be for any of them."""
    return frozenset(model.name for model in models if model and model is not but) - {DEFAULT_NAME}


def _readable(model: Model, options: Options, read: Read) -> Sequence[ServedModel]:
    try:
        return [served for served in read(model, options) if served.model.signatures]
    except UsageError:  # its own run reports that
        return ()


def _signatures(options: Options, versions: Sequence[ServedModel]) -> tuple[str, ...]:
    """Those that it has. If it has none of them, its run says so."""
    known = {name for served in versions for name in served.model.signatures}
    return tuple(name for name in options.signatures if name in known) or options.signatures


def _takers(
    option: str,
    path: Path,
    own: Mapping[Model, Options],
    versions: Mapping[Model, Sequence[ServedModel]],
    read: Read,
) -> list[Model]:
    """The models that its requests name, the one that it is named after, or else each that its requests fit.

    Its answers have no say, or a model that lost an output would not be compared at all.
    """
    recordings = read_request_file(path).recordings() if option == "expect" else ()
    if addressed := _names(own) & {recording.address.model for recording in recordings}:
        return [model for model in own if model and model.name in addressed]
    if named := [model for model in own if model and path.name.startswith(f"{model.name}.")]:
        return [max(named, key=lambda model: len(model.name))]
    takers, misfits = [], []
    for model, options in own.items():
        try:
            if versions[model]:  # of the others it cannot be known yet
                read(model, replace(options, inputs=(path,)))
            takers.append(model)
        except UsageError as error:
            misfits.append((model.name if model else "", error))
    if not takers:
        name, misfit = misfits[0]
        raise UsageError(
            f"--{option} {path} fits none of the models. For {name}: {misfit.message}", misfit.fix
        )
    return takers


def _baselines(models: Sequence[Model], baselines: Sequence[GivenModel]) -> dict[Model, Path]:
    """By name. A lone baseline that is named like none of the models is for each of them."""
    for baseline in baselines:
        if baseline.error:
            raise UsageError(f"Cannot read --baseline: {baseline.error.message}", baseline.error.fix)
    by_name = {baseline.name: baseline.path for baseline in baselines}
    named: dict[Model, Path] = {
        model: by_name[model.name] for model in models if model and model.name in by_name
    }
    if named:
        return named
    if len(baselines) > 1:
        raise UsageError(
            f"--baseline holds several models, and none is named like one under test: {listing(by_name)}.",
            "Give the one model that is in production.",
        )
    return {model: baseline.path for model in models for baseline in baselines}
