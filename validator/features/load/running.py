"""Putting one signature under a load."""

import itertools
import time
from contextlib import closing
from dataclasses import replace

from validator.calls.caller import EXIT_GRACE
from validator.calls.trial import Trial
from validator.core.compare import Differ
from validator.core.options import Load
from validator.core.progress import Progress
from validator.features.comparing import steady_differences
from validator.features.facts import Facts
from validator.features.load.facts import LoadRun
from validator.features.load.growth import MOST_GROWTH
from validator.runtimes.interface import Meter
from validator.serving.reply import NO_CONNECTION
from validator.traffic.answers import Case
from validator.traffic.cases import cases_for, different_cases
from validator.traffic.driver import Traffic
from validator.traffic.route import Route

_INVENTED = 64  # requests, of which so many are made as take this share of the load's time
_INVENTING_SHARE = 0.25
_QUICK = 0.05  # seconds for a request
_BURST_SECONDS = 0.02  # for all signatures together
_RACE_SECONDS = 0.3  # for a signature whose answer comes from state that requests change
_RACE_ROUNDS = 10  # for that, and for a batching queue
_SHORT_QUEUE_FACTOR = 4
_MEMORY_ROUNDS = 4
_RECHECK_SECONDS = 2
_PROGRESS_SECONDS = 0.5


def run_burst(facts: Facts, route: Route, trial: Trial, clients: int) -> LoadRun:
    """Long enough to fill the memory, and longer only where the graph shows that requests could mix."""
    is_quick, may_mix = trial.seconds_alone < _QUICK, bool(trial.signature.needs.stateful_outputs)
    may_invent = may_mix or (is_quick and not trial.signature.needs.has_loop)  # a loop may never end
    cases = different_cases(route, trial, clients, seconds=10 if may_invent else 0)
    batching = facts.served_model_of(trial).batching
    if may_mix or batching:
        seconds, rounds = _RACE_SECONDS * may_mix, _RACE_ROUNDS if is_quick else 3
    else:
        seconds, rounds = _BURST_SECONDS / len(facts.trials), 1
    if batching and batching.max_enqueued_batches < clients:  # so short a queue overflows only now and then
        rounds *= _SHORT_QUEUE_FACTOR
    if facts.limits.memory:  # whether the requests' peaks coincide is partly chance
        rounds = max(rounds, _MEMORY_ROUNDS)
    load, differ = Load(concurrency=clients), steady_differences(facts, trial)
    with Traffic(route, cases, load, differ, at_least=rounds) as traffic:
        traffic.flow(seconds)
        run = LoadRun(trial, load, True, len(cases), traffic.finish())
    return _with_aftermath(run, route, cases, differ)


def run_load(
    facts: Facts, route: Route, trial: Trial, load: Load, meter: Meter | None, progress: Progress
) -> LoadRun:
    progress(f"Preparing requests for {trial.subject}")
    cases = cases_for(route, trial, _INVENTED, seconds=max(1, load.seconds * _INVENTING_SHARE))
    differ = steady_differences(facts, trial)
    may_fill_the_machine = bool(trial.signature.needs.writes) and facts.limits.memory is None
    with Traffic(route, cases, load, differ, meter) as traffic:
        while (left := load.seconds - traffic.seconds) > 0 and traffic.flow(min(left, _PROGRESS_SECONDS)):
            refused = sum(refusal.count for refusal in list(traffic.refusals.values()))
            progress(
                f"Load on {trial.subject}: {traffic.seconds:.0f} of {load.seconds:g} s, "
                f"{traffic.answered:,} answered, {refused:,} refused"
            )
            if may_fill_the_machine and traffic.timeline.memory_gained > MOST_GROWTH:
                break
        run = LoadRun(trial, load, False, len(cases), traffic.finish())
    return _with_aftermath(run, route, cases, differ)


def _with_aftermath(run: LoadRun, route: Route, cases: list[Case], differ: Differ) -> LoadRun:
    """Whether the server has died, and which answers only seemed wrong."""
    if exited := route.server.wait_for_exit(EXIT_GRACE if NO_CONNECTION in run.outcome.refusals else 0):
        return replace(run, exit=exited)
    return replace(run, changed_alone=_changing(run, route, cases, differ)) if run.outcome.wrong else run


def _changing(run: LoadRun, route: Route, cases: list[Case], differ: Differ) -> frozenset[str]:
    """The outputs that differ without any load too, as a count does, or a rare random choice."""
    needs, wrong = run.trial.signature.needs, run.outcome.wrong
    changing = needs.random_outputs.keys() - needs.stateful_outputs.keys()
    suspects = {each.request for each in wrong.values()}
    in_turn = itertools.cycle(sorted(cases, key=lambda case: case.request not in suspects))
    end = time.monotonic() + _RECHECK_SECONDS
    with closing(route.connect()) as sender:
        for sent, case in enumerate(itertools.islice(in_turn, 2 * run.outcome.sent)):
            if changing >= wrong.keys() or (sent > len(suspects) and time.monotonic() > end):
                break
            if (reply := route.ask(sender, case.request)).ok:
                changing.update(mismatch.output for mismatch in differ(reply.outputs, case.answers[0]))
    return frozenset(changing & wrong.keys())
