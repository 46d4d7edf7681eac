"""A whole job: each model on each image.

Each model gets a server of its own, so that no model can change another's verdict. The runs on one image
share what is known of it and its canaries, and all runs share one reference process.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from validator.checks.judge import judge
from validator.core.deadline import Deadline
from validator.core.deployment import Deployment
from validator.core.errors import ValidatorError
from validator.core.options import Options
from validator.core.progress import Progress
from validator.core.report import Report
from validator.facts.facts import Facts
from validator.facts.job import GivenModel, Job
from validator.launch.workspace import Workspace
from validator.pipeline.assemble import assemble
from validator.pipeline.image import inspect_image
from validator.pipeline.models import ModelReader
from validator.pipeline.reference import SharedReference
from validator.pipeline.side_by_side import servers_at_once
from validator.pipeline.stages import gather, model_stages, prepare_runtime
from validator.pipeline.validation import Validation, validate_on

T = TypeVar("T")


@dataclass(frozen=True)
class _Task:
    """A model that has been read, to be served on each image."""

    facts: Facts
    reader: ModelReader

    @property
    def can_serve(self) -> bool:
        return all(error.check == "model.tags" for error in self.facts.errors)  # an image may ask for others


def validate_job(
    deployment: Deployment,
    options: Options,
    models: Sequence[GivenModel],
    images: Sequence[str | None],
    progress: Progress,
) -> list[Report]:
    """A report for each model on each image. The images take turns, so that their timings can be compared."""
    job = Job(several_models=len(models) > 1, several_images=len(images) > 1)
    jobs = [replace(job, model=model) for model in models] or [job]
    tasks = [_read(deployment, options, each, progress) for each in jobs]
    reports: list[Report] = []
    with closing(SharedReference()) as reference:
        shared = reference if job.several_models or job.several_images else None
        for image in images:
            on_image = partial(_labelled, progress, image) if job.several_images else progress
            validations = _on_image([_for_image(task, image) for task in tasks], shared, on_image)
            reports += (validation.report for validation in validations)
            if job.several_images:
                tasks = [_with_first_image(*pair) for pair in zip(tasks, validations, strict=True)]
    return reports


def _read(deployment: Deployment, options: Options, job: Job, progress: Progress) -> _Task:
    facts = Facts(replace(deployment, model=job.model.path if job.model else None), options, job=job)
    reader = ModelReader(options, progress)
    return _Task(gather(facts, model_stages(facts, reader), "model.format"), reader)


def _for_image(task: _Task, image: str | None) -> _Task:
    return replace(task, facts=replace(task.facts, deployment=replace(task.facts.deployment, image=image)))


def _with_first_image(task: _Task, validation: Validation) -> _Task:
    return replace(task, facts=replace(task.facts, first_image=task.facts.first_image or validation.facts))


def _on_image(
    tasks: Sequence[_Task], reference: SharedReference | None, progress: Progress
) -> list[Validation]:
    servable = [task.facts for task in tasks if task.can_serve]
    if not servable:
        return [_unserved(task.facts) for task in tasks]
    timeout = servable[0].options.timeout
    deadline = Deadline(timeout)
    with prepare_runtime(replace(servable[0], errors=()), deadline, progress) as (workspace, prepared):

        def serve(task: _Task) -> Validation:
            if not task.can_serve:
                return _unserved(task.facts)
            facts = replace(task.facts, runtime=prepared.runtime)
            if workspace is None:
                return _unserved(replace(facts, errors=(*facts.errors, *prepared.errors)))
            return validate_on(_own_workspace(workspace, facts), facts, task.reader, reference)

        if workspace is None or len(tasks) == 1:
            return [serve(task) for task in tasks]
        at_once = 1
        with suppress(ValidatorError, OSError):  # each run will meet the error, and report it
            at_once = servers_at_once(workspace, inspect_image(workspace, prepared.deployment), servable)
        deadline.extend(timeout * len(tasks))  # each run has a deadline of its own
        return _side_by_side(serve, tasks, at_once, deadline.cancelled)


def _own_workspace(workspace: Workspace, facts: Facts) -> Workspace:
    model = facts.job.model
    if model is None or not facts.job.several_models:
        return workspace
    return replace(
        workspace,
        scratch=workspace.new_folder(),
        deadline=Deadline(facts.options.timeout, workspace.deadline.cancelled),
        progress=partial(_labelled, workspace.progress, model.name),
    )


def _unserved(facts: Facts) -> Validation:
    return Validation(facts, assemble(facts, judge(facts)))


def _side_by_side(
    work: Callable[[_Task], T], tasks: Sequence[_Task], at_once: int, cancelled: threading.Event
) -> list[T]:
    with ThreadPoolExecutor(at_once) as pool:
        try:
            return list(pool.map(work, tasks))
        except BaseException:
            cancelled.set()  # on an error or a signal, the other runs clean up and end
            raise


def _labelled(progress: Progress, label: str | None, line: str) -> None:
    progress(f"{label}: {line}")
