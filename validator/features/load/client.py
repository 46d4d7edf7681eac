"""Whether a load's figures say more about this machine and our client than about the server."""

import math

from validator.features.facts import Facts
from validator.features.load.facts import LoadRun
from validator.features.load.settings import CORES
from validator.serving.reply import NOT_SENT
from validator.traffic.driver import MOST_IN_FLIGHT

_ONE_CORE = 0.8  # Python's threads cannot use much more
_LATE = 0.05  # seconds
_NO_IDLE_CORES = 0.3
_ENOUGH_SHARE = 0.85


def own_limit(run: LoadRun) -> str | None:
    """Why our client could not send the load."""
    outcome, rate = run.outcome, run.load.rate
    if refusal := outcome.refusals.get(NOT_SENT):
        return f"validate-serving could not open enough connections: {refusal.first.error}."
    if outcome.client_cores > _ONE_CORE:
        return "validate-serving's own client was the limit: it used all of the one core that it can."
    # If replies are far later still, the server could not take even what was sent.
    if (late := outcome.lateness.estimate(95) or 0) > max(_LATE, outcome.last_wait / 3):
        return f"validate-serving's own client fell behind: it sent requests up to {late:.2g} s late."
    if rate and not run.load.concurrency and rate * run.trial.seconds_alone > MOST_IN_FLIGHT:
        return f"validate-serving keeps at most {MOST_IN_FLIGHT} requests in flight, without --concurrency."
    return None


def lack_of_cores(facts: Facts, run: LoadRun, shortfall: float = 1) -> str | None:
    """If the cores that went to others could explain a result that is `shortfall` times too slow."""
    outcome = run.outcome
    if outcome.idle_cores is None or outcome.idle_cores > _NO_IDLE_CORES:
        return None
    used = outcome.server_cores
    if used is None:
        used = CORES - outcome.idle_cores - outcome.client_cores
    share = (used + outcome.idle_cores) / min(facts.limits.cpus or CORES, CORES)
    if share > _ENOUGH_SHARE or share * shortfall > 1:
        return None
    return (
        f"The server shared this machine's {CORES} cores with validate-serving's client and other programs, "
        f"and got {used:.1f}."
    )


def doubt_about_rate(facts: Facts, run: LoadRun) -> str | None:
    """For a rate that was not reached."""
    reached = run.outcome.requests_per_second
    shortfall = (run.load.rate or 0) / reached if reached else math.inf
    return own_limit(run) or lack_of_cores(facts, run, shortfall)
