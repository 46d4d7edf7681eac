"""The order of the stages that gather facts."""

import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

from validator.checks.judge import judge
from validator.core.deadline import Deadline
from validator.core.deployment import Deployment
from validator.core.errors import BrokenError, DeadlineError, UnavailableError, UsageError, ValidatorError
from validator.core.findings import Finding, Status
from validator.core.options import Options
from validator.core.progress import Progress
from validator.core.report import Source
from validator.diagnosis.match import diagnose
from validator.facts.facts import Facts, StageError
from validator.image.facts import ImageFacts
from validator.inputs.request import Request
from validator.launch.placement import Placement, find_misdirection
from validator.launch.plan import Survey, command_line, take_survey
from validator.launch.start import Launched, launch
from validator.pipeline import models as reading
from validator.pipeline import takeaways
from validator.pipeline.canaries import CENSUS, XLA, Canaries, ops_in_doubt
from validator.pipeline.probing import Probing
from validator.pipeline.second_opinion import SecondOpinion
from validator.pipeline.stage import Stage, open_stage
from validator.pipeline.target import choose_platform, placement_notes
from validator.runtimes.select import select_runtime
from validator.savedmodel.layout import find_layout
from validator.savedmodel.model import ModelError
from validator.serving import configs, flags, releases


class Gatherer:
    """Adds to `facts` stage by stage. One that cannot go on leaves an obstacle, and is the last."""

    def __init__(
        self,
        deployment: Deployment,
        options: Options,
        deadline: Deadline,
        progress: Progress,
        stack: ExitStack,
    ) -> None:
        self.facts = Facts(deployment, options)
        self.stage: Stage | None = None
        self.survey: Survey | None = None
        self._deadline, self._progress, self._stack = deadline, progress, stack
        self._shelf = reading.Shelf(progress)
        self._given: Mapping[str, Sequence[Request]] = {}

    def model_only(self) -> Facts:
        with self._guarded("model.format"):
            self._read_model()
        return self.facts

    def image_only(self) -> Facts:
        with self._guarded("image.available"):
            stage = self._open()
            self._look(stage)
            self._look_closer(stage)
            canaries = Canaries.write(stage, self.facts)
            self._progress("Running canaries")
            run = canaries.run_alone(self.facts)
            self._add(run=run, canary_run=run)
            self._control(canaries)
        return self.facts

    def everything(self) -> Facts:
        with self._guarded("image.available"):
            if self._read_model():
                self._serve(self._open(), thorough=True)
        return self.facts

    def again(self, deployment: Deployment) -> "Gatherer":
        """The model's own requests once more, on the same engine and image with other settings."""
        assert self.stage
        options = replace(self.facts.options, reference=False, write_warmup=None, max_latency_ms=None)
        other = Gatherer(deployment, options, self._deadline, self._progress, self._stack)
        other.stage, other._shelf = self.stage, self._shelf
        # A fix that we cannot try is no misuse by the user.
        with suppress(UsageError), other._guarded("image.available"):
            other._serve(self.stage, thorough=False)
        return other

    def _read_model(self) -> bool:
        """Read what `--model` holds before any engine is needed. False if it is no SavedModel."""
        deployment, options = self.facts.deployment, self.facts.options
        line = flags.parse([(word, Source.USER) for word in deployment.flags], releases.flags_of(None))
        if options.baseline:
            self._add(baseline=reading.read_baseline(options.baseline, line.tags))
        if deployment.model is None or line.text("model_config_file"):
            return True
        try:
            placement = Placement(
                configs.ModelEntry("model", ""), find_layout(deployment.model), supplied=True
            )
        except ModelError as error:
            self._add(obstacles=(StageError(error.check, error, "model"),))
            return False
        self._adopt_models([placement], line.tags, ())
        return all(
            obstacle.check == "model.tags" for obstacle in self.facts.obstacles
        )  # the image may set others

    def _open(self) -> Stage:
        deployment = self.facts.deployment
        runtime = select_runtime(deployment)
        self._add(runtime=runtime.name, on_host=runtime.shares_files)
        self.stage = open_stage(runtime, deployment, self._deadline, self._progress, self._stack)
        return self.stage

    def _look(self, stage: Stage) -> None:
        deployment = self.facts.deployment
        image = stage.look(deployment, closer_next=not self.facts.options.fail_fast)
        gpus = bool(deployment.resources.gpus or stage.info.resources.gpus)
        platform, reason = choose_platform(deployment.platform, gpus, image.cuda.runtime)
        self._add(
            runtime=stage.runtime.name,
            image_name=stage.runtime.image,
            on_host=stage.runtime.shares_files,
            gpus_requested=gpus,
        )
        self._add(image=image, command_line=command_line(image), platform=platform, platform_reason=reason)

    def _look_closer(self, stage: Stage) -> None:
        assert self.facts.image and self.facts.platform
        self._add(image=stage.look_closer(self.facts.image, self.facts.platform))

    def _serve(self, stage: Stage, *, thorough: bool) -> None:
        self._look(stage)
        assert self.facts.image
        survey = take_survey(stage, self.facts.image, self.facts.deployment)
        self._adopt(stage, self.facts.image, survey)
        if self.facts.obstacles or (self.facts.misdirection and not survey.placements):
            return
        # Only a CUDA target needs the slow look at the image before it can be judged.
        if self.facts.platform == "cpu" and self._is_convicted():
            return
        self._look_closer(stage)
        if self._is_convicted() or not self._may_run(stage):
            return
        canaries = Canaries.write(stage, self.facts)
        with SecondOpinion(self.facts.options, self._deadline) as opinion:
            # A model that is known to fail is unlikely to need it, and a latency gate needs the CPU.
            if self.facts.models and self.facts.options.max_latency_ms is None and not self._failures():
                opinion.warm_up(self.facts.models[0].model)
            self._progress("Waiting for the server to load the model")
            with launch(stage, self.facts.image, self.facts.deployment, survey) as launched:
                self._probe(stage, launched, survey)
                opinion.submit(self.facts.trials)
                if thorough and not self._should_stop():
                    self._canaries_beside(canaries, launched)
            if thorough and not self._should_stop():
                self._canaries_alone(canaries)
                self._control(canaries)
            self._progress("Comparing with TensorFlow in Python")
            opinion.collect(self.facts.trials)
        if thorough:
            self._leave_files(stage)

    def _adopt(self, stage: Stage, image: ImageFacts, survey: Survey) -> None:
        line, deployment, texts = survey.line, self.facts.deployment, survey.config_texts
        self.survey, misdirection = survey, None
        if not line.text("model_config_file"):
            layout = survey.placements[0].layout if deployment.model and survey.placements else None
            misdirection = find_misdirection(stage, survey.entries[0].base_path, deployment, layout)
        self._add(image=image, command_line=line, config_texts=texts, misdirection=misdirection)
        self._add(notes=tuple(placement_notes(stage, survey)))
        self._adopt_models(
            survey.placements, line.tags, () if misdirection and not survey.placements else survey.obstacles
        )

    def _adopt_models(
        self, placements: Sequence[Placement], tags: frozenset[str], obstacles: Sequence[StageError]
    ) -> None:
        in_container = self.stage is not None and not self.stage.runtime.shares_files
        models, unreadable = self._shelf.served(
            placements, tags, self.facts.deployment.mounts if in_container else None
        )
        line, texts = self.facts.command_line, self.facts.config_texts
        models = tuple(
            replace(served, batching=reading.batching_of(served.model, line, texts)) for served in models
        )
        self._add(models=models, obstacles=(*obstacles, *unreadable))
        reading.require_signatures(models, self.facts.options)
        self._given = reading.given_requests(models, self.facts.options)

    def _may_run(self, stage: Stage) -> bool:
        """A SavedModel is a program, and outside a container nothing confines it."""
        for served in (
            self.facts.models if stage.runtime.shares_files and not self.facts.options.trust_model else ()
        ):
            if op := reading.touches_other_files(served.model):
                message = (
                    f"The model was not run. {op} may touch this machine's files, "
                    "and this server runs outside any container."
                )
                error = UnavailableError(
                    message, "Validate it in a container with --image, or pass --trust-model."
                )
                self._add(obstacles=(StageError("model.files", error, served.subject),))
        return not self.facts.obstacles

    def _probe(self, stage: Stage, launched: Launched, planned: Survey) -> None:
        if launched.survey is not planned:
            self._adopt(stage, launched.image, launched.survey)
        self._add(image=launched.image, command_line=launched.plan.line)
        probing = Probing(launched)
        try:
            if launched.ready:
                probing.probe_all(self.facts, self._given, self._progress)
                probing.observe_flags()
        finally:
            self._add(run=probing.snapshot())

    def _canaries_beside(self, canaries: Canaries, launched: Launched) -> None:
        doubted = ops_in_doubt(self.facts)
        self._progress("Running canaries")
        if canaries.join(launched, [XLA, CENSUS] if doubted else [XLA]):
            if doubted:
                self._add(missing_ops=canaries.census(launched, CENSUS, doubted))
            self._add(canary_run=canaries.run(launched, XLA, self.facts))

    def _canaries_alone(self, canaries: Canaries) -> None:
        """A server that failed to load is reported at once, unless a canary can add to the cause."""
        facts = self.facts
        assert facts.run
        causes = {fault.diagnosis.check for fault in facts.faults}
        if (
            facts.missing_ops is None
            and (facts.run.ready or "image.ops" in causes)
            and (doubted := ops_in_doubt(facts))
        ):
            self._add(missing_ops=canaries.census_alone(facts, doubted))
        if facts.canary_run is None and facts.run.ready and "env.xla_flags" not in causes:
            self._add(canary_run=canaries.run_alone(facts))

    def _control(self, canaries: Canaries) -> None:
        facts = self.facts
        compiled = any(canary.reply.ok and canary.compiled for canary in facts.canaries)
        if (
            compiled
            and facts.command_line
            and facts.command_line.xla
            and facts.image
            and facts.image.command.forwards
        ):
            self._progress("Running canaries without the XLA flag")
            self._add(control_run=canaries.control(facts))

    def _leave_files(self, stage: Stage) -> None:
        takeaways.write_request_templates(self.facts)
        if (folder := self.facts.options.write_warmup) and self.survey and not self._should_stop():
            self._add(warmup=takeaways.write_warmup(stage, self.facts, self.survey, folder))

    def _failures(self) -> list[Finding]:
        counts = self.facts.options.counts
        return [
            finding for finding in judge(self.facts) if finding.status is Status.FAIL and counts(finding.id)
        ]

    def _should_stop(self) -> bool:
        return self.facts.options.fail_fast and bool(self._failures())

    def _is_convicted(self) -> bool:
        """Whether to stop before the launch. A guess at the server's command line convicts nobody."""
        assert self.facts.image
        sure = self.facts.on_host or self.facts.image.command.certain
        return self.facts.options.fail_fast and any(sure or f.family == "model" for f in self._failures())

    def _add(self, **found: Any) -> None:
        self.facts = replace(self.facts, **found)

    @contextmanager
    def _guarded(self, check: str) -> Iterator[None]:
        try:
            yield
        except UsageError:
            raise
        except Exception as error:
            self._add(obstacles=(*self.facts.obstacles, obstacle_from(error, check)))


def obstacle_from(error: Exception, check: str) -> StageError:
    """`check` is the one to blame if something that we need is not to be had."""
    if isinstance(error, BrokenError):
        known = diagnose(error.message)
        return StageError(
            known.check if known and known.check.startswith("image.") else "image.server", error
        )
    if isinstance(error, DeadlineError):
        return StageError("server.finished", error)
    if isinstance(error, ValidatorError):
        return StageError(check, error)
    if isinstance(error, OSError):
        return StageError(
            "server.finished",
            UnavailableError(f"This machine let the run down. {error}", "Check its disk and permissions."),
        )
    where = "".join(traceback.format_tb(error.__traceback__)[-1:]).strip().splitlines()[:1]
    message = "\n".join([f"validate-serving has a bug. {type(error).__name__}: {error}", *where])
    return StageError("server.finished", UnavailableError(message, "Please report it, with this output."))
