"""Whether gRPC, REST and TensorFlow in Python give the same answer."""

from collections.abc import Iterator

from validator.checks.answers import differences, uncomparable
from validator.checks.check import check, passed, problem, skipped
from validator.core.compare import Mismatch
from validator.core.deployment import Change
from validator.core.findings import Basis, Finding, Status
from validator.core.report import Source
from validator.core.text import listing
from validator.facts.facts import Facts
from validator.facts.trial import Call, Trial
from validator.serving.flags import Argument

_CONTENT = "enable_serialization_as_tensor_content"


def _not_compared(trial: Trial) -> Finding:
    why = "it writes to variables" if trial.signature.needs.writes else "its outputs are random"
    return skipped(trial.subject, f"Not compared: {why}")


def _pairs(trial: Trial) -> list[tuple[Call, Call]]:
    """Each REST answer, with gRPC's to the same request."""
    pairs = [(exchange.rest, exchange.first) for exchange in trial.answered if exchange.rest]
    if trial.rows and trial.chosen:
        pairs.append((trial.rows, trial.chosen.first))
    if len(trial.api) == 2:
        pairs.append((trial.api[1], trial.api[0]))
    return [(rest, grpc) for rest, grpc in pairs if rest.reply.ok and grpc.reply.ok]


@check("parity.protocols", "gRPC and REST give the same answer.", ("probe.answer",))
def protocols(facts: Facts) -> Iterator[Finding]:
    line, run = facts.command_line, facts.run
    content = line.last(_CONTENT) if line and line.on(_CONTENT) else None
    if run and run.entries("flag-not-implemented"):
        content = None
    for trial in facts.trials:
        pairs, skip = _pairs(trial), uncomparable(facts, trial)
        wrong = [
            m
            for rest, grpc in pairs
            for m in differences(facts, trial, rest.reply.outputs, grpc.reply.outputs, skip)
        ]
        evidence = [f"REST against gRPC: {mismatch.text}" for mismatch in wrong[:2]]
        last = run.last_call[1] if run and run.last_call and run.last_call[0] == trial.subject else None
        garbled = [e.rest for e in trial.answered if e.rest and e.rest.reply.status == "MALFORMED"]
        if content and (wrong or garbled or (last and last.how.startswith("REST"))):
            yield _tensor_content(
                Status.FAIL,
                trial,
                content,
                evidence or [str(garbled[0]) if garbled else "the REST request killed the server"],
            )
        elif wrong:
            yield problem(
                Status.FAIL,
                trial.subject,
                "REST and gRPC give different answers",
                Basis.LIVE,
                cause="Both run the same graph, so one of them changes the data on its way in or out.",
                fix=f"Use gRPC, or another release.{_tolerance_hint(wrong)}",
                evidence=evidence,
            )
        elif pairs and skip >= set(trial.signature.outputs):
            yield _tensor_content(Status.WARN, trial, content, []) if content else _not_compared(trial)
        elif pairs:
            yield passed(
                trial.subject,
                "gRPC and REST agree",
                Basis.LIVE,
                [skip and f"not compared: {listing(sorted(skip))}"],
            )


def _tensor_content(status: Status, trial: Trial, flag: Argument, evidence: list[str]) -> Finding:
    change = (
        Change(drop_flags=(flag.text,)) if flag.source is Source.USER else Change((f"--{_CONTENT}=false",))
    )
    return problem(
        status,
        trial.subject,
        "REST answers wrongly" if evidence else "REST may answer wrongly",
        Basis.LIVE if evidence else Basis.RELEASE,
        cause=f"With --{_CONTENT} the server's JSON writer reads fields that the flag leaves empty, "
        "and sends what it finds as a success.",
        fix=f"Remove --{_CONTENT}, or turn REST off with --rest_api_port=0.",
        evidence=evidence,
        change=change,
    )


def _tolerance_hint(wrong: list[Mismatch]) -> str:
    ways = wrong[0].would_pass
    return f" If the difference is acceptable, {wrong[0].output} passes with {ways}." if ways else ""


@check("parity.reference", "The server gives the answer that TensorFlow gives in Python.", ("probe.answer",))
def reference(facts: Facts) -> Iterator[Finding]:
    for trial in (trial for trial in facts.trials if trial.answered):
        asked = [(exchange, exchange.expected) for exchange in trial.answered if exchange.expected]
        pairs = [
            (e.first.reply.outputs, expected.outputs) for e, expected in asked if expected.outputs is not None
        ]
        skip = uncomparable(facts, trial)
        if skip >= set(trial.signature.outputs):
            yield _not_compared(trial)
        elif not pairs:
            why = next(
                (e.unavailable or f"it refuses the request ({e.refusal})" for _, e in asked),
                "it was not asked",
            )
            yield skipped(trial.subject, f"No reference in Python: {why}")
        elif wrong := [m for got, expected in pairs for m in differences(facts, trial, got, expected, skip)]:
            yield _mismatch(facts, trial, sorted(wrong, key=lambda mismatch: not mismatch.inexact))
        else:
            yield passed(
                trial.subject,
                "The server agrees with TensorFlow in Python",
                Basis.LIVE,
                [skip and f"not compared: {listing(sorted(skip))}"],
            )


def _mismatch(facts: Facts, trial: Trial, wrong: list[Mismatch]) -> Finding:
    if facts.gpu_evidence:
        status, cause = (
            Status.WARN,
            "The server ran on a GPU and the reference on the CPU, which round differently.",
        )
    elif not wrong[0].inexact:
        status, cause = (
            Status.WARN,
            "Ids and labels can flip when scores that nearly tie are rounded differently.",
        )
    else:
        status, cause = (
            Status.FAIL,
            "The difference is beyond rounding: the server's release or settings compute something else.",
        )
    return problem(
        status,
        trial.subject,
        "The server's answer differs from TensorFlow's in Python",
        Basis.LIVE,
        cause=cause,
        fix="Serve with the release that exported the model, "
        f"without options that trade precision.{_tolerance_hint(wrong)}",
        evidence=[f"the server against Python: {mismatch.text}" for mismatch in wrong[:3]],
    )


CHECKS = (protocols, reference)
