"""A whole job: each model on each image.

Each model gets a server of its own, so that no model can change another's verdict. The runs on one image
share what is known of it and its canaries, and all runs share one reference process.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from validator.checks.judge import judge
from validator.core.deadline import Deadline
from validator.core.deployment import Deployment
from validator.core.errors import UsageError, ValidatorError
from validator.core.findings import Subject
from validator.core.options import Options
from validator.core.progress import Progress
from validator.core.report import Report
from validator.facts.errors import StageError
from validator.facts.facts import Facts
from validator.facts.job import Job
from validator.facts.models import ServedModel
from validator.image.facts import ImageFacts
from validator.launch.config import DEFAULT_NAME
from validator.launch.workspace import Workspace
from validator.pipeline.assemble import assemble
from validator.pipeline.image import inspect_image
from validator.pipeline.models import ModelReader
from validator.pipeline.per_model import options_by_model
from validator.pipeline.reference import SharedReference
from validator.pipeline.side_by_side import servers_at_once
from validator.pipeline.stages import gather, model_stages, prepare_runtime
from validator.pipeline.validation import Validation, validate_on
from validator.storage.store import GivenModel, GivenModels


@dataclass(frozen=True)
class _Task:
    """A model that has been read, to be served on an image."""

    facts: Facts
    reader: ModelReader

    @property
    def can_serve(self) -> bool:
        return all(error.check == "model.tags" for error in self.facts.errors)  # an image may ask for others


def validate_job(
    deployment: Deployment,
    options: Options,
    models: GivenModels,
    images: Sequence[str | None],
    progress: Progress,
) -> list[Report]:
    """A report for each model on each image. The images take turns, so that their timings can be compared."""
    job, reader = Job(several_images=len(images) > 1), ModelReader(options, progress)
    read = partial(_read_models, Facts(deployment, options, job), reader, models.baselines)
    as_one = cache(lambda: read([models.together]))
    tasks = (
        as_one() if lists_models(deployment) and len(models.separate) > 1 else read(models.separate or [None])
    )
    if deployment.url:
        return [_on_running_server(task, progress).report for task in tasks]
    first: dict[Path | None, Facts] = {}
    reports: list[Report] = []
    with closing(SharedReference()) as reference:
        shared = reference if len(tasks) > 1 or job.several_images else None
        for image in images:
            on_image = partial(_labelled, progress, image) if job.several_images else progress
            validations = _on_image(_Runs(image, first, shared), tasks, as_one, on_image)
            _raise_common_misuse([validation.facts for validation in validations])
            reports += (validation.report for validation in validations)
            first = first or {each.facts.deployment.model: each.facts for each in validations}
    return reports


def lists_models(deployment: Deployment) -> bool:
    """Whether the user's flags name a config file. Its models share one server."""
    return any(flag.startswith("--model_config_file=") and flag[-1] != "=" for flag in deployment.flags)


def _read_models(
    facts: Facts, reader: ModelReader, baselines: Sequence[GivenModel], models: Sequence[GivenModel | None]
) -> list[_Task]:
    job = replace(facts.job, several_models=len(models) > 1)

    def read(model: GivenModel | None, options: Options) -> _Task:
        deployment = replace(facts.deployment, model=model.path if model else None)
        task = _Task(Facts(deployment, options, replace(job, model=model)), reader.with_options(options))
        try:
            if model and model.error:
                raise model.error
            return replace(
                task, facts=gather(task.facts, model_stages(task.facts, task.reader), "model.format")
            )
        except ValidatorError as error:
            return replace(task, facts=_with_error(task.facts, "model.format", error))

    def versions(model: GivenModel | None, options: Options) -> Sequence[ServedModel]:
        found = read(model, options).facts
        _raise_common_misuse([found])
        return found.models

    options = options_by_model(facts.options, models, baselines, versions)
    tasks = [read(model, options[model]) for model in models]
    _raise_common_misuse([task.facts for task in tasks])
    return tasks


@dataclass(frozen=True)
class _Runs:
    """What the runs on one image have in common."""

    image: str | None
    first: dict[Path | None, Facts]  # by model, those of the first image
    reference: SharedReference | None

    def facts_of(self, task: _Task) -> Facts:
        deployment = replace(task.facts.deployment, image=self.image)
        return replace(task.facts, deployment=deployment, first_image=self.first.get(deployment.model))

    def serve(
        self, workspace: Workspace | None, prepared: Facts, task: _Task, side_by_side: bool = False
    ) -> Validation:
        if not task.can_serve:
            return _unserved(self.facts_of(task))
        job = replace(task.facts.job, side_by_side=side_by_side)
        facts = replace(self.facts_of(task), runtime=prepared.runtime, job=job)
        if workspace is None:
            return _unserved(replace(facts, errors=(*facts.errors, *prepared.errors)))
        if declared := facts.deployment.declared:
            declared = replace(declared, image_cmd=workspace.info.cmd)
            deployment = replace(facts.deployment, declared=declared, secrets=prepared.deployment.secrets)
            facts = replace(facts, deployment=deployment)
        try:
            return validate_on(_own_workspace(workspace, facts), facts, task.reader, self.reference)
        except UsageError as error:
            return _unserved(_with_error(facts, "server.finished", error))


def _on_image(
    runs: _Runs, tasks: Sequence[_Task], as_one: Callable[[], list[_Task]], progress: Progress
) -> list[Validation]:
    servable = [runs.facts_of(task) for task in tasks if task.can_serve]
    if not servable:
        return [_unserved(runs.facts_of(task)) for task in tasks]
    timeout = servable[0].options.timeout
    deadline = Deadline(timeout)
    with prepare_runtime(replace(servable[0], errors=()), deadline, progress) as (workspace, prepared):
        serve = partial(runs.serve, workspace, prepared)
        image = _quick_look(workspace, prepared) if workspace and len(tasks) > 1 else None
        if workspace is None or image is None:
            return list(map(serve, tasks))
        if image.command_line.text("model_config_file"):  # the image's own
            return list(map(serve, as_one()))
        deadline.extend(timeout * len(tasks))  # each run has a deadline of its own
        at_once = servers_at_once(workspace, image, servable)
        serve = partial(serve, side_by_side=at_once > 1)
        return _side_by_side(serve, tasks, at_once, deadline.cancelled)


def _on_running_server(task: _Task, progress: Progress) -> Validation:
    facts = task.facts
    if not facts.errors:
        from validator.pipeline.running import running_stages  # it loads both clients' libraries

        facts = gather(facts, running_stages(facts, task.reader, progress), "server.reachable")
    return Validation(facts, assemble(facts, judge(facts)))


def _quick_look(workspace: Workspace, facts: Facts) -> ImageFacts | None:
    with suppress(ValidatorError, OSError):  # each run will meet the error, and report it
        return inspect_image(workspace, facts.deployment, will_scan=not facts.options.fail_fast)
    return None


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


def _side_by_side(
    serve: Callable[[_Task], Validation], tasks: Sequence[_Task], at_once: int, cancelled: threading.Event
) -> list[Validation]:
    with ThreadPoolExecutor(at_once) as pool:
        try:
            return list(pool.map(serve, tasks))
        except BaseException:
            cancelled.set()  # on an error or a signal, the other runs clean up and end
            raise


def _unserved(facts: Facts) -> Validation:
    return Validation(facts, assemble(facts, judge(facts)))


def _with_error(facts: Facts, check: str, error: ValidatorError) -> Facts:
    return replace(facts, errors=(*facts.errors, StageError(check, error, Subject(DEFAULT_NAME))))


def _raise_common_misuse(runs: Sequence[Facts]) -> None:
    """Misuse that concerns only some of the models leaves those unverified, so that it hides no other."""
    misuse = [[each.error for each in facts.errors if isinstance(each.error, UsageError)] for facts in runs]
    if all(misuse):
        raise misuse[0][0]


def _labelled(progress: Progress, label: str | None, line: str) -> None:
    progress(f"{label}: {line}")
