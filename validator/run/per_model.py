"""With several models: which of the user's files, signatures and baselines are meant for which model."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from validator.calls.served import ServedModel
from validator.core.errors import UsageError
from validator.core.options import Options
from validator.core.text import listing
from validator.features.model.given import are_alike, named_after, no_longer_fits
from validator.features.model.reader import require_signatures
from validator.inputs.given.files import read_request_file
from validator.launch.config import DEFAULT_NAME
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

    def completed(model: Model, options: Options) -> Options:
        baseline = baseline_of.get(model)
        return replace(
            options,
            given_name=_name(model),
            baseline=baseline.path if baseline else None,
            baseline_name=_name(baseline),
            max_drift=options.max_drift if baseline else None,
        )

    if len(models) == 1:
        return {models[0]: completed(models[0], options)}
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
    doubts: dict[Model, UsageError] = {}
    for option in _FILE_OPTIONS:
        for path in getattr(options, option):
            for model in _takers(option, path, own, versions, read, doubts):
                more: dict[str, Any] = {option: (*getattr(chosen[model], option), path)}
                chosen[model] = replace(chosen[model], **more)
    for model, doubt in doubts.items():
        if not chosen[model].expect:
            raise doubt
    return {model: completed(model, chosen[model]) for model in models}


def _name(model: Model) -> str:
    return model.name if model else ""


def _names(models: Iterable[Model], but: Model = None) -> frozenset[str]:
    """Any lone model is served as `model`, so a recorded request with that name may be for any of them."""
    return frozenset(model.name for model in models if model and model is not but) - {DEFAULT_NAME}


def _readable(model: Model, options: Options, read: Read) -> Sequence[ServedModel]:
    try:
        return [served for served in read(model, options) if served.model.signatures]
    except UsageError:  # that model's validation reports it
        return ()


def _signatures(options: Options, versions: Sequence[ServedModel]) -> tuple[str, ...]:
    """The names of --signature that this model has. If it has none, all, so that its validation says so."""
    known = {name for served in versions for name in served.model.signatures}
    return tuple(name for name in options.signatures if name in known) or options.signatures


def _takers(
    option: str,
    path: Path,
    own: Mapping[Model, Options],
    versions: Mapping[Model, Sequence[ServedModel]],
    read: Read,
    doubts: dict[Model, UsageError],
) -> list[Model]:
    """The models that its requests name, the one that it is named after, or else each that its requests fit.

    Only its requests are fitted. If its answers were too, a model that lost an output would not be compared.
    Adds to `doubts` each model that the file does not fit, and may have been recorded from.
    """
    recordings = read_request_file(path).recordings() if option == "expect" else ()
    if addressed := _names(own) & {recording.address.model for recording in recordings}:
        return [model for model in own if model and model.name in addressed]
    if name := named_after(path, map(_name, own)):
        return [model for model in own if _name(model) == name]
    takers, misfits = [], {}
    for model, options in own.items():
        try:
            if versions[model]:  # a model that could not be read gets every file
                read(model, replace(options, inputs=(path,)))
            takers.append(model)
        except UsageError as error:
            misfits[model] = error
    if not takers:
        model, misfit = next(iter(misfits.items()))
        raise UsageError(
            f"--{option} {path} fits none of the models. For {_name(model)}: {misfit.message}", misfit.fix
        )
    for model, taker in itertools.product(misfits, takers) if option == "expect" else ():
        if versions[taker] and are_alike(versions[model][-1].model, versions[taker][-1].model):
            doubts.setdefault(model, no_longer_fits(path, _name(taker), _name(model), misfits[model]))
    return takers


def _baselines(models: Sequence[Model], baselines: Sequence[GivenModel]) -> dict[Model, GivenModel]:
    """By name. A lone baseline that is named like none of the models is for each of them."""
    for baseline in baselines:
        if baseline.error:
            raise UsageError(f"Cannot read --baseline: {baseline.error.message}", baseline.error.fix)
    by_name = {each.own_name: each for each in baselines} | {each.name: each for each in baselines}
    named: dict[Model, GivenModel] = {}
    for model in filter(None, models):
        if found := by_name.get(model.name) or (model.own_name and by_name.get(model.own_name)):
            named[model] = found
    if not named and len(baselines) == 1 and not (baselines[0].own_name and len(models) > 1):
        return dict.fromkeys(models, baselines[0])
    # With a single model that was given by its own path, the other baselines may go unused.
    is_lookup = len(models) == 1 and any(model and not model.own_name for model in named)
    left = [each.own_name or each.name for each in baselines if each not in named.values()]
    if left and not is_lookup:
        raise UsageError(
            f"No model under test succeeds {listing(left)} of --baseline.",
            "Models are matched by the names of their folders. Add or rename the new model, "
            "or leave a retired one out of --baseline.",
        )
    return named
