"""A request for the user to fill in, where the model accepts none of ours."""

import itertools
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from validator.calls.trial import Exchange, Trial
from validator.core.files import cache_folder, is_inside, write_whole
from validator.core.findings import Subject
from validator.features.facts import Facts, JobFacts
from validator.features.reference.facts import reference_for
from validator.features.step import Step, When
from validator.inputs.request import Origin, Request
from validator.serving.rest import request_body

_SAMPLES_FOLDER = "validate-serving-requests"


@dataclass(frozen=True)
class SampleRequests:
    paths: Mapping[Subject, Path]


@Step(When.AFTERWARDS, after_failure=True, in_retry=False)
def write(facts: Facts) -> SampleRequests:
    """One for each distinct signature that refused every invented request, for no known fault."""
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
    return SampleRequests(paths)


def _invented(trial: Trial) -> list[Exchange]:
    return [exchange for exchange in trial.exchanges if exchange.request.origin is not Origin.GIVEN]


def _needs_a_request(facts: Facts, trial: Trial) -> bool:
    if trial.answered or not trial.finished or any(fault.subject == trial.subject for fault in facts.faults):
        return False
    ours = _invented(trial)
    needs_gpu = facts.runs_only_on_gpu(trial)
    valid = any(reference_for(facts, exchange).outputs is not None for exchange in ours)
    return bool(ours) and not needs_gpu and not valid


def _sample_name(subject: Subject, job: JobFacts, taken: set[str]) -> str:
    if job.model and job.several_models:  # they are all served under one name
        subject = replace(subject, model=job.model.name)
    stem = "request-" + re.sub(r"[^\w.-]+", "-", str(subject))
    names = itertools.chain([f"{stem}.json"], (f"{stem}-{number}.json" for number in itertools.count(2)))
    return next(name for name in names if name not in taken)


def _write_sample(name: Path, request: Request, model: Path | None) -> Path | None:
    body = json.dumps(request_body(request.signature, request.inputs)) + "\n"
    for path in (Path.cwd() / name, cache_folder() / "requests" / name.name):
        if is_inside(path.parent, model):
            continue
        try:
            if not path.exists():  # the user may have edited it
                write_whole(path, body.encode())
        except OSError:
            continue
        return path
    return None
