"""Giving each model the user's requests for it, and the answers that they must get."""

from collections.abc import Sequence, Set
from dataclasses import replace
from pathlib import Path

from validator.core.errors import UsageError
from validator.core.findings import Subject
from validator.core.options import Options
from validator.core.text import listing
from validator.facts.models import ServedModel
from validator.inputs.given.files import RequestFile, place, read_request_file
from validator.inputs.given.fit import Recording, Signatures
from validator.inputs.request import Expectation, Request


class GivenFiles:
    """Reads each file once, and fits it once to each model, however often the launch is planned."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._files: dict[Path, RequestFile] = {}
        self._recordings: dict[Path, list[Recording]] = {}
        self._requests: dict[tuple[Path, object], list[Request]] = {}
        self._has_answers: dict[tuple[Path, object], bool] = {}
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
        for path in self._options.expect:
            file = self._file(path)
            if path not in self._recordings:
                self._recordings[path] = file.recordings()
            for recording in self._recordings[path] if callable_models else ():
                if recording.address.model in absent:
                    continue
                served, expectation = self._route(file, recording, callable_models)
                found[served.subject].append(expectation)
        # They go first: their answers may depend on the state that other requests leave.
        return [
            replace(
                served,
                requests=(*(each.request for each in found[served.subject]), *served.requests),
                expectations=tuple(found[served.subject]),
            )
            for served in models
        ]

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
            self._requests[key] = file.requests_for(signatures)
            self._has_answers[key] = file.contents.has_answers(signatures)
        ignored = (path,) if self._has_answers[key] else ()
        return replace(
            served,
            requests=(*served.requests, *self._requests[key]),
            ignored_answers=(*served.ignored_answers, *ignored),
        )

    def _route(
        self, file: RequestFile, recording: Recording, models: Sequence[ServedModel]
    ) -> tuple[ServedModel, Expectation]:
        fitting, misfits = [], []
        for served in _addressed(recording, models):
            key = (recording, _identity(served))
            try:
                if key not in self._expectations:
                    self._expectations[key] = file.expectation_for(recording, self._under_test(served))
                fitting.append((served, self._expectations[key]))
            except UsageError as error:
                misfits.append(_about(served, error) if len(models) > 1 else error)
        if not fitting:
            raise misfits[0]
        if len(fitting) > 1:
            names = listing(served.name for served, _ in fitting)
            raise UsageError(
                f"{place(file.path, recording.where)}: it fits several models, {names}.",
                'Add "model_name" to each request in a JSON file, or validate one model at a time.',
            )
        return fitting[0]

    def _file(self, path: Path) -> RequestFile:
        if path not in self._files:
            self._files[path] = read_request_file(path)
        return self._files[path]

    def _under_test(self, served: ServedModel) -> Signatures:
        chosen = self._options.signatures
        return {name: each for name, each in served.model.signatures.items() if not chosen or name in chosen}


def is_same_file(one: Path, other: Path) -> bool:
    return one.resolve() == other.resolve()


def _addressed(recording: Recording, models: Sequence[ServedModel]) -> list[ServedModel]:
    """The model that it names, or else each one; in the version that it names, or else the newest."""
    address = recording.address

    def preference(served: ServedModel) -> tuple[bool, int]:
        return served.version == address.version or address.label in served.labels, served.version

    named = [served for served in models if served.name == address.model]
    return list({served.name: served for served in sorted(named or models, key=preference)}.values())


def _identity(served: ServedModel) -> object:
    return served.model.path, served.model.tags


def _about(served: ServedModel, error: UsageError) -> UsageError:
    return UsageError(f"For {served.subject}: {error.message}", error.fix)
