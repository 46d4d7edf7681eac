"""The files that a run leaves for the user: a request to fill in, and a warmup file."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from validator.core.errors import UsageError
from validator.core.files import cache_folder, write_whole
from validator.facts.facts import Facts, Warmup
from validator.facts.trial import Trial
from validator.inputs.given.files import warmup_file
from validator.inputs.request import Origin, Request
from validator.launch.plan import Survey
from validator.launch.start import launch
from validator.pipeline.stage import Stage, open_to_all
from validator.savedmodel.warmup import WARMUP_FILE
from validator.serving.rest import request_body

_MAX_RECORDS = 1000  # the server refuses a file with more


def write_request_templates(facts: Facts) -> None:
    """For each signature that refused all that we made up. An existing file may be edited, so it is kept."""
    faulty = {fault.subject for fault in facts.faults}
    for trial in facts.trials:
        refused = [exchange for exchange in trial.exchanges if exchange.request.origin is not Origin.GIVEN]
        excused = any(
            facts.is_stand_in_error(e.first.diagnosis) or (e.expected and e.expected.outputs is not None)
            for e in refused
        )
        if refused and trial.finished and not trial.answered and trial.subject not in faulty and not excused:
            trial.template = _write_template(trial, refused[0].request, facts.deployment.model)


def _write_template(trial: Trial, request: Request, model: Path | None) -> Path | None:
    name = "request-" + re.sub(r"[^\w.-]+", "-", trial.subject) + ".json"
    body = json.dumps(request_body(request.signature, request.inputs)) + "\n"
    for folder in (Path.cwd(), cache_folder() / "requests"):
        if is_inside(folder, model):
            continue
        try:
            if not (folder / name).exists():
                write_whole(folder / name, body.encode())
        except OSError:
            continue
        return folder / name
    return None


def is_inside(path: Path, model: Path | None) -> bool:
    return model is not None and path.resolve().is_relative_to(
        (model.parent if model.is_file() else model).resolve()
    )


def write_warmup(stage: Stage, facts: Facts, survey: Survey, folder: Path) -> Warmup | None:
    """Write the requests that worked, and start the server on the model with that file in its place."""
    assert facts.image
    paths, stand_ins, count = [], {}, 0
    for served in facts.models:
        trials = [
            trial
            for trial in facts.trials
            if trial.model is served.model and trial.address.model == served.name
        ]
        if not (requests := _worked(trials)[:_MAX_RECORDS]):
            continue
        content = warmup_file(requests, served.model.signatures, served.name)
        path = (
            folder if len(facts.models) == 1 else folder / served.name / str(served.version)
        ) / WARMUP_FILE.name
        try:
            write_whole(path, content)
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
        stand_ins[served.model.path] = stage.new_folder() / WARMUP_FILE.name
        stand_ins[served.model.path].write_bytes(content)
        open_to_all(stand_ins[served.model.path].parent)
        paths.append(path)
        count += len(requests)
    if not paths:
        return None
    stage.progress("Starting the server with the new warmup file")
    with launch(stage, facts.image, facts.deployment, survey, stand_ins) as launched:
        return Warmup(tuple(paths), count, launched.snapshot())


def _worked(trials: Sequence[Trial]) -> list[Request]:
    """Replaying a request that writes would change the model at every start."""
    harmless = (trial for trial in trials if not trial.signature.needs.writes)
    return [exchange.request for trial in harmless for exchange in trial.answered if exchange.good]
