"""Whether gRPC, REST and TensorFlow in Python give the same answer."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from validator.calls.trial import Call, Trial
from validator.core.compare import Mismatch
from validator.core.deployment import Change
from validator.core.findings import Basis, Finding, Status
from validator.core.report import Source
from validator.core.tensors import Tensors
from validator.core.text import listing
from validator.features.check import Check, Uses, failure, passed, problem, skipped
from validator.features.comparing import (
    differences,
    doubt,
    may_use_tf32,
    never_rounded,
    tolerance_hint,
    uncomparable,
)
from validator.features.facts import Facts
from validator.features.reference.facts import NOT_ASKED, reference_for
from validator.launch.record import LaunchRecord
from validator.serving.flags import Argument, CommandLine
from validator.serving.reply import MALFORMED

_SESSION = "a graph Session, since tf.saved_model.load could not"
_CONTENT = "enable_serialization_as_tensor_content"


def _not_compared(trial: Trial, left_out: set[str]) -> Finding:
    return skipped(trial.subject, f"Not compared: {_why_left_out(trial, left_out)}")


def _why_left_out(trial: Trial, left_out: set[str]) -> str:
    random = trial.signature.needs.random_outputs
    reasons = {
        name: "is random" if name in random else "changes from call to call" for name in sorted(left_out)
    }
    return listing((f"{name} {reason}" for name, reason in reasons.items()), 3) or "it has no outputs"


def _pairs(trial: Trial) -> list[tuple[Call, Call]]:
    """Each REST answer, with gRPC's to the same request."""
    pairs = [(exchange.rest, exchange.first) for exchange in trial.answered if exchange.rest]
    if trial.as_rows and trial.chosen:
        pairs.append((trial.as_rows, trial.chosen.first))
    if len(trial.api) == 2:
        pairs.append((trial.api[1], trial.api[0]))
    return [(rest, grpc) for rest, grpc in pairs if rest.reply.ok and grpc.reply.ok]


@Check("parity.protocols", "gRPC and REST give the same answer.", ("probe.answer",))
def protocols(facts: Facts, launch: LaunchRecord, line: CommandLine) -> Iterator[Finding]:
    is_on = line.on(_CONTENT) and not launch.entries("flag-not-implemented")
    content = line.last(_CONTENT) if is_on else None
    for trial in facts.trials:
        pairs, skip = _pairs(trial), uncomparable(facts, trial)
        wrong = [
            m
            for rest, grpc in pairs
            for m in differences(facts, trial, rest.reply.outputs, grpc.reply.outputs, skip)
        ]
        evidence = [f"REST against gRPC: {mismatch.text}" for mismatch in wrong[:2]]
        killed = launch.fatal_call and launch.fatal_call.transport.is_rest and trial is launch.trials[-1]
        garbled = [e.rest for e in trial.answered if e.rest and e.rest.reply.status == MALFORMED]
        if content and (wrong or garbled or killed):
            other = str(garbled[0]) if garbled else "the REST request killed the server"
            yield _tensor_content(Status.FAIL, trial, content, evidence or [other])
        elif wrong:
            yield failure(
                trial.subject,
                "REST and gRPC give different answers",
                cause="Both run the same graph, so one of them changes the data on its way in or out.",
                fix=f"Use gRPC, or an image of another TF Serving release.{tolerance_hint(wrong)}",
                evidence=evidence,
            )
        elif pairs and skip >= set(trial.signature.outputs):
            yield _tensor_content(Status.WARN, trial, content, []) if content else _not_compared(trial, skip)
        elif pairs:
            yield _agreement(trial, "gRPC and REST agree", skip)


def _agreement(trial: Trial, summary: str, left_out: set[str]) -> Finding:
    if not left_out:
        return passed(trial.subject, summary)
    summary = f"{summary}, except that {_why_left_out(trial, left_out)}"
    evidence = [f"not compared: {listing(sorted(left_out))}"]
    return replace(passed(trial.subject, summary, evidence=evidence), partial=True)


def _tensor_content(status: Status, trial: Trial, flag: Argument, evidence: list[str]) -> Finding:
    change = (
        Change(drop_flags=(flag.text,)) if flag.source is Source.USER else Change((f"--{_CONTENT}=false",))
    )
    return problem(
        status,
        trial.subject,
        "REST gives wrong answers" if evidence else "REST may give wrong answers",
        Basis.LIVE if evidence else Basis.RELEASE,
        cause=f"With --{_CONTENT} the server builds its REST reply from fields that the flag leaves empty, "
        "and still reports success.",
        fix=f"Remove --{_CONTENT}, or turn REST off with --rest_api_port=0.",
        evidence=evidence,
        change=change,
    )


@Check(
    "parity.reference",
    "The server gives the answer that TensorFlow gives in Python.",
    ("probe.answer",),
    uses=Uses.MODEL_FILES,
    turned_off=lambda options: not options.reference,
)
def reference(facts: Facts, trial: Trial) -> Iterator[Finding]:
    finding = _against_reference(facts, trial)
    answers = [each for e in trial.answered if (each := reference_for(facts, e)).outputs is not None]
    if answers and finding.status is not Status.SKIP:
        loader = _SESSION if answers[0].by_session else "tf.saved_model.load"
        finding = replace(finding, evidence=(*finding.evidence, f"Python ran the model with {loader}"))
    yield finding


def _against_reference(facts: Facts, trial: Trial) -> Finding:
    exchanges = (*trial.answered, *trial.comparable_edges)
    asked = ((exchange, reference_for(facts, exchange)) for exchange in exchanges)
    answers = {exchange: answer for exchange, answer in asked if answer is not NOT_ASKED}
    steady = {name for answer in answers.values() for name in answer.steady}
    skip = uncomparable(facts, trial) - steady
    if skip >= set(trial.signature.outputs):
        return _not_compared(trial, skip)
    if not answers:
        return skipped(trial.subject, "Not compared with TensorFlow in Python: the model was not run there")
    unanswered = [
        answer.unavailable or f"it refuses the request ({answer.refusal})"
        for answer in answers.values()
        if answer.outputs is None
    ]
    if len(unanswered) == len(answers):
        return skipped(trial.subject, f"Not compared with TensorFlow in Python: {unanswered[0]}")
    wrong, doubts = [], []
    for exchange, answer in answers.items():
        if answer.outputs is not None:
            against_python = partial(differences, facts, trial, exchange.first.reply.outputs, answer.outputs)
            about = "" if exchange is trial.chosen else f", for {exchange.request.label}"
            wrong += [replace(each, text=each.text + about) for each in against_python(skip)]
            doubts += against_python(skip, strict=True)
            if answer.steady:
                wrong += _in_repeats(facts, trial, {name: answer.outputs[name] for name in answer.steady})
    if wrong:
        return _mismatch(facts, trial, wrong)
    if doubts:
        return doubt(trial, "TensorFlow's in Python", doubts)
    finding = _agreement(trial, "The server agrees with TensorFlow in Python", skip)
    if unanswered:
        rest = f"Not compared on {len(unanswered)} of {len(answers)} requests: {unanswered[0]}"
        return replace(finding, summary=f"{finding.summary}. {rest}", partial=True)
    return finding


def _in_repeats(facts: Facts, trial: Trial, expected: Tensors) -> list[Mismatch]:
    """For outputs that change only on the server, whose first answer may be right."""
    repeats = (call.reply.outputs for call in trial.repeats if call.reply.ok)
    return [mismatch for outputs in repeats for mismatch in differences(facts, trial, outputs, expected)]


def _mismatch(facts: Facts, trial: Trial, wrong: list[Mismatch]) -> Finding:
    keeps_state = all(mismatch.output in trial.signature.needs.stateful_outputs for mismatch in wrong)
    wrong = wrong if keeps_state else sorted(wrong, key=lambda mismatch: not mismatch.inexact)
    status = Status.FAIL
    cause = (
        "The difference is too large to be rounding. The server's release or its settings change the result."
    )
    fix = (
        "Use an image of the TensorFlow release that exported the model, and remove flags that lower "
        "precision, such as --mixed_precision."
    )
    if keeps_state:
        status = Status.WARN
        cause = "The model keeps state between requests, and the server may have had other requests "
        cause += "first, such as those of its warmup file."
        fix = "In the export script, take the state as an input, and return the new state as an output."
    elif not wrong[0].inexact and not never_rounded(trial, wrong):
        status = Status.WARN
        cause = "Ids and labels can change when nearly equal scores are rounded differently."
    elif facts.deployment.url:
        cause = "The server has other weights than --model, or settings that change the result."
        fix = "Check that --model is the same export as the one that was deployed. "
        fix += "If the server has a GPU, allow for its rounding with --platform cuda."
    elif facts.gpu_evidence:
        cause = "The server ran on a GPU, and the difference is more than a GPU's rounding explains."
        fix = "Check that the driver supports the image's CUDA version, and try another GPU or release."
        if may_use_tf32(facts, trial):
            fix += " To rule out TF32 rounding, set NVIDIA_TF32_OVERRIDE=0 in the server."
    return problem(
        status,
        trial.subject,
        "The server's answer differs from TensorFlow's in Python",
        cause=cause,
        fix=fix if keeps_state else fix + tolerance_hint(wrong),
        evidence=[f"the server against Python: {mismatch.text}" for mismatch in wrong[:3]],
    )
