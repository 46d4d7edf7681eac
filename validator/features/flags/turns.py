"""For --compare-flags: launching the deployment with each performance setting and without it, in turns."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from validator.calls.trial import Trial
from validator.core.compare import Tolerance, compare
from validator.core.findings import Subject
from validator.core.options import Load
from validator.features.comparing import uncomparable
from validator.features.facts import Facts
from validator.features.flags.circumstances import settings_of
from validator.features.flags.experiments import is_default
from validator.features.flags.undoing import cores_of, without
from validator.features.step import Step, When
from validator.image.facts import ImageFacts
from validator.inputs.request import Request
from validator.launch.config import read_config
from validator.launch.start import Started, start_server
from validator.launch.workspace import Workspace
from validator.serving.flag_table import Outcome, Row, is_on, rows
from validator.traffic.answers import Case
from validator.traffic.cases import NoCasesError, cases_for
from validator.traffic.driver import Traffic
from validator.traffic.route import Route, route_to

TURNS = 4
AS_DEPLOYED = ""
_CLIENTS = 4  # if no load is stated
_CASES = 16
_SETTLING = 0.3  # seconds of load that are not measured, in which the server meets new batch sizes


@dataclass(frozen=True)
class Turn:
    """One signature, in one launch."""

    requests_per_second: float
    refused: float  # the share of requests
    p95_seconds: float | None
    first_seconds: float
    memory: int | None
    changed: str | None  # how an answer differs from the deployment's, to the same request alone


@dataclass(frozen=True)
class Turns:
    load: Load
    settings: tuple[str, ...]
    by_launch: Mapping[tuple[str, Subject], Sequence[Turn]]  # by the setting that was left out


def performance_settings(facts: Facts) -> dict[str, list[Row]]:
    """Those that are at work, with the rows that undo each."""
    settings, found = settings_of(facts), defaultdict(list)
    at_default = {
        each.row.name for each in settings if each.row.per_core and is_default(each, cores_of(facts))
    }
    active = set()
    for row in (row for row in rows().values() if row.compare):
        value = settings.value(row.name) or ""
        rule = row.rule_for(value, settings.value)
        is_set = facts.clustering.acts_on(facts.platform) if row.name == "TF_XLA_FLAGS" else is_on(value)
        if is_set and (rule is None or rule.kind is Outcome.HARMS) and row.name not in at_default:
            active.add(row.compare)
        if is_set or value:
            found[row.compare or ""].append(row)
    return {name: group for name, group in found.items() if name in active}


@Step(When.AFTERWARDS, in_retry=False, check="flags.compare")
def run(facts: Facts, image: ImageFacts, workspace: Workspace) -> Turns | None:
    trials = [trial for trial in facts.trials if trial.chosen]
    if not (facts.options.compare_flags and trials and image.command.takes_our_flags):
        return None
    stated, groups = facts.options.load, performance_settings(facts)
    load = stated if stated.is_stated else replace(stated, concurrency=_CLIENTS)
    measurer = _Measurer(facts, load, {})
    found = defaultdict(list)
    for turn in range(TURNS if groups else 0):
        # Every other turn is in reverse, so that a machine that grows slower favours neither side.
        for name in [AS_DEPLOYED, *groups][:: -1 if turn % 2 else 1]:
            workspace.progress(
                f"Comparing flags, turn {turn + 1} of {TURNS}: "
                + (f"without {name}" if name else "as deployed")
            )
            changed_image, deployment = without(facts, groups.get(name, ()))
            config = read_config(workspace, changed_image, deployment.model)
            with start_server(workspace, changed_image, deployment, config) as started:
                for subject, measured in measurer.measure(started, trials):
                    found[name, subject].append(measured)
    return Turns(load, tuple(groups), dict(found))


@dataclass(frozen=True)
class _Measurer:
    facts: Facts
    load: Load
    cases: dict[Subject, list[Case]]  # with the answers of the first launch, which is as deployed

    def measure(self, started: Started, trials: Sequence[Trial]) -> Iterator[tuple[Subject, Turn]]:
        """Nothing for a signature that the server does not answer, or does not survive."""
        for trial in trials if started.ready else ():
            try:
                if (turn := self._turn(started, trial)) and not started.server.exit():
                    yield trial.subject, turn
            except NoCasesError:
                continue

    def _turn(self, started: Started, trial: Trial) -> Turn | None:
        assert trial.chosen
        server, options = started.server, self.facts.options
        route = route_to(server, trial.address, trial.signature, self.load.protocol)
        if route is None or (first_seconds := _seconds_for(route, trial.chosen.request)) is None:
            return None
        if trial.subject not in self.cases:
            self.cases[trial.subject] = cases_for(route, trial, _CASES, seconds=1)
        cases, skip = self.cases[trial.subject], uncomparable(self.facts, trial)
        # Not the run's own tolerance, which mixed precision widens.
        tolerance = Tolerance(options.rtol, options.atol, precisions=trial.precisions)
        replies = ((route.alone(case.request), case.answers[0]) for case in cases[:_CASES])
        changes = (
            each.text
            for got, right in replies
            if got.ok
            for each in compare(got.outputs, right, tolerance, skip)
        )
        changed = next(changes, None)
        for seconds in (_SETTLING, self.load.seconds / TURNS):
            with Traffic(route, cases, self.load, lambda *_: []) as traffic:
                traffic.flow(seconds)
                outcome = traffic.finish()
        return Turn(
            outcome.requests_per_second,
            outcome.refused / max(outcome.sent, 1),
            outcome.latency.estimate(95),
            first_seconds,
            server.memory().peak,
            changed,
        )


def _seconds_for(route: Route, request: Request) -> float | None:
    """Without the time to connect. None if it is not answered."""
    with closing(route.connect()) as sender:
        start = time.perf_counter()
        return time.perf_counter() - start if route.ask(sender, request).ok else None
