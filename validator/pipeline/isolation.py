"""A config file's models share one server. If some stop it, the others are then served without those."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from validator.core.findings import SERVER, Finding, Status, Subject
from validator.facts.errors import StageError
from validator.facts.facts import Facts
from validator.facts.models import ServedModel
from validator.launch.file_access import FileAccess
from validator.launch.placement import Placement
from validator.pipeline.models import ModelReader
from validator.serving.flags import CommandLine


class RemainingModels(ModelReader):
    """The models as they were first read: the user's requests for one that is left out go to no other."""

    def __init__(self, models: Sequence[ServedModel]) -> None:
        self._remaining = tuple(models)

    def read(
        self, placements: Sequence[Placement], line: CommandLine, texts: Mapping[str, str], files: FileAccess
    ) -> tuple[tuple[ServedModel, ...], tuple[StageError, ...]]:
        return self._remaining, ()


def models_in_the_way(facts: Facts) -> frozenset[str]:
    """Those that kept the server from being started, from loading, or from staying up."""
    if "model_config_file" not in facts.config.texts or facts.options.fail_fast:
        return frozenset()
    subjects = [error.subject for error in facts.errors]
    subjects += (fault.subject for fault in facts.faults if fault.at_start)
    if facts.run and facts.run.fatal_call:
        subjects.append(facts.run.fatal_call.subject)
    return frozenset(subject.model for subject in subjects if subject.model is not None)


def merged(whole: Sequence[Finding], left_out: frozenset[str], rest: Sequence[Finding]) -> list[Finding]:
    """The findings of the launch without the models `left_out`, and what the launch with them showed."""
    known = {(finding.id, finding.subject) for finding in rest if finding.status is Status.FAIL}
    kept = [finding for finding in whole if finding.scope.model in left_out]
    for finding in whole:
        if finding.scope != SERVER or (finding.id, finding.subject) in known:
            continue
        if finding.status is Status.FAIL:  # it went away with those models
            kept.append(replace(finding, scope=Subject(min(left_out))))
        elif finding.id == "server.ready" and finding.status is Status.SKIP:
            kept.append(finding)
    # That the server starts and stays up without them must not read as if the deployment's does.
    disproved = {each.id for each in kept if each.family == "server" and each.status is not Status.PASS}
    taken = {(finding.id, finding.subject) for finding in kept}
    return kept + [
        finding
        for finding in rest
        if (finding.id, finding.subject) not in taken
        and not (finding.id in disproved and finding.scope == SERVER and finding.status is Status.PASS)
    ]


def merged_facts(whole: Facts, left_out: frozenset[str], rest: Facts) -> Facts:
    """For the report: the timings of the launch that answered, and the log of the one that did not."""
    run = replace(rest.run, log=whole.run.log, tail=whole.run.tail) if rest.run and whole.run else rest.run
    return replace(
        rest,
        options=whole.options,
        config=whole.config,
        models=whole.models,
        run=run or whole.run,
        errors=(*whole.errors, *rest.errors),
        left_out=rest.left_out | left_out,
    )
