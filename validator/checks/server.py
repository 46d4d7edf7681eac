"""Whether the server starts, stays up, and batches soundly."""

import signal
from collections.abc import Iterator

from validator.checks.answers import TRAINING_FIX, describe, differences, training_cause, uncomparable
from validator.checks.check import Check, check, passed, problem, skipped
from validator.checks.performance import performance_of
from validator.core.findings import SERVER, Basis, Finding, Status
from validator.core.report import describe_memory
from validator.core.text import size
from validator.facts.facts import Facts
from validator.facts.run import Run
from validator.facts.trial import BatchingTrial, Trial
from validator.runtimes.interface import UNSEEN_EXIT, Exit

FAIL, WARN, LIVE = Status.FAIL, Status.WARN, Basis.LIVE
_BEFORE_START = (
    "model.layout",
    "model.format",
    "model.tags",
    "image.available",
    "image.build",
    "image.architecture",
    "image.server",
    "image.entrypoint",
    "env.model",
    "server.memory",
    "server.model",
)
_MERGED = {True: "the server merged some into batches", False: "the server ran each as a batch of its own"}

finished = Check("server.finished", "The validation finished within --timeout.")


def _ending(exit: Exit) -> str:
    if exit == UNSEEN_EXIT:
        return "an unknown exit code (the container is still running)"
    number = exit.code - 128
    named = f" ({signal.Signals(number).name})" if number in set(signal.Signals) else ""
    return f"exit code {exit.code}{named}"


@check("server.memory", "The server fits in its memory limit.")
def memory(facts: Facts) -> Iterator[Finding]:
    run, limit = facts.run, facts.deployment.resources.memory
    if run and run.exit and run.exit.out_of_memory:
        yield problem(
            FAIL,
            SERVER,
            "The server ran out of memory, and was killed",
            LIVE,
            cause=f"It needs more than {size(limit) if limit else 'the available memory'} to "
            f"{'answer' if run.ready else 'load the model'}.",
            fix="Raise the memory limit. To see how much it needs, run again without --memory.",
            evidence=[_ending(run.exit), run.fatal_call and describe(run.fatal_call.call)],
        )
    elif run and run.ready and limit and (used := describe_memory(performance_of(run))):
        yield passed(SERVER, f"Within its limit of {size(limit)}: {used}", LIVE)


@check("server.ready", "The server loads the model, and answers.", _BEFORE_START, essential=True)
def ready(facts: Facts) -> Iterator[Finding]:
    if (run := facts.run) is None:
        return
    owner = next((fault.diagnosis.check for fault in facts.faults if fault.at_start), None)
    if facts.deployment.url:
        yield passed(SERVER, "The model is loaded", LIVE)
    elif run.ready:
        yield passed(SERVER, f"Ready after {run.load_seconds or 0:.1f} s", LIVE)
    elif owner and owner != "server.ready":
        yield skipped(SERVER, "The server did not start", owner)
    elif not owner and any(facts.comes_from_lack_of_gpu(entry.diagnosis) for entry in run.log):
        yield skipped(SERVER, "The model needs a GPU to load", "platform.device")
    elif not owner and run.exit:
        yield problem(
            FAIL,
            SERVER,
            "The server exited before it was ready",
            LIVE,
            cause=f"It ended with {_ending(run.exit)}, and logged no error that validate-serving recognizes.",
            fix="Read the end of its log below. If the log is empty, set TF_CPP_MIN_LOG_LEVEL=0.",
            evidence=_end_of_log(run),
        )


def _end_of_log(run: Run) -> list[str]:
    unknown = [entry.line for entry in run.log if entry.diagnosis is None]
    return unknown[-3:] or list(run.tail[-3:])


@check("server.ports", "Each protocol that the deployment turns on can be reached.")
def ports(facts: Facts) -> Iterator[Finding]:
    run, line = facts.run, facts.command_line
    if run is None or line is None or not run.ready:
        return
    if run.ports.grpc:
        yield passed("gRPC", "gRPC answers", LIVE)
    elif line.number("port"):
        yield problem(
            Status.UNVERIFIED,
            "gRPC",
            "gRPC was not checked",
            None,
            cause="The gRPC port requires TLS or ALTS, and validate-serving has no credentials for it.",
            fix="Also validate once without --ssl_config_file or --use_alts_credentials, "
            "or pass --allow-unverified server.ports.",
        )
    else:
        yield skipped("gRPC", "The deployment has no gRPC port")
    if run.has_rest:
        yield passed("REST", "REST answers", LIVE)
    elif not run.ports.rest:
        yield skipped("REST", "The deployment has no REST port")
    elif run.exit is None:
        yield problem(
            FAIL,
            "REST",
            f"REST does not answer on port {run.ports.rest}",
            LIVE,
            cause="If the server cannot open its REST port, for example because another program uses it, "
            "it keeps running with gRPC only.",
            fix="Choose a free --rest_api_port.",
            evidence=[entry.line for entry in run.entries("rest-bind-failed")],
        )


@check(
    "server.alive",
    "The server survives every request.",
    ("server.ready", "server.memory", "image.architecture", "parity.protocols"),
)
def alive(facts: Facts) -> Iterator[Finding]:
    if (run := facts.run) is None or not run.ready:
        return
    if run.exit is None:
        yield passed(SERVER, "The server survived every request", LIVE)
        return
    subject = run.fatal_call.subject if run.fatal_call else SERVER
    call = run.fatal_call.call if run.fatal_call else None
    owner = next(
        (fault.diagnosis.check for fault in facts.faults if fault.subject == subject), "server.alive"
    )
    if owner != "server.alive":
        yield skipped(subject, f"The server died during {describe(call) if call else 'a request'}", owner)
        return
    yield problem(
        FAIL,
        subject,
        "The server died during a request" if call else "The server died after it had started",
        LIVE,
        cause=f"It ended with {_ending(run.exit)}."
        + (" Any client can take it down with such a request." if call else ""),
        fix="Try an image of a newer TF Serving release. If the model should refuse such a request, "
        "add a check of its inputs in the export script.",
        evidence=[call and describe(call), *_end_of_log(run)],
    )


@check("server.batching", "With batching on, each request gets the same answer as when it is sent alone.")
def batching(facts: Facts) -> Iterator[Finding]:
    return (_batched(facts, trial, trial.batching) for trial in facts.trials if trial.batching)


def _batched(facts: Facts, trial: Trial, calls: BatchingTrial) -> Finding:
    subject = trial.subject
    faulty = [call for call in calls.alone if call.fault]
    overloaded = ("UNAVAILABLE", "HTTP 503", "RESOURCE_EXHAUSTED", "HTTP 429")  # our burst, not the model
    refused = [
        call for call, _ in calls.together if not call.reply.ok and call.reply.status not in overloaded
    ]
    if calls.lengths_differ and not calls.settings.pads and calls.settings.max_batch_size > 1:
        shown = [refused[0] if refused else "no batch in this run had requests of different lengths"]
        return problem(
            FAIL,
            subject,
            "Requests of different lengths fail when they share a batch",
            LIVE if refused else Basis.MODEL,
            cause="The signature accepts any length, but the server can batch only tensors of the same "
            "shape, and padding is off. This shows only under concurrent load.",
            fix="Pad to one length in the client (and pass such requests with --inputs), "
            "or set pad_variable_length_inputs: true in the file of --batching_parameters_file.",
            evidence=shown,
        )
    if call := next(iter((*faulty, *refused)), None):
        cause = (
            "With batching on, the server joins requests along the first axis, "
            "and the model refuses the result."
        )
        fix: str | None = (
            "Export the model with None as the first dimension of every input and output, "
            "or remove --enable_batching."
        )
        if call.diagnosis and call.diagnosis.check == "server.batching":
            cause, fix = call.diagnosis.cause, call.diagnosis.fix
        return problem(
            FAIL, subject, "A request fails in a batch", LIVE, cause=cause, fix=fix, evidence=[call]
        )
    skip = uncomparable(facts, trial)
    answered = [(call, alone) for call, alone in calls.together if call.reply.ok]
    wrong = [
        (call, m)
        for call, alone in answered
        for m in differences(facts, trial, call.reply.outputs, alone.reply.outputs, skip)
    ]
    if changed := [(call, mismatch) for call, mismatch in wrong if not mismatch.padded]:
        how = "for example through a sum or a mean over the first axis"
        if calls.settings.pads:
            how = "or the model does not mask the padding that batching adds"
        training = training_cause(trial)
        return problem(
            FAIL,
            subject,
            "An answer changes when the request shares a batch",
            LIVE,
            cause=training or f"One request's rows affect another's, {how}.",
            fix=TRAINING_FIX
            if training
            else "Make each row's answer depend on that row alone, or remove --enable_batching.",
            evidence=[f"{call.request.label}: {mismatch.text}" for call, mismatch in changed[:2]],
        )
    if wrong:
        return problem(
            WARN,
            subject,
            "In a batch, answers come back padded",
            LIVE,
            cause="The server pads inputs to the longest in the batch, and does not trim the outputs.",
            fix="Have clients cut each answer to the length that they sent.",
            evidence=[wrong[0][1].text],
        )
    evidence = [] if calls.merged is None else [_MERGED[calls.merged]]
    return passed(
        subject,
        f"{len(answered)} concurrent requests got the same answers as when sent alone",
        LIVE,
        evidence,
    )


CHECKS = (memory, ready, ports, alive, batching, finished)
