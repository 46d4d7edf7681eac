"""Whether the running server takes a new version."""

from collections.abc import Iterator
from functools import partial

from validator.core.findings import SERVER, Basis, Finding, Status
from validator.core.text import size
from validator.diagnosis.match import diagnose_failed_load
from validator.features.check import Check, failure, passed, problem, skipped, unverified, warning
from validator.features.facts import Facts
from validator.features.update.arrival import Arrival, need_of_two, with_second_version
from validator.features.update.baseline import Baseline, successor
from validator.features.update.publishing import Update
from validator.features.update.rehearsal import Rehearsal, wants_update
from validator.launch.memory import Memory
from validator.launch.record import LaunchRecord
from validator.savedmodel.layout import version_number

_BOTH_IN_MEMORY = "The server loads a new version before it unloads the old one, so both are in memory"
_UNDER_LOAD = ("load.memory", "load.alive", "load.answers", "load.refusals")
_COLD = 3  # times the median latency
_COLD_SECONDS = 0.05
_NOTICED_AFTER = 0.5  # seconds by which we may see late that a version has loaded


def memory_for_updates(facts: Facts, launch: LaunchRecord) -> Memory:
    update = _update_in(facts.get(Rehearsal))
    return with_second_version(launch, facts.get(Arrival), update.launch.memory if update else None)


@Check("update.version", "The version's number is not below that of --baseline.")
def version(facts: Facts, baseline: Baseline, arrival: Arrival | None) -> Iterator[Finding]:
    served = successor(facts.options.baseline_name, facts.models)
    if served is None or (arrival and not arrival.is_open_to(served)):
        return
    old, new = baseline.version, version_number(served.model.path.name)
    if old is not None and new is not None and new < old:
        yield warning(
            served.subject,
            f"Version {new} is below the baseline's, {old}",
            Basis.MODEL,
            cause="The server serves the highest number in a folder, so it would go on with the baseline.",
            fix=f"Name the new version's folder {old + 1} or higher.",
        )


@Check("update.memory", "The memory limit has room for a second version.", ("server.memory", "update.live"))
def memory(
    facts: Facts, launch: LaunchRecord, arrival: Arrival, rehearsal: Rehearsal | None
) -> Iterator[Finding]:
    limit, need, update = facts.limits.memory, need_of_two(launch, arrival), _update_in(rehearsal)
    if not limit or not need or launch.exit:
        return
    was_killed = bool(
        update and update.published_at and update.launch.exit and update.launch.exit.out_of_memory
    )
    if update and update.finished_at and not was_killed:
        yield passed(SERVER, f"The limit of {size(limit)} held two versions")
    elif was_killed or need > limit:
        yield warning(
            SERVER,
            f"The limit of {size(limit)} has no room for a second version",
            cause=f"{_BOTH_IN_MEMORY}. "
            + ("It was killed when we added one." if was_killed else f"That takes up to {size(need)}."),
            fix=f"{_raise_the_limit(facts)} If each version gets a new container, "
            "set --file_system_poll_wait_seconds=0.",
        )


@Check(
    "update.live",
    "A running server takes the model as a new version, and loses no request.",
    ("model.baseline", "probe.answer", "server.alive", "server.memory", *_UNDER_LOAD),
    asked_by=("live_update",),
)
def live(facts: Facts, arrival: Arrival, rehearsal: Rehearsal) -> Iterator[Finding]:
    served, update = rehearsal.served, rehearsal.update
    obstacle = arrival.obstacles.get(served.name)
    if not wants_update(facts, arrival, served):
        if obstacle and facts.options.baseline and facts.options.live_update is None:
            yield skipped(served.subject, f"No update was tried: {obstacle.reason}")
    elif obstacle and obstacle.fix:
        yield failure(
            served.subject,
            "A new version would never be served",
            cause=f"--live-update says that versions arrive in the running server, but {obstacle.reason}.",
            fix=f"{obstacle.fix} If each version gets a new container, leave out --live-update.",
        )
    elif isinstance(update, Update):
        yield _judged(facts, rehearsal, update)
    else:
        yield _not_tried(rehearsal, update or rehearsal.trouble)


def _judged(facts: Facts, rehearsal: Rehearsal, update: Update) -> Finding:
    subject, outcome, exit = rehearsal.served.subject, update.outcome, update.launch.exit
    lost = [f"{each.count:,} of the requests got {each.first}" for each in outcome.refusals.values()]
    fail = partial(problem, Status.FAIL, subject, basis=Basis.LIVE)
    if update.published_at is None:
        return _not_tried(rehearsal, f"The old version died with {update.load}, before the update.")
    if exit and exit.out_of_memory:
        summary = "The server ran out of memory when the new version arrived, and was killed"
        return fail(summary, cause=f"{_BOTH_IN_MEMORY}.", fix=_raise_the_limit(facts), evidence=lost)
    if exit:
        return fail(
            "The server died when the new version arrived",
            cause=f"It ended with exit code {exit.code}, although it serves each version alone.",
            fix="Read the end of its log below. Until that is mended, give each version a new container.",
            evidence=update.launch.tail[-4:],
        )
    if update.load_error:
        diagnosis = diagnose_failed_load(update.load_error)
        summary = "The new version does not load beside the old one"
        return fail(summary, cause=diagnosis.cause, fix=diagnosis.fix, evidence=[update.load_error])
    if update.finished_at is None:
        return fail(
            "The old version was never unloaded" if update.loaded_at else "The new version was never served",
            cause=f"The server had {outcome.seconds - update.published_at:.0f} s after the version appeared.",
            fix="Read the end of its log below, and check the version policy and the polling flags.",
            evidence=update.launch.tail[-4:],
        )
    if any(each.at < update.published_at for each in outcome.refusals.values()):
        return _not_tried(
            rehearsal, f"With {update.load}, requests were refused before the update: {lost[0]}"
        )
    if lost:
        return fail(
            f"{outcome.refused:,} of {outcome.sent:,} requests were lost during the update",
            cause=f"With {update.load}, the server refused none until the new version appeared.",
            fix="Ship a warmup file (--write-warmup), and leave the server spare CPU and threads.",
            evidence=lost,
        )
    if outcome.wrong:
        return fail(
            "Some answers during the update were neither the old version's nor the new one's",
            cause="A request got another answer than each version gives it alone.",
            fix="Look for state that requests or versions share, such as a variable or a file.",
            evidence=[
                f"{each.count:,} times, {each.request.label}: {each.difference}"
                for each in outcome.wrong.values()
            ],
        )
    return passed(subject, _measures(facts, rehearsal, update))


def _measures(facts: Facts, rehearsal: Rehearsal, update: Update) -> str:
    assert update.finished_at and update.loaded_at and update.published_at
    outcome, peak = update.outcome, update.launch.memory.used
    old = "--baseline" if facts.options.baseline else "a copy of itself"
    words = (
        f"Replaced {old} in {update.finished_at - update.published_at:.1f} s with {update.load}, "
        f"and lost none of {outcome.sent:,} requests"
    )
    words += f"; peak memory {size(peak)}" if peak else ""
    words += f"; slowest request {outcome.slowest * 1000:,.0f} ms"
    is_first = -_NOTICED_AFTER < update.loaded_at - outcome.slowest_at < outcome.slowest + _NOTICED_AFTER
    is_slow = outcome.slowest > max(_COLD * (outcome.latency.estimate(50) or 0), _COLD_SECONDS)
    if is_first and is_slow and not rehearsal.served.model.has_warmup:
        words += " (the new version's first: ship a warmup file, from --write-warmup)"
    return words


def _not_tried(rehearsal: Rehearsal, why: str | None) -> Finding:
    return unverified(
        rehearsal.served.subject,
        "The update could not be tried",
        None,
        cause=why,
        fix="Correct that, or pass --no-live-update.",
    )


def _update_in(rehearsal: Rehearsal | None) -> Update | None:
    return rehearsal.update if rehearsal and isinstance(rehearsal.update, Update) else None


def _raise_the_limit(facts: Facts) -> str:
    enough = memory_for_updates(facts, facts.launch).suggested_limit if facts.launch else None
    limit = facts.limits.memory
    return (
        f"Raise the memory limit to {enough >> 20} MiB."
        if enough and limit and enough > limit
        else "Give the server more memory."
    )
