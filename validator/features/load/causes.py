"""Why a server refused requests or was slow, and the change that would mend it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum

from validator.core.deployment import Change
from validator.features.check import Remedy
from validator.features.facts import Facts
from validator.features.load.facts import LoadRun
from validator.features.load.settings import CORES, THREAD_FLAGS, threads
from validator.serving import configs
from validator.serving.reply import CANCELLED, NO_CONNECTION, NOT_SENT, REST_TIMEOUT, Reply

_MORE_CAPACITY = "Give the server more cores or a GPU, make the model lighter, or run more replicas."
_USED_UP = 0.8  # of a CPU limit
_THROTTLED_SHARE = 0.1  # of the time


class Refused(Enum):
    """Each value is the cause as the report names it."""

    THREADS = "gRPC threads"
    QUEUE = "batching queue"
    TIMEOUT = "timeout"
    CONNECTION = "connection"
    CLIENT = "not sent"
    ERROR = "error"


def kind_of(reply: Reply) -> Refused:
    if reply.rule == "grpc-threads-exhausted":
        return Refused.THREADS
    if reply.rule == "batch-queue-full":
        return Refused.QUEUE
    if reply.rule == "batch-queue-timeout" or reply.status in (REST_TIMEOUT, "DEADLINE_EXCEEDED", CANCELLED):
        return Refused.TIMEOUT
    return {NO_CONNECTION: Refused.CONNECTION, NOT_SENT: Refused.CLIENT}.get(reply.status, Refused.ERROR)


def for_refusals(facts: Facts, run: LoadRun, replies: Sequence[Reply]) -> Remedy:
    """One remedy for all of them."""
    remedies = [_for_refusal(facts, run, reply) for reply in replies]
    # At a rate, more room for requests to wait does not help a server that cannot keep up.
    if run.load.rate and (slow := _cpu_limit(facts, run)) and slow not in remedies:
        remedies.append(slow)
    changes = [remedy.change for remedy in remedies if remedy.change]
    change = Change(
        add_flags=tuple(flag for each in changes for flag in each.add_flags),
        drop_flags=tuple(flag for each in changes for flag in each.drop_flags),
        cpus=next((each.cpus for each in changes if each.cpus), None),
        config_texts={flag: text for each in changes for flag, text in each.config_texts.items()},
    )
    return Remedy(
        " ".join(dict.fromkeys(remedy.cause for remedy in remedies)),
        " ".join(dict.fromkeys(remedy.fix for remedy in remedies)),
        change if changes else None,
    )


def _for_refusal(facts: Facts, run: LoadRun, reply: Reply) -> Remedy:
    match kind_of(reply):
        case Refused.THREADS:
            return _grpc_threads(facts, run)
        case Refused.QUEUE:
            return _queue(facts, run)
        case Refused.TIMEOUT:
            return unfilled_batch(facts, run) or _cpu_limit(facts, run) or _timeout(facts, run, reply)
    return _other_error(run, reply)


def for_slowness(facts: Facts, run: LoadRun) -> Remedy:
    cores = run.outcome.server_cores
    used = "" if cores is None else f" on this machine, where it used {cores:.1f} cores"
    too_slow = Remedy(f"The server is too slow for this load{used}.", _MORE_CAPACITY)
    return unfilled_batch(facts, run) or _cpu_limit(facts, run) or too_slow


def unfilled_batch(facts: Facts, run: LoadRun) -> Remedy | None:
    """If more requests wait than the protocol has threads, and so few do not fill a batch."""
    batching, protocol, chosen = (
        facts.served_model_of(run.trial).batching,
        run.outcome.protocol,
        run.trial.chosen,
    )
    if batching is None or chosen is None or protocol != "rest":  # gRPC refuses such requests
        return None
    rows = max(chosen.request.row_counts, default=1)
    needed, available = batching.max_batch_size // max(rows, 1), threads(facts, protocol)
    waiting = run.outcome.most_in_flight
    if not run.outcome.answered or available >= min(needed, waiting):
        return None
    seconds_per_batch = available / run.outcome.requests_per_second
    if batching.timeout_seconds < seconds_per_batch / 2:  # the time goes elsewhere
        return None
    remedy = _raised(facts, THREAD_FLAGS[protocol], 2 * min(needed, waiting))
    return Remedy(
        f"A batch holds at most one request for each of the server's {available} REST threads, so it never "
        f"reaches max_batch_size ({batching.max_batch_size}), and waits out batch_timeout_micros "
        f"({batching.timeout_seconds * 1000:g} ms).",
        f"{remedy.fix} Or lower max_batch_size to {(available - 1) * rows}.",
        remedy.change and replace(remedy.change, try_for_warning=True),
    )


def _grpc_threads(facts: Facts, run: LoadRun) -> Remedy:
    flag, available = THREAD_FLAGS["grpc"], threads(facts, "grpc")
    is_given = facts.command_line and facts.command_line.last(flag)
    count = f"It has {available}." if is_given else "By default it has four for each core of its machine."
    cause = f"gRPC has no queue: the server refuses a request when its threads are busy. {count}"
    # At a rate, more are in flight once they are no longer refused.
    needed = run.load.concurrency or 4 * run.outcome.most_in_flight
    return replace(_raised(facts, flag, max(4 * needed, 2 * available)), cause=cause)


def _queue(facts: Facts, run: LoadRun) -> Remedy:
    batching = facts.served_model_of(run.trial).batching
    waiting = run.load.concurrency or 4 * run.outcome.most_in_flight
    needed = max(waiting, 2 * batching.max_enqueued_batches) if batching else waiting
    holds = batching.max_enqueued_batches if batching else "a few"
    flag, line = "batching_parameters_file", facts.command_line
    text = facts.config.texts.get(flag)
    file = line.text(flag) if line and text else "the batching parameters file"
    return Remedy(
        f"The batching queue is full: max_enqueued_batches lets only {holds} wait.",
        f"In {file}, set `max_enqueued_batches {{ value: {needed} }}`. Requests then wait instead.",
        Change(config_texts={flag: configs.with_number(text, "max_enqueued_batches", needed)})
        if text
        else None,
    )


def _timeout(facts: Facts, run: LoadRun, reply: Reply) -> Remedy:
    flag = "rest_api_timeout_in_ms"
    if run.outcome.protocol != "rest" or reply.status == CANCELLED or not facts.command_line:
        return Remedy("Requests wait too long behind each other.", _MORE_CAPACITY)
    limit = facts.command_line.number(flag)
    in_line = run.outcome.most_in_flight * run.trial.seconds_alone
    remedy = _raised(facts, flag, max(10 * limit, math.ceil(4 * in_line) * 1000))
    cause = f"Under this load, a request takes longer than the {limit} ms of --{flag}."
    return Remedy(cause, f"{remedy.fix} Or give the server more cores.", remedy.change)


def _cpu_limit(facts: Facts, run: LoadRun) -> Remedy | None:
    limit, outcome = facts.limits.cpus, run.outcome
    if not (limit and outcome.throttled_seconds):
        return None
    is_used_up = (outcome.server_cores or 0) > limit * _USED_UP
    if not is_used_up and outcome.throttled_seconds < outcome.seconds * _THROTTLED_SHARE:
        return None
    cause = f"Its CPU limit of {limit:g} held the server back for {outcome.throttled_seconds:.1f} s."
    shortfall = (run.load.rate or 0) / outcome.requests_per_second if outcome.answered else 0
    wanted = min(math.ceil(limit * max(2, 1.5 * shortfall)), CORES)
    if wanted <= limit:
        return Remedy(cause, "Raise the CPU limit, or run more replicas.")
    return Remedy(cause, f"Raise the CPU limit to {wanted}.", Change(cpus=wanted))


def _other_error(run: LoadRun, reply: Reply) -> Remedy:
    if kind_of(reply) is Refused.CONNECTION or reply.status in ("HTTP 429", "HTTP 502", "HTTP 503"):
        return Remedy(
            "The server, or a gateway before it, turns requests away under this load.",
            "Look for a limit on requests in the gateway, and see whether the server restarted.",
        )
    if writes := run.trial.signature.needs.writes:
        return Remedy(
            f"Each request changes state that all of them share, through {writes[0]}.",
            "In the export script, keep what belongs to one request in tensors.",
        )
    if (diagnosis := reply.diagnosis) and diagnosis.fix:
        return Remedy(diagnosis.cause, diagnosis.fix)
    return Remedy("The same request is answered when it comes alone.", "See the server's error below.")


def _raised(facts: Facts, flag: str, value: int) -> Remedy:
    """The fix that sets a flag, with no cause yet."""
    old = facts.command_line.last(flag) if facts.command_line else None
    change = Change((f"--{flag}={value}",), (old.text,) if old else ())
    return Remedy("", f"Raise --{flag} to {value}.", change if facts.command_line else None)
