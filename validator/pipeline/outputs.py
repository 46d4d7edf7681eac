"""The files that a run leaves for the user: a request to fill in, and a warmup file."""

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from validator.core.errors import UsageError
from validator.core.files import cache_folder, open_to_all, write_whole
from validator.core.findings import Subject
from validator.facts.facts import Facts
from validator.facts.job import Job
from validator.facts.models import ServedModel
from validator.facts.run import Warmup
from validator.facts.trial import Exchange, Trial
from validator.inputs.given.files import warmup_file
from validator.inputs.request import Origin, Request
from validator.launch.start import Started, start_server
from validator.launch.workspace import Workspace
from validator.savedmodel.warmup import WARMUP_FILE
from validator.serving.rest import request_body

_SAMPLES_FOLDER = "validate-serving-requests"
_MAX_RECORDS = 1000  # the server refuses a file with more


def write_sample_requests(facts: Facts) -> dict[Subject, Path]:
    """One for each distinct signature that refused all that we made up, with no fault to blame."""
    alike: dict[object, list[Trial]] = {}
    for trial in facts.trials:
        if _needs_a_request(facts, trial):
            inputs = sorted((name, str(spec)) for name, spec in trial.signature.inputs.items())
            alike.setdefault((trial.signature.name, *inputs), []).append(trial)
    folder = Path(_SAMPLES_FOLDER if len(alike) > 1 or facts.job.several_models else "")
    paths: dict[Subject, Path] = {}
    for trials in alike.values():
        name = _sample_name(trials[0].subject, facts.job, taken={path.name for path in paths.values()})
        if path := _write_sample(folder / name, _invented(trials[0])[0].request, facts.deployment.model):
            paths |= {trial.subject: path for trial in trials}
    return paths


def _invented(trial: Trial) -> list[Exchange]:
    return [exchange for exchange in trial.exchanges if exchange.request.origin is not Origin.GIVEN]


def _needs_a_request(facts: Facts, trial: Trial) -> bool:
    if trial.answered or not trial.finished or any(fault.subject == trial.subject for fault in facts.faults):
        return False
    ours = _invented(trial)
    needs_gpu = facts.runs_only_on_gpu(trial)
    valid = any(facts.reference_for(exchange).outputs is not None for exchange in ours)
    return bool(ours) and not needs_gpu and not valid


def _sample_name(subject: Subject, job: Job, taken: set[str]) -> str:
    if job.model and job.several_models:  # they are all served under one name
        subject = replace(subject, model=job.model.name)
    stem = "request-" + re.sub(r"[^\w.-]+", "-", str(subject))
    names = itertools.chain([f"{stem}.json"], (f"{stem}-{number}.json" for number in itertools.count(2)))
    return next(name for name in names if name not in taken)


def _write_sample(name: Path, request: Request, model: Path | None) -> Path | None:
    body = json.dumps(request_body(request.signature, request.inputs)) + "\n"
    for path in (Path.cwd() / name, cache_folder() / "requests" / name.name):
        if _is_inside(path.parent, model):
            continue
        try:
            if not path.exists():  # the user may have edited it
                write_whole(path, body.encode())
        except OSError:
            continue
        return path
    return None


def _is_inside(path: Path, model: Path | None) -> bool:
    if model is None:
        return False
    folder = model.parent if model.is_file() else model
    return path.resolve().is_relative_to(folder.resolve())


def write_warmup(workspace: Workspace, earlier: Started, facts: Facts, folder: Path) -> Warmup | None:
    """Write the requests that worked, and start the server as `earlier`, with that file in the model."""
    paths, copies, records = [], {}, 0
    for served in facts.models:
        requests = list(_replayable(facts, served))[:_MAX_RECORDS]
        if not requests:
            continue
        content = warmup_file(requests, served.model.signatures, served.name)
        own_folder = folder if len(facts.models) == 1 else folder / served.name / str(served.version)
        path = own_folder / WARMUP_FILE.name
        if _is_inside(path, served.model.path):  # the models' names are not known before the run
            raise UsageError(
                f"{path} is inside the model, which we never write to.", "Choose another folder."
            )
        try:
            write_whole(path, content)
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
        copy = workspace.new_folder() / WARMUP_FILE.name
        copy.write_bytes(content)
        open_to_all(copy.parent)
        copies[served.model.path] = copy
        paths.append(path)
        records += len(requests)
    if not paths:
        return None
    workspace.progress("Starting the server with the new warmup file")
    with start_server(workspace, earlier.image, facts.deployment, earlier.config, copies) as started:
        return Warmup(tuple(paths), records, started.snapshot())


def _replayable(facts: Facts, served: ServedModel) -> Iterator[Request]:
    """Replaying a request that writes would change the model at every start."""
    for trial in facts.trials:
        if trial.subject.overlaps(served.subject) and not trial.signature.needs.writes:
            yield from (exchange.request for exchange in trial.answered if exchange.good)
