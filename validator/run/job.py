"""A job: one validation for each model on each image.

Each model gets a server of its own, so that no model can change another's verdict. The validations on one
image share what is known of it and its canaries, and all share one reference process.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from validator.calls.served import ServedModel
from validator.core.deadline import Deadline
from validator.core.deployment import Deployment
from validator.core.errors import ValidatorError
from validator.core.options import Options
from validator.core.progress import Progress
from validator.core.report import Report
from validator.features.facts import Facts, JobFacts
from validator.features.gpu.target import choose_platform
from validator.features.image.steps import inspect_image
from validator.features.model.reader import ModelReader
from validator.features.reference.steps import SharedReference
from validator.features.side_by_side import servers_at_once
from validator.features.update.answers import FirstImage
from validator.image.facts import ImageFacts
from validator.launch.workspace import Workspace
from validator.run.assemble import assemble
from validator.run.engine import Engine, open_engine
from validator.run.judge import Validation, judge
from validator.run.loop import ON_FILES, ON_SERVER, run_steps
from validator.run.per_model import options_by_model
from validator.run.validation import validate
from validator.storage.store import GivenModel, GivenModels


@dataclass(frozen=True)
class _Model:
    """A model whose files have been read."""

    facts: Facts
    reader: ModelReader

    @property
    def can_be_served(self) -> bool:
        """An error about tags does not count: the image may ask for other tags than the user's flags."""
        return all(error.check == "model.tags" for error in self.facts.errors)


def run_job(
    deployment: Deployment,
    options: Options,
    given: GivenModels,
    images: Sequence[str | None],
    progress: Progress,
) -> list[Report]:
    """A report for each model on each image. The images take turns, so that their timings can be compared."""
    job, reader = JobFacts(several_images=len(images) > 1), ModelReader(options, progress)
    facts = Facts(deployment, options, job)
    read = partial(_read_models, facts, reader, given.baselines)
    as_one = cache(lambda: read([given.together]))
    share_a_server = lists_models(deployment) and len(given.separate) > 1
    on_first_image: dict[Path | None, FirstImage] = {}
    reports: list[Report] = []
    with closing(SharedReference()) as reference:
        if len(given.separate) > 1 and not share_a_server and options.reference and not facts.is_timed:
            with suppress(ValidatorError, OSError):  # each validation will meet the error, and report it
                reference.start()  # it imports TensorFlow while the models are read and their servers start
        models = as_one() if share_a_server else read(given.separate or [None])
        if deployment.url:
            return _reports([_on_running_server(model, progress) for model in models])
        shared = reference if len(models) > 1 or job.several_images else None
        for image in images:
            labelled = partial(_labelled, progress, image) if job.several_images else progress
            validations = _OnImage(image, on_first_image, shared).validate(models, as_one, labelled)
            reports += _reports(validations)
            on_first_image = on_first_image or {
                each.facts.deployment.model: FirstImage(each.facts) for each in validations
            }
    return reports


def lists_models(deployment: Deployment) -> bool:
    """Whether the user's flags name a config file. Its models share one server."""
    return any(flag.startswith("--model_config_file=") and flag[-1] != "=" for flag in deployment.flags)


def _read_models(
    facts: Facts, reader: ModelReader, baselines: Sequence[GivenModel], given: Sequence[GivenModel | None]
) -> list[_Model]:
    def read(model: GivenModel | None, options: Options) -> _Model:
        deployment = replace(facts.deployment, model=model.path if model else None)
        job = replace(facts.job, model=model, several_models=len(given) > 1)
        own_reader = reader.with_options(options)
        return _Model(run_steps(ON_FILES, Facts(deployment, options, job), [own_reader]), own_reader)

    def versions(model: GivenModel | None, options: Options) -> Sequence[ServedModel]:
        found = read(model, options).facts
        raise_common_misuse([found])
        return found.models

    options = options_by_model(facts.options, given, baselines, versions)
    models = [read(model, options[model]) for model in given]
    raise_common_misuse([model.facts for model in models])
    return models


def _on_running_server(model: _Model, progress: Progress) -> Validation:
    facts = model.facts
    if not facts.errors:
        facts = run_steps(ON_SERVER, facts, [model.reader, Deadline(facts.options.timeout), progress])
    return Validation(facts, judge(facts))


@dataclass(frozen=True)
class _OnImage:
    """What the validations on one image have in common."""

    image: str | None
    on_first_image: Mapping[Path | None, FirstImage]  # by model
    reference: SharedReference | None

    def validate(
        self, models: Sequence[_Model], as_one: Callable[[], list[_Model]], progress: Progress
    ) -> list[Validation]:
        servable = [self._facts_of(model) for model in models if model.can_be_served]
        if not servable:
            return [Validation(facts, judge(facts)) for facts in map(self._facts_of, models)]
        deployment, options = servable[0].deployment, servable[0].options
        deadline = Deadline(options.timeout)
        with open_engine(deployment, deadline, progress) as engine:
            workspace, serve = engine.workspace, partial(self._serve, engine)
            image = _quick_look(workspace, servable[0]) if workspace and len(models) > 1 else None
            if workspace is None or image is None:
                return list(map(serve, models))
            if image.command_line.text("model_config_file"):  # the image's own, whose models share a server
                return list(map(serve, as_one()))
            deadline.extend(options.timeout * len(models))  # each validation has a deadline of its own
            target = choose_platform(deployment, image)
            at_once = servers_at_once(workspace, [facts.including(image, target) for facts in servable])
            return _side_by_side(
                partial(serve, side_by_side=at_once > 1), models, at_once, deadline.cancelled
            )

    def _facts_of(self, model: _Model) -> Facts:
        deployment = replace(model.facts.deployment, image=self.image)
        return model.facts.including(deployment, self.on_first_image.get(deployment.model))

    def _serve(self, engine: Engine, model: _Model, side_by_side: bool = False) -> Validation:
        facts = self._facts_of(model)
        if model.can_be_served:
            job = replace(facts.job, side_by_side=side_by_side)
            facts = facts.including(engine.runtime, job, errors=engine.errors)
        if engine.workspace is None or not model.can_be_served:
            return Validation(facts, judge(facts))
        workspace = _own_workspace(engine.workspace, facts)
        return validate(workspace, facts, model.reader, self.reference)


def _quick_look(workspace: Workspace, facts: Facts) -> ImageFacts | None:
    with suppress(ValidatorError, OSError):  # each validation will meet the error, and report it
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
    serve: Callable[[_Model], Validation], models: Sequence[_Model], at_once: int, cancelled: threading.Event
) -> list[Validation]:
    with ThreadPoolExecutor(at_once) as pool:
        try:
            return list(pool.map(serve, models))
        except BaseException:
            cancelled.set()  # on an error or a signal, the other validations clean up and end
            raise


def _reports(validations: Sequence[Validation]) -> list[Report]:
    raise_common_misuse([each.facts for each in validations])
    return [assemble(each.facts, each.findings) for each in validations]


def raise_common_misuse(models: Sequence[Facts]) -> None:
    """Raise a UsageError only if every model has one. Otherwise the models that have one are unverified."""
    misuse = [facts.misuse for facts in models if facts.misuse]
    if len(misuse) == len(models):
        raise misuse[0]


def _labelled(progress: Progress, label: str | None, line: str) -> None:
    progress(f"{label}: {line}")
