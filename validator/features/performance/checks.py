"""Speed and size, as the deployment's clients will meet them."""

import math
import statistics
from collections.abc import Iterator

from validator.calls.trial import Transport, Trial
from validator.core.findings import Finding
from validator.core.report import Latency, Performance
from validator.core.text import counted, size
from validator.features.check import (
    AnswerCheck,
    Check,
    Uses,
    failure,
    once_answered,
    passed,
    unverified,
    warning,
)
from validator.features.comparing import describe
from validator.features.facts import Facts
from validator.inputs.request import Origin
from validator.launch.record import LaunchRecord
from validator.serving.flags import CommandLine
from validator.serving.reply import REST_TIMEOUT
from validator.serving.rpc import DEFAULT_REPLY_LIMIT


def latency_of(trial: Trial) -> Latency | None:
    if trial.chosen is None:
        return None
    first = trial.answered[0].first.reply.seconds * 1000
    times = sorted(call.reply.seconds * 1000 for call in trial.timed or trial.repeats if call.reply.ok)
    if not times:
        return Latency(str(trial.subject), first)
    p95 = times[math.ceil(0.95 * len(times)) - 1]
    return Latency(str(trial.subject), first, statistics.median(times), p95, len(times))


def performance_of(launch: LaunchRecord) -> Performance:
    parts = launch.memory.parts if launch.ready and not launch.exit else {}
    return Performance(
        launch.load_seconds,
        launch.memory.peak,
        tuple(filter(None, map(latency_of, launch.trials))),
        memory_measure=launch.memory.measure,
        page_cache_bytes=launch.memory.page_cache,
        suggested_memory_limit_bytes=sum(parts.values()) or None,
        suggested_memory_parts=parts,
    )


@AnswerCheck(
    "performance.latency",
    "The 95th percentile of the slowest request's latency, after its first call, is within --max-latency.",
)
def latency(facts: Facts, trial: Trial) -> Iterator[Finding]:
    limit, measured = facts.max_latency_alone, latency_of(trial)
    if limit is None or measured is None:
        return
    if measured.p95_ms is None:
        yield unverified(
            trial.subject,
            "Latency was not measured",
            cause="No request was answered twice. With --url, a signature that writes is called once.",
            fix="Measure it on a server that is launched with --image.",
        )
        return
    requests = counted(measured.samples, "request")
    if trial.timed:
        slowest = trial.timed[0].request.label
        requests = f"{measured.samples} repeats of your slowest request ({slowest})"
    summary = f"p95 latency is {measured.p95_ms:.1f} ms over {requests}, and --max-latency is {limit:g} ms"
    if measured.p95_ms <= limit:
        yield passed(trial.subject, summary)
    else:
        yield failure(
            trial.subject,
            summary,
            cause="The model is too slow on this machine, with these limits. "
            "The first request is not counted.",
            fix="Give the server more CPU or a GPU, make the model lighter, or raise --max-latency.",
        )


@Check(
    "performance.timeout",
    "No request takes longer than the server's REST timeout.",
    silence_passes=once_answered,
)
def timeout(launch: LaunchRecord, line: CommandLine, trial: Trial) -> Iterator[Finding]:
    limit = line.number("rest_api_timeout_in_ms")
    if limit <= 0 or not launch.ports.rest:
        return
    calls = [call for exchange in trial.answered for call in (exchange.first, exchange.rest) if call]
    slow = [call for call in calls if call.reply.status == REST_TIMEOUT or call.reply.seconds * 1000 > limit]
    # A request goes over REST after it was answered over gRPC, so the server is warm by then.
    timed_out = [call for call in slow if not call.reply.ok and call.request.origin is Origin.GIVEN]
    if timed_out:
        yield failure(
            trial.subject,
            f"REST times out on {len(timed_out)} of your requests, after {limit / 1000:g} s",
            cause="The server had already answered the same request over gRPC, so warmup would not help.",
            fix="Send fewer rows in a request, or raise --rest_api_timeout_in_ms.",
            evidence=[describe(timed_out[0]), *timed_out[:3]],
        )
    elif slow:
        yield warning(
            trial.subject,
            f"A request took {slow[0].reply.seconds:.3g} s, and REST gives up after {limit / 1000:g} s",
            cause="Over REST such a request ends in HTTP 504. The first request is the slowest, "
            "because the server optimizes and compiles the model then.",
            fix="Raise --rest_api_timeout_in_ms, and ship a warmup file (--write-warmup).",
            evidence=[describe(slow[0]), *(call for call in slow if not call.reply.ok)],
        )


@Check(
    "performance.reply_size",
    "Replies fit a gRPC client's default limit of 4 MiB.",
    uses=Uses.REQUESTS,
    silence_passes=once_answered,
)
def reply_size(trial: Trial) -> Iterator[Finding]:
    over_grpc = [exchange.first for exchange in trial.answered if exchange.first.transport is Transport.GRPC]
    if large := [call for call in over_grpc if call.reply.size > DEFAULT_REPLY_LIMIT]:
        yield warning(
            trial.subject,
            f"A reply of {size(large[0].reply.size)} is over gRPC's default limit of 4 MiB",
            cause='A client with default settings fails with "Received message larger than max".',
            fix="Raise grpc.max_receive_message_length on the client's channel.",
            evidence=[describe(large[0])],
        )


@Check("performance.recompile", "A request of a new shape does not wait for XLA to compile again.")
def recompile(trial: Trial) -> Iterator[Finding]:
    if (call := trial.reshaped) and call.reply.fault:
        yield warning(
            trial.subject,
            "A request of another shape fails",
            cause=call.reply.fault.cause,
            fix=call.reply.fault.fix,
            evidence=[describe(call), call.reply],
        )
    if call is None or not call.reply.ok or len(trial.compilations) < 3:
        return
    before, after = trial.compilations[1:3]
    evidence = [describe(call), f"xla_compilations went from {before} to {after}"]
    if after > before:
        yield warning(
            trial.subject,
            "XLA (TensorFlow's compiler) compiles again for each new input shape",
            cause="The signature accepts inputs of different shapes, and the first request of each "
            "shape waits for the compiler.",
            fix="Pad requests to a few fixed shapes, and put each of them in a warmup file.",
            evidence=evidence,
        )
    else:
        yield passed(trial.subject, "A new shape needed no new compilation", evidence=evidence)
