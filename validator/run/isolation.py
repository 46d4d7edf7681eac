"""A config file's models share one server. If some stop it, the others are then served without those."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from validator.calls.served import ServedModel
from validator.core.findings import SERVER, Finding, Status, Subject
from validator.core.step_errors import StepError
from validator.features.facts import Facts, Models
from validator.features.model.reader import ModelReader
from validator.launch.file_access import FileAccess
from validator.launch.placement import Placement
from validator.run.judge import Validation, in_order
from validator.serving.flags import CommandLine


@dataclass(frozen=True)
class LeftOut:
    """The models of a config file without which the others were served."""

    models: frozenset[str] = frozenset()


class RemainingModels(ModelReader):
    """Gives the models as they were first read, so that none gets the requests for one that is left out."""

    def __init__(self, models: Sequence[ServedModel]) -> None:
        self._remaining = tuple(models)

    def read(
        self, placements: Sequence[Placement], line: CommandLine, texts: Mapping[str, str], files: FileAccess
    ) -> tuple[tuple[ServedModel, ...], tuple[StepError, ...]]:
        return self._remaining, ()


def models_in_the_way(facts: Facts) -> frozenset[str]:
    """The models that kept the server from being started, from loading, or from staying up."""
    if "model_config_file" not in facts.config.texts or facts.options.fail_fast or facts.misuse:
        return frozenset()
    subjects = [error.subject for error in facts.errors]
    subjects += (fault.subject for fault in facts.faults if fault.at_start)
    subjects += [facts.launch.fatal_subject] if facts.launch else []
    return frozenset(subject.model for subject in subjects if subject.model is not None)


def merged(stopped: Sequence[Validation], last: Validation) -> Validation:
    """The last launch's facts and findings, with those of the launches that were stopped before it."""
    for earlier in reversed(stopped):
        if last.facts.trials or models_in_the_way(last.facts) or last.facts.get(LeftOut) is not None:
            left_out = models_in_the_way(earlier.facts)
            findings = in_order(_merged_findings(earlier.findings, left_out, last.findings))
            last = Validation(_merged_facts(earlier.facts, left_out, last.facts), findings)
        else:  # the later launch called no model, so keep the earlier one's findings
            last = earlier
    return last


def _merged_findings(
    whole: Sequence[Finding], left_out: frozenset[str], rest: Sequence[Finding]
) -> list[Finding]:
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
    # Drop the later launch's passes for the server: with all its models, it does not start or stay up.
    disproved = {each.id for each in kept if each.family == "server" and each.status is not Status.PASS}
    taken = {(finding.id, finding.subject) for finding in kept}
    return kept + [
        finding
        for finding in rest
        if (finding.id, finding.subject) not in taken
        and not (finding.id in disproved and finding.scope == SERVER and finding.status is Status.PASS)
    ]


def _merged_facts(whole: Facts, left_out: frozenset[str], rest: Facts) -> Facts:
    """For the report: the timings of the launch that answered, and the log of the one that did not."""
    launch = rest.launch or whole.launch
    if launch and whole.launch:
        launch = replace(launch, log=whole.launch.log, tail=whole.launch.tail)
    later = rest.get(LeftOut) or LeftOut()
    errors = (*whole.errors, *(rest.get(Models) or Models()).errors)
    models = replace(whole.get(Models) or Models(), errors=errors)
    return rest.including(whole.options, whole.config, models, launch, LeftOut(later.models | left_out))
