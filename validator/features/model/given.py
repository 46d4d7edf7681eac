"""Giving each model the user's requests for it, and the answers that they must get."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import replace
from functools import cache
from pathlib import Path

from validator.calls.served import ServedModel
from validator.core.errors import UsageError
from validator.core.files import is_same_file
from validator.core.findings import Subject
from validator.core.options import Options
from validator.core.text import listing
from validator.inputs.given.files import RequestFile, from_memory, place, read_request_file
from validator.inputs.given.fit import Recording, Signatures
from validator.inputs.given.records import Records
from validator.inputs.request import Expectation, Request
from validator.launch.config import DEFAULT_NAME
from validator.savedmodel.model import SavedModel
from validator.serving.reply import Address


class GivenFiles:
    """Reads each file once, and fits it once to each model, however often the launch is planned."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._file = cache(self._read)
        self._recordings = cache(lambda path: self._file(path).recordings())
        self._requests: dict[tuple[Path, object], tuple[list[Request], bool]] = {}  # and if it has answers
        self._expectations: dict[tuple[Recording, object], Expectation] = {}

    def add_inputs(self, models: Sequence[ServedModel]) -> Sequence[ServedModel]:
        """Raises UsageError."""
        for path in self._options.inputs:
            if not any(is_same_file(path, other) for other in self._options.expect):
                models = self._with_requests(models, path)
        return models

    def add_expected(
        self, models: Sequence[ServedModel], absent: Set[str] = frozenset()
    ) -> Sequence[ServedModel]:
        """Each recorded request goes to exactly one version of one model, unless it names an `absent` one.

        Raises UsageError.
        """
        found: dict[Subject, list[Expectation]] = {served.subject: [] for served in models}
        callable_models = [served for served in models if served.model.signatures]
        unserved, notes = [], []
        doubts: dict[str, UsageError] = {}
        for path in self._options.expect if callable_models else ():
            file = self._file(path)
            recordings = [each for each in self._recordings(path) if each.address.model not in absent]
            is_successor = self._is_successor(callable_models, path, recordings)
            if is_successor and not self._addressed(recordings[0].address, path, callable_models):
                name = recordings[0].address.model
                notes.append(
                    f"The answers in {path} were logged from {name}, and are expected of this model."
                )
            for recording in recordings:
                address = Address("") if is_successor else recording.address
                if candidates := self._addressed(address, path, callable_models):
                    served, expectation = self._route(file, recording, candidates, doubts)
                    found[served.subject].append(expectation)
                else:
                    unserved.append((path, address))
        for name in doubts.keys() - {subject.model for subject in found if found[subject]}:
            raise doubts[name]
        # The recorded requests go first: their answers may depend on the state that other requests leave.
        return [
            replace(
                served,
                requests=(*(each.request for each in found[served.subject]), *served.requests),
                expectations=tuple(found[served.subject]),
                unserved=tuple(unserved),
                notes=(*served.notes, *notes),
            )
            for served in models
        ]

    def _is_successor(self, models: Sequence[ServedModel], path: Path, logged: Sequence[Recording]) -> bool:
        """Whether a request log of one production model is meant for the only model under test."""
        names = {recording.address.model for recording in logged}
        if not isinstance(self._file(path).contents, Records) or len(models) > 1 or len(names) != 1:
            return False
        own = {models[0].name, self._options.given_name}
        if names <= {*own, "", DEFAULT_NAME} or named_after(path, own):
            return True
        return models[0].name == DEFAULT_NAME and not self._options.other_models

    def _addressed(self, address: Address, path: Path, models: Sequence[ServedModel]) -> list[ServedModel]:
        """The model that it names, or else each one; in the version that it names, or else the newest."""
        names = {served.name for served in models}
        name = address.model or named_after(path, names)
        if len(names) == 1 and name in (self._options.given_name, DEFAULT_NAME):
            name = None
        matching = [
            served
            for served in sorted(models, key=lambda served: served.version)
            if name in (None, served.name)
            and address.version in (None, served.version)
            and address.label in (None, *served.labels)
        ]
        return list({served.name: served for served in matching}.values())

    def _with_requests(self, models: Sequence[ServedModel], path: Path) -> list[ServedModel]:
        """With several models, a file goes to each one that it fits."""
        fitted: dict[Subject, ServedModel] = {}
        misfits: dict[str, UsageError] = {}
        for served in models:
            if not served.model.signatures:
                continue
            try:
                fitted[served.subject] = self._add_requests(served, path)
            except UsageError as error:
                misfits.setdefault(served.name, _about(served, error) if len(models) > 1 else error)
        fitting = {subject.model for subject in fitted}
        for name, misfit in misfits.items():
            if name in fitting or not fitting:  # a file that is meant for one version is meant for all
                raise misfit
        return [fitted.get(served.subject, served) for served in models]

    def _add_requests(self, served: ServedModel, path: Path) -> ServedModel:
        file, signatures = self._file(path), self._under_test(served)
        key = (path, _identity(served))
        if key not in self._requests:
            self._requests[key] = file.requests_for(signatures), file.contents.has_answers(signatures)
        requests, has_answers = self._requests[key]
        note = f"--inputs ignores the answers in {path}. To compare them, pass the file with --expect."
        notes = (*served.notes, note) if has_answers else served.notes
        return replace(served, requests=(*served.requests, *requests), notes=notes)

    def _route(
        self,
        file: RequestFile,
        recording: Recording,
        models: Sequence[ServedModel],
        doubts: dict[str, UsageError],
    ) -> tuple[ServedModel, Expectation]:
        """The one model that the recording fits. Adds to `doubts` each similar model that it does not fit."""
        fitting, misfits = [], []
        for served in models:
            key = (recording, _identity(served))
            try:
                if key not in self._expectations:
                    self._expectations[key] = file.expectation_for(recording, self._under_test(served))
                fitting.append((served, self._expectations[key]))
            except UsageError as error:
                misfits.append((served, error))
        if not fitting:
            raise _about(*misfits[0]) if len(models) > 1 else misfits[0][1]
        if len(fitting) > 1:
            names = listing(served.name for served, _ in fitting)
            raise UsageError(
                f"{place(file.path, recording.where)}: it fits several models, {names}.",
                'Add "model_name" to each request in a JSON file, or validate one model at a time.',
            )
        chosen = fitting[0][0]
        for served, misfit in misfits:
            if served.name not in doubts and are_alike(served.model, chosen.model):
                doubts[served.name] = no_longer_fits(file.path, chosen.name, served.name, misfit)
        return fitting[0]

    def _read(self, path: Path) -> RequestFile:
        value = self._options.in_memory.get(path)
        return read_request_file(path) if value is None else from_memory(path, value)

    def _under_test(self, served: ServedModel) -> Signatures:
        chosen = self._options.signatures
        return {name: each for name, each in served.model.signatures.items() if not chosen or name in chosen}


def named_after(path: Path, names: Iterable[str]) -> str | None:
    """The model whose name the file has, as `ranker.json` and `ranker.expected.json` do."""
    return max((name for name in names if name and path.name.startswith(f"{name}.")), key=len, default=None)


def are_alike(one: SavedModel, other: SavedModel) -> bool:
    """Whether a signature has the same inputs or the same outputs in both, but for their shapes."""

    def sides(model: SavedModel) -> set[object]:
        return {
            (name, side, *sorted((key, spec.dtype) for key, spec in specs.items()))
            for name, signature in model.signatures.items()
            for side, specs in enumerate((signature.inputs, signature.outputs))
        }

    return bool(sides(one) & sides(other))


def no_longer_fits(path: Path, fitting: str, name: str, misfit: UsageError) -> UsageError:
    return UsageError(
        f"--expect {path} fits {fitting}, but not the similar model {name}: {misfit.message}",
        f"If {name} has changed, record its answers again. "
        f"If the file is only for {fitting}, name it {fitting}{path.suffix}.",
    )


def _identity(served: ServedModel) -> object:
    return served.model.path, served.model.tags


def _about(served: ServedModel, error: UsageError) -> UsageError:
    return UsageError(f"For {served.subject}: {error.message}", error.fix)
