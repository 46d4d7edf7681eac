"""Whether the server stays up, stays right and answers everyone, with several requests at once."""

import math
from collections.abc import Iterator

from validator.calls.trial import Trial
from validator.core.deployment import Change
from validator.core.findings import Finding, Status
from validator.core.text import listing, size
from validator.features.check import Check, Uses, failure, passed, problem, skipped, unverified
from validator.features.comparing import uncomparable
from validator.features.facts import Facts
from validator.features.load.causes import Refused, for_refusals, kind_of
from validator.features.load.client import doubt_about_rate
from validator.features.load.facts import Growth, LoadRun, LoadRuns
from validator.features.load.growth import bytes_per_request
from validator.features.load.settings import threads
from validator.launch.memory import with_headroom
from validator.launch.record import LaunchRecord
from validator.serving.reply import NOT_SENT
from validator.traffic.outcome import Refusal

ASKED_BY = ("load.concurrency", "load.rate", "load.duration", "load.protocol")
ELSEWHERE = "Run it on a machine with more cores, or from another machine with --url."


@Check("load.memory", "Under load, the server fits its memory limit, and its memory stops growing.")
def memory(facts: Facts, loads: LoadRuns) -> Iterator[Finding]:
    for run in loads.runs:
        is_killed = bool(run.exit and run.exit.out_of_memory)
        if run.growth and (rate := bytes_per_request(run.growth)):
            yield _growing(facts, run.trial, run.growth, rate, is_killed)
        elif is_killed:
            yield _killed(facts, run, loads)
        elif run.growth and not run.exit:
            yield passed(run.subject, f"Memory is steady after {run.growth.samples[-1][0]:,} new requests")


def _killed(facts: Facts, run: LoadRun, loads: LoadRuns) -> Finding:
    limit, alone = facts.limits.memory, loads.memory_alone.used or 0
    for_each = max(alone - loads.model_bytes, alone / 10)  # at most, since the weights are shared
    clients = facts.options.load.concurrency or run.outcome.most_in_flight
    others = min(clients, threads(facts, run.outcome.protocol)) - 1
    needed = with_headroom(max(alone + others * for_each, 1.5 * (limit or 0)))
    room = size(limit) if limit else "the memory that this machine has left"
    cause = f"Each request in flight needs memory of its own. One fitted in {room}, and this load does not."
    if writes := run.trial.signature.needs.writes:
        cause += f" The model may also keep something of each request, through {writes[0]}."
    fewer = " If production never has so many in flight, give its number with --concurrency."
    return failure(
        run.subject,
        f"The server ran out of memory {run.conditions}, and was killed",
        cause=cause,
        fix=f"Raise the memory limit to {needed >> 20} MiB.{fewer if run.is_burst else ''}",
        evidence=[run.exit, alone and f"peak memory with one request at a time: {size(alone)}"],
        change=Change(memory=needed) if limit else None,
    )


def _growing(facts: Facts, trial: Trial, growth: Growth, rate: float, is_killed: bool) -> Finding:
    (_, first), (sent, last), limit = growth.samples[0], growth.samples[-1], facts.limits.memory
    summary = f"Memory grows by {size(rate)} with each new {'input shape' if growth.of_shapes else 'input'}"
    if growth.of_shapes:
        cause = "XLA compiles the model for each shape, and keeps every result."
        fix = "Pad requests to a few fixed shapes."
    else:
        writes = trial.signature.needs.writes
        cause = (
            f"The model keeps something of each request, through {writes[0] if writes else 'a custom op'}."
        )
        fix = "In the export script, remove that store or bound its size. A higher limit only delays the end."
    left = math.floor((limit - last) / rate) if limit and not is_killed else None
    return problem(
        Status.FAIL if is_killed else Status.WARN,
        trial.subject,
        f"{summary}, and the server was killed at its limit" if is_killed else summary,
        cause=cause,
        fix=fix,
        evidence=[
            f"from {size(first)} to {size(last)} over {sent:,} requests",
            left and limit and f"about {left:,} more would reach the limit of {size(limit)}",
        ],
    )


@Check("load.alive", "The server survives several requests at once.")
def alive(loads: LoadRuns, launch: LaunchRecord) -> Iterator[Finding]:
    for run in (run for run in loads.runs if run.exit and not run.exit.out_of_memory):
        yield failure(
            run.subject,
            f"The server died {run.conditions}",
            cause=f"It ended with {run.exit}. It had survived one request at a time.",
            fix="Read the end of its log below. After SIGKILL, give it more memory. "
            "After a crash, look for a custom op that is not thread-safe, or try a newer image.",
            evidence=launch.tail[-3:],
        )


@Check(
    "load.answers",
    "With several requests at once, each gets the answer that it gets alone.",
    ("server.batching",),
    uses=Uses.REQUESTS,
    asked_by=ASKED_BY,
)
def answers(facts: Facts, loads: LoadRuns) -> Iterator[Finding]:
    for subject, reason in loads.left_out.items():
        yield skipped(subject, f"No concurrent requests were sent: {reason}")
    # Of a signature's runs, the last counts, unless only the burst found a fault.
    for run in sorted(loads.runs, key=lambda run: bool(run.wrong)):
        changing = sorted(uncomparable(facts, run.trial) | run.changed_alone)
        if run.wrong:
            yield _wrong_answers(run)
        elif run.outcome.answered and len(changing) == len(run.trial.signature.outputs):
            yield passed(run.subject, f"Answered {run.conditions}; no output is steady enough to compare")
        elif run.outcome.answered:
            yield passed(
                run.subject,
                f"{run.outcome.answered:,} answers {run.conditions} were the same as when sent alone",
                evidence=[
                    f"different requests: {run.different_requests:,}",
                    changing and f"not compared: {listing(changing)}",
                ],
            )


def _wrong_answers(run: LoadRun) -> Finding:
    model, stateful = run.trial.model, run.trial.signature.needs.stateful_outputs
    if state := next((stateful[name] for name in run.wrong if name in stateful), None):
        attribute = model.restored.get(state.node, "").partition("/.ATTRIBUTES")[0]
        name = f"the variable `{attribute}` (node {state.node})" if attribute else str(state)
        cause = f"Each request writes to {name} and reads it, and all requests share it."
        fix = "In the export script, keep what belongs to one request in tensors, and assign it to nothing."
    elif model.has_graph:
        cause = "The graph shows no shared state, so an op is not thread-safe, or a batch changes its result."
        fix = "Check any custom op. If the difference is acceptable, say so with --rtol or --atol."
    else:
        cause = "The model keeps state, or the URL leads to servers with different weights."
        fix = "To find out which, pass the model with --model."
    is_crossed = any(each.belongs_to for each in run.wrong.values())
    what = "belonged to another request, or were wrong" if is_crossed else "differed from the answer alone"
    evidence = [
        f"{each.request.label}: {each.difference}"
        + (f"; that is the answer to {each.belongs_to.label}" if each.belongs_to else "")
        for each in run.wrong.values()
    ]
    summary = f"{run.wrong_answers:,} of {run.outcome.answered:,} answers {run.conditions} {what}"
    return failure(run.subject, summary, cause=cause, fix=fix, evidence=evidence[:3])


@Check(
    "load.refusals",
    "The server refuses no request under load.",
    ("load.answers", "server.batching"),
    uses=Uses.REQUESTS,
)
def refusals(facts: Facts, loads: LoadRuns) -> Iterator[Finding]:
    for run in (run for run in loads.runs if not run.exit):
        counted = [each for each in run.outcome.refusals.values() if not _is_chance(facts, run, each)]
        if counted:
            yield _refused(facts, run, sorted(counted, key=lambda each: -each.count))
        elif not run.is_burst:
            yield passed(run.subject, f"None of {run.outcome.sent:,} requests was refused")


def _is_chance(facts: Facts, run: LoadRun, refusal: Refusal) -> bool:
    """On a busy machine, gRPC now and then refuses a few clients although it has threads to spare."""
    has_threads = threads(facts, "grpc") >= 2 * run.outcome.most_in_flight
    is_ours = run.is_burst or not facts.options.load.is_stated
    return is_ours and has_threads and kind_of(refusal.first) is Refused.THREADS


def _refused(facts: Facts, run: LoadRun, counted: list[Refusal]) -> Finding:
    summary = f"{run.outcome.refused:,} of {run.outcome.sent:,} requests were refused {run.conditions}"
    evidence = [f"{each.count:,} times: {each.first}" for each in counted[:3]]
    remedy = for_refusals(facts, run, [each.first for each in counted])
    # At a rate, requests bunch up behind a late client or a server that lacks cores.
    if (run.load.rate or NOT_SENT in run.outcome.refusals) and (doubt := doubt_about_rate(facts, run)):
        fix = f"{ELSEWHERE} If requests are refused there too: {remedy.fix}"
        return unverified(run.subject, summary, cause=doubt, fix=fix, evidence=evidence)
    return problem(
        Status.FAIL if facts.options.load.is_stated and not run.is_burst else Status.WARN,
        run.subject,
        summary,
        cause=remedy.cause,
        fix=remedy.fix,
        evidence=evidence,
        change=remedy.change,
    )
