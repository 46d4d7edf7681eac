"""Launching a test model with the deployment's settings and without them, to see what they change."""

import itertools
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from validator.canaries.models import write_flags_canary
from validator.canaries.serving import start_alone
from validator.core.errors import BrokenError, UnavailableError
from validator.core.report import Source
from validator.features.facts import Facts
from validator.features.flags.circumstances import settings_of
from validator.features.flags.measuring import LONGEST_WAIT, Bench, Measured
from validator.features.flags.undoing import cores_of, default_of, without
from validator.features.step import Step, When
from validator.image.facts import ImageFacts
from validator.launch.record import LaunchRecord
from validator.launch.workspace import Workspace
from validator.serving.flag_table import Outcome, is_on, number
from validator.serving.settings import Setting

MOST_CALLS = 300  # at once
_CANARY = "validate-serving-flags"
_AGAINST_CONTROL = {"threads", "grpc_threads", "poll", "gpu_memory"}
_ONLY_WITH_SETTINGS = {"timeout", "method_name"}


@dataclass(frozen=True)
class Experiments:
    with_settings: Measured
    control: Measured  # it has the retry flags, whose defaults need no control
    # If some thread settings make up for others: with only those that add threads.
    with_more_threads: Measured | None = None


def is_default(setting: Setting, cores: int) -> bool:
    value, default = setting.value, default_of(setting.row, cores)
    if setting.row.pools and (number(value) or 0) <= 0:  # the server chooses
        return True
    return value == default or not (is_on(value) or is_on(default))


def added_threads(setting: Setting, cores: int) -> int:
    row = setting.row
    return len(row.pools) * (int(setting.value) - row.per_core * cores)


def retry_seconds(facts: Facts) -> float:
    """How long the deployment's retries take. If it does not give their number, we try one."""
    assert facts.image
    line = facts.image.command_line
    retries = line.number("max_num_load_retries") if line.last("max_num_load_retries") else 1
    return retries * line.number("load_retry_interval_micros") / 1e6


def why_too_slow(setting: Setting, facts: Facts) -> str | None:
    """For a setting whose experiment would take over a few seconds."""
    value = number(setting.value) or 0
    match setting.row.experiment:
        case "timeout" if not 0 < value <= LONGEST_WAIT * 1000:
            return f"it would take {value / 1000 if value > 0 else 30:g} s to see"
        case "retry_interval" if retry_seconds(facts) > LONGEST_WAIT:
            return f"it would take {retry_seconds(facts):g} s to see"
        case "grpc_threads" if min(value, int(default_of(setting.row, cores_of(facts)))) > MOST_CALLS:
            return f"it would take over {MOST_CALLS} calls at once to see"
    return None


def under_test(facts: Facts) -> list[Setting]:
    """The deployment's own settings that an experiment can show."""
    settings = settings_of(facts)
    return [
        setting
        for setting in settings
        if setting.row.experiment and setting.source is not Source.VALIDATOR
        if (rule := settings.rule_for(setting)) is None or rule.kind is Outcome.HARMS
        if not (is_default(setting, cores_of(facts)) or why_too_slow(setting, facts))
        if setting.row.experiment != "gpu_memory" or facts.gpu_evidence
        if setting.row.experiment != "threads" or setting.value.isdecimal()
    ]


@Step(When.AFTERWARDS, in_retry=False)
def run(facts: Facts, image: ImageFacts, launch: LaunchRecord, workspace: Workspace) -> Experiments | None:
    if not (launch.ready and image.command.takes_our_flags and under_test(facts)):
        return None
    workspace.progress("Running a test model with the flags and without them")
    return workspace.once("flag experiments", facts.deployment, lambda: _experiments(facts, workspace))


def _experiments(facts: Facts, workspace: Workspace) -> Experiments:
    tested, cores = under_test(facts), cores_of(facts)
    kinds = {setting.row.experiment or "" for setting in tested}
    # A setting that another one replaces would take its place.
    replaced = [each for each in settings_of(facts) if each.row.pools and each.row.per_core]
    undone = [each for each in tested if each.row.experiment in _AGAINST_CONTROL] + replaced
    control, retry_flags = kinds & _AGAINST_CONTROL, _retry_flags(facts)
    if kinds & {"retries", "retry_interval"}:
        control.add("retries")
        undone += [each for each in settings_of(facts) if each.row.experiment == "poll"]
    grpc = [each for each in tested if each.row.experiment == "grpc_threads"]
    calls = sum(min(int(each.value), each.row.per_core * cores) + 4 for each in grpc)
    may_overlap = not (workspace.runtime.shares_network or facts.gpu_evidence)
    with ThreadPoolExecutor(2 if may_overlap else 1) as pool:
        own = kinds & (_AGAINST_CONTROL | _ONLY_WITH_SETTINGS)
        first = pool.submit(_launch, facts, workspace, own, calls, ())
        second = pool.submit(_launch, facts, workspace, control, calls, undone, retry_flags)
        third = None
        if _make_up_for_each_other([added_threads(each, cores) for each in tested if each.row.pools]):
            fewer = [each for each in (*tested, *replaced) if each not in tested or _is_fewer(each, cores)]
            third = pool.submit(_launch, facts, workspace, {"threads"}, 0, fewer)
        return Experiments(first.result(), second.result(), third.result() if third else None)


def _is_fewer(setting: Setting, cores: int) -> bool:
    return bool(setting.row.pools) and added_threads(setting, cores) < 0


def _make_up_for_each_other(changes: Sequence[int]) -> bool:
    groups = (itertools.combinations(changes, size) for size in range(2, len(changes) + 1))
    return any(sum(group) == 0 for group in itertools.chain.from_iterable(groups))


def _retry_flags(facts: Facts) -> list[str]:
    """The other one of the two retry flags, where it is needed to see the deployment's."""
    assert facts.image
    flags = [] if facts.image.command_line.last("max_num_load_retries") else ["--max_num_load_retries=1"]
    return flags + (["--load_retry_interval_micros=0"] if retry_seconds(facts) > LONGEST_WAIT else [])


def _launch(
    facts: Facts,
    workspace: Workspace,
    experiments: Collection[str],
    calls: int,
    undone: Collection[Setting],
    flags: Sequence[str] = (),
) -> Measured:
    if not experiments:
        return Measured()
    image, deployment = without(facts, [setting.row for setting in undone])
    deployment = replace(deployment, env={**deployment.env, "TF_CPP_MIN_LOG_LEVEL": "0"})
    workspace = replace(workspace, scratch=workspace.new_folder())
    base = workspace.support / _CANARY
    write_flags_canary(base, image.command_line.tags)
    try:
        with start_alone(workspace, image, deployment, _CANARY, flags) as started:
            bench = Bench(started.server, started.first_model, base)
            return bench.measure(experiments, calls) if started.ready else Measured()
    except (BrokenError, UnavailableError):  # the settings stay accepted, and say why
        return Measured()
