"""Whether the server keeps up with the load, within `--max-latency`."""

from collections import Counter
from collections.abc import Iterator

from validator.core.findings import Finding, Status
from validator.core.report import LoadRow
from validator.features.check import Check, Remedy, Uses, passed, problem
from validator.features.facts import Facts
from validator.features.load.causes import for_slowness, kind_of, unfilled_batch
from validator.features.load.checks import ELSEWHERE
from validator.features.load.client import doubt_about_rate, lack_of_cores, own_limit
from validator.features.load.facts import LoadRun, LoadRuns

_BACKLOG = 0.05  # of the load, that may still wait at its end
_MOST_POINTS = 100
_QUEUED = 10  # requests that may wait by chance


@Check("load.rate", "The server keeps up with --rate, and no setting holds it back.", uses=Uses.REQUESTS)
def rate(facts: Facts, loads: LoadRuns) -> Iterator[Finding]:
    for run in (run for run in loads.asked if not (run.exit or run.outcome.refused)):
        reached, asked = run.outcome.requests_per_second, run.load.rate
        summary = f"Answered {reached:,.{0 if reached >= 100 else 1}f} requests a second"
        summary += f", and --rate is {asked:g}" if asked else f" {run.conditions}"
        if asked and _fell_behind(run):
            doubt = doubt_about_rate(facts, run)
            yield _too_slow(run, summary, doubt, _too_few_in_flight(run) or for_slowness(facts, run))
        elif (remedy := unfilled_batch(facts, run)) and not _is_over_the_limit(facts, run):
            yield _finding(Status.WARN, run, f"Batches never fill {run.conditions}", remedy)
        else:
            yield passed(run.subject, summary)


def _fell_behind(run: LoadRun) -> bool:
    outcome = run.outcome
    may_wait = _BACKLOG * outcome.seconds + _QUEUED * max(run.trial.seconds_alone, 0.02)
    return outcome.unsent > _BACKLOG * outcome.sent + _QUEUED or outcome.last_wait > may_wait


def _too_few_in_flight(run: LoadRun) -> Remedy | None:
    most, seconds = run.load.concurrency, run.trial.seconds_alone
    if not most or (run.load.rate or 0) * seconds < most:
        return None
    return Remedy(
        f"A request takes {seconds * 1000:.3g} ms even alone, and only {most} may be in flight.",
        "Raise --concurrency, or make the model faster.",
    )


@Check(
    "load.latency",
    "Under load, the 95th percentile of latency is within --max-latency.",
    ("load.memory", "load.alive", "load.refusals", "load.rate"),
    uses=Uses.REQUESTS,
)
def latency(facts: Facts, loads: LoadRuns) -> Iterator[Finding]:
    if (limit := facts.options.max_latency_ms) is None:
        return
    for run in loads.asked:
        times, stated = run.outcome.latency, f"{run.conditions}, and --max-latency is {limit:g} ms"
        p95, slowest = times.percentile(95), run.outcome.slowest * 1000
        if p95 is None:
            measured = f"The slowest of {run.outcome.answered} answers took {slowest:.1f} ms {stated}"
        else:
            measured = f"p95 latency is {p95 * 1000:.1f} ms {stated}"
        if _is_over_the_limit(facts, run):
            yield _too_slow(run, measured, _doubt_about_latency(facts, run, limit), for_slowness(facts, run))
        elif p95 is not None or (run.outcome.answered and slowest <= limit):
            yield passed(run.subject, measured)
        else:
            remedy = Remedy("A 95th percentile needs 100 answers.", "Raise --duration.")
            yield _finding(Status.UNVERIFIED, run, measured, remedy)


def _is_over_the_limit(facts: Facts, run: LoadRun) -> bool:
    """With too few answers for a 95th percentile, only if a quarter of them are."""
    times, limit = run.outcome.latency, facts.options.max_latency_ms
    return limit is not None and (times.percentile(95) or times.estimate(75) or 0) * 1000 > limit


def _doubt_about_latency(facts: Facts, run: LoadRun, limit_ms: float) -> str | None:
    limit, p95 = limit_ms / 1000, run.outcome.latency.estimate(95) or 0
    if (run.outcome.latency.estimate(1) or 0) > limit and run.trial.seconds_alone > limit:
        return None  # it is never fast enough
    if p95 - (run.outcome.lateness.estimate(95) or 0) <= limit:
        return "validate-serving's own client sent requests late, by more than the excess."
    return own_limit(run) or lack_of_cores(facts, run, p95 / limit)


def _too_slow(run: LoadRun, summary: str, doubt: str | None, remedy: Remedy) -> Finding:
    if doubt:
        return _finding(Status.UNVERIFIED, run, summary, Remedy(doubt, ELSEWHERE))
    return _finding(Status.FAIL, run, summary, remedy)


def _finding(status: Status, run: LoadRun, summary: str, remedy: Remedy) -> Finding:
    return problem(status, run.subject, summary, cause=remedy.cause, fix=remedy.fix, change=remedy.change)


def row_of(facts: Facts, run: LoadRun) -> LoadRow:
    outcome = run.outcome
    growth = run.growth.samples if run.growth else ()
    refused: Counter[str] = Counter()
    for refusal in outcome.refusals.values():
        refused[kind_of(refusal.first).value] += refusal.count
    kept_up = run.load.rate and not (_fell_behind(run) or refused or _is_over_the_limit(facts, run))
    p50, p95, p99 = (time and time * 1000 for time in map(outcome.latency.percentile, (50, 95, 99)))
    return LoadRow(
        subject=str(run.subject),
        protocol=outcome.protocol,
        concurrency=run.load.concurrency,
        rate=run.load.rate,
        seconds=outcome.seconds,
        requests=outcome.sent,
        requests_per_second=outcome.requests_per_second,
        p50_ms=p50,
        p95_ms=p95,
        p99_ms=p99,
        refused=dict(refused),
        wrong=run.wrong_answers,
        server_cores=outcome.server_cores,
        client_cores=outcome.client_cores,
        throttled_seconds=outcome.throttled_seconds,
        peak_memory_bytes=outcome.peak_memory,
        timeline=outcome.timeline,
        memory_by_new_requests=growth[::-1][:: len(growth) // _MOST_POINTS + 1][::-1],
        caveat=None if kept_up else own_limit(run) or lack_of_cores(facts, run),
    )


def load_rows(facts: Facts) -> tuple[LoadRow, ...]:
    loads = facts.get(LoadRuns)
    return tuple(row_of(facts, run) for run in loads.asked) if loads else ()
