"""With batching on: whether each request gets the answer that it gets alone."""

from collections.abc import Iterator

from validator.calls.trial import BatchingTrial, Trial
from validator.core.findings import Basis, Finding
from validator.features.check import Check, failure, passed, warning
from validator.features.comparing import TRAINING_FIX, differences, training_cause, uncomparable
from validator.features.facts import Facts

_MERGED = {True: "the server merged some into batches", False: "the server ran each as a batch of its own"}


@Check("server.batching", "With batching on, each request gets the same answer as when it is sent alone.")
def batching(facts: Facts, trial: Trial) -> Iterator[Finding]:
    if trial.batching:
        yield _batched(facts, trial, trial.batching)


def _batched(facts: Facts, trial: Trial, calls: BatchingTrial) -> Finding:
    subject = trial.subject
    faulty = [call for call in calls.alone if call.reply.fault]
    refused = [call for call, _ in calls.together if not call.reply.ok]
    if calls.lengths_differ and not calls.settings.pads and calls.settings.max_batch_size > 1:
        shown = [refused[0] if refused else "no batch in this run had requests of different lengths"]
        return failure(
            subject,
            "Requests of different lengths fail when they share a batch",
            Basis.LIVE if refused else Basis.MODEL,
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
        if call.reply.diagnosis and call.reply.diagnosis.check == "server.batching":
            cause, fix = call.reply.diagnosis.cause, call.reply.diagnosis.fix
        return failure(subject, "A request fails in a batch", cause=cause, fix=fix, evidence=[call])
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
        return failure(
            subject,
            "An answer changes when the request shares a batch",
            cause=training or f"One request's rows affect another's, {how}.",
            fix=TRAINING_FIX
            if training
            else "Make each row's answer depend on that row alone, or remove --enable_batching.",
            evidence=[f"{call.request.label}: {mismatch.text}" for call, mismatch in changed[:2]],
        )
    if wrong:
        return warning(
            subject,
            "In a batch, answers come back padded",
            cause="The server pads inputs to the longest in the batch, and does not trim the outputs.",
            fix="Have clients cut each answer to the length that they sent.",
            evidence=[wrong[0][1].text],
        )
    evidence = [] if calls.merged is None else [_MERGED[calls.merged]]
    return passed(
        subject,
        f"{len(answered)} concurrent requests got the same answers as when sent alone",
        evidence=evidence,
    )
