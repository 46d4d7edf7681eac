"""Writing this validation's answers to the file that `--write-expected` names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from validator.core.errors import UnavailableError, UsageError, os_errors_as
from validator.core.files import new_answers_file, write_whole
from validator.core.step_errors import StepError
from validator.core.text import listing, size
from validator.features.comparing import uncomparable
from validator.features.facts import Facts
from validator.features.step import Failures, Halt, Step, When
from validator.inputs.given.expected_text import as_json, as_json_lines, expected_document
from validator.inputs.given.files import MAX_JSON_BYTES
from validator.inputs.given.fit import MAX_REQUESTS
from validator.inputs.request import Expectation, Origin
from validator.launch.record import LaunchRecord
from validator.serving.packed_json import Json

_OTHER_FORMATS = (".npz", ".npy", ".tfrecord", ".tfrecords", ".gz", ".pb")
_NOT_WRITTEN = "The expected answers were not written."


@dataclass(frozen=True)
class WrittenAnswers:
    """What came of --write-expected."""

    path: Path | None  # None if nothing was written
    notes: tuple[str, ...] = ()


def require_json_name(path: Path) -> None:
    """Raises UsageError."""
    if path.suffix.lower() in _OTHER_FORMATS:
        raise UsageError(f"--write-expected writes JSON, not {path.suffix}.", "Name a .json or .jsonl file.")


@Step(When.AFTERWARDS, after_failure=True, in_retry=False)
def write(facts: Facts, _: LaunchRecord, failures: Failures) -> WrittenAnswers | None:
    """If no check has failed and the file still cannot be written, the validation is unverified."""
    if (path := facts.options.write_expected) is None:
        return None
    try:
        return _write(facts, path, failures.checks)
    except UnavailableError as error:
        raise Halt(WrittenAnswers(None), [StepError("parity.expected", error)]) from error


def _write(facts: Facts, path: Path, failed: Sequence[str]) -> WrittenAnswers:
    # A failure of parity.expected does not stop it: the user is recording the changed answers.
    if blocking := [check for check in failed if facts.options.counts(check) and check != "parity.expected"]:
        return WrittenAnswers(None, (f"{path} was not written, because {listing(blocking)} failed.",))
    content = _content(list(_documents(facts)), path)
    notes = list(_omissions(facts))
    target = new_answers_file(path, (*facts.options.expect, *facts.options.inputs))
    with os_errors_as(UnavailableError, f"Cannot write {path}", "Choose another --write-expected."):
        if target != path and path.read_bytes() == content:
            return WrittenAnswers(path, (*notes, f"{path} already holds these answers."))
        if target != path:
            notes.append(f"{path} was read by this run, and is kept. To replace it, rename {target}.")
        if target.is_file():
            notes.append(f"{target} existed, and was replaced.")
        write_whole(target, content)
    if failed:
        notes.insert(0, f"{target} holds the answers of a run in which {listing(failed)} failed.")
    return WrittenAnswers(target, tuple(notes))


def notes_on_answers(facts: Facts) -> Iterator[str]:
    """For the report: how the user's files were used, and what was written."""
    yield from dict.fromkeys(note for served in facts.models for note in served.notes)
    if written := facts.get(WrittenAnswers):
        yield from written.notes
    elif facts.options.write_expected:
        yield f"{facts.options.write_expected} was not written, because the run ended early."


def _content(documents: list[Json], path: Path) -> bytes:
    if not documents:
        raise UnavailableError(
            _NOT_WRITTEN,
            "Pass a request that the model accepts with --inputs, or export the model with training=False.",
            cause="No request was answered, or every output is random or changes from call to call.",
        )
    text = as_json_lines(documents) if path.suffix.lower() in (".jsonl", ".ndjson") else as_json(documents)
    content = text.encode()
    if len(content) > MAX_JSON_BYTES or len(documents) > MAX_REQUESTS:
        raise UnavailableError(
            _NOT_WRITTEN,
            "Pass fewer or smaller requests with --inputs.",
            cause=f"--expect reads up to {size(MAX_JSON_BYTES)} and {MAX_REQUESTS:,} requests, "
            f"and they take {size(len(content))} for {len(documents):,}.",
        )
    return content


def _documents(facts: Facts) -> Iterator[Json]:
    names = [served.name for served in facts.models]
    for trial in sorted(facts.trials, key=lambda trial: trial.subject.parts):
        model = trial.subject.model if len(set(names)) > 1 else None
        version = trial.subject.version if names.count(str(trial.subject.model)) > 1 else None
        left_out = uncomparable(facts, trial)
        for exchange in trial.answered:
            outputs = {
                name: value for name, value in exchange.first.reply.outputs.items() if name not in left_out
            }
            if outputs and (exchange.request.origin is Origin.GIVEN or exchange is trial.chosen):
                yield expected_document(Expectation(exchange.request, outputs), model, version)


def _omissions(facts: Facts) -> Iterator[str]:
    varying = [
        f"{name} of {trial.subject}"
        for trial in facts.trials
        if trial.answered
        for name in sorted(uncomparable(facts, trial))
    ]
    if varying:
        yield (
            "Left out of the expected answers, because they are random or change from call to call: "
            f"{listing(varying)}."
        )
    complete = {trial.subject for trial in facts.trials if trial.answered and not trial.unsent}
    if missing := [str(subject) for subject, _, _ in facts.signatures() if subject not in complete]:
        yield f"Some requests to {listing(missing)} got no answer, and were left out of the expected answers."
