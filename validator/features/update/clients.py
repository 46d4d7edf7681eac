"""Whether the new version answers the requests that the baseline answers."""

from collections.abc import Iterator, Sequence

from validator.calls.trial import Call
from validator.core.findings import Finding, Status
from validator.features.check import Check, Uses, passed, problem, unverified
from validator.features.comparing import describe
from validator.features.update.answers import Answers
from validator.features.update.baseline import Baseline
from validator.features.update.rehearsal import Rehearsal
from validator.inputs.request import Origin
from validator.serving.reply import NO_CONNECTION


@Check(
    "update.clients",
    "The model answers the requests that --baseline answers.",
    ("model.baseline", "probe.answer"),
    uses=Uses.MANY_REQUESTS,
)
def clients(_: Baseline, rehearsal: Rehearsal) -> Iterator[Finding]:
    if rehearsal.trouble or not rehearsal.answers:
        yield unverified(
            rehearsal.served.subject,
            "The answers of --baseline could not be had",
            None,
            cause=rehearsal.trouble or "None of its signatures was called on both versions.",
            fix="Validate the baseline alone to see why, or pass --allow-unverified update.",
        )
    for answers in rehearsal.answers:
        yield _judged(answers)


def _judged(answers: Answers) -> Finding:
    assert answers.first
    subject, calls = answers.trial.subject, answers.calls
    given = [call for call in calls if call.request.origin is Origin.GIVEN]
    refused = [call for call in calls if not call.reply.ok]
    if not calls:
        tried = [exchange.first for exchange in answers.first.trial.exchanges]
        return unverified(
            subject,
            "No request of an old client was sent",
            None,
            cause="The server had died." if answers.first.calls else "The baseline answered no request.",
            fix="Give requests that the baseline answers, with --inputs, or pass --allow-unverified update.",
            evidence=tried[:2],
        )
    if not refused:
        whose = f"{len(given):,} of them yours" if given else "all invented"
        count = "the 1 request" if len(calls) == 1 else f"all {len(calls):,} requests"
        return passed(subject, f"Answers {count} that --baseline answers ({whose})")
    first = refused[0]
    # With the user's requests answered, values that we invented may be ones that no client sends.
    is_proof = not given or first in given or first.reply.status == NO_CONNECTION or _about_a_feature(refused)
    return problem(
        Status.FAIL if is_proof else Status.WARN,
        subject,
        f"The model refuses {len(refused):,} of {len(calls):,} requests that --baseline answers",
        cause=_cause(first),
        fix="Give each new feature a default value in the export script, or update the clients first."
        if _about_a_feature(refused)
        else "Accept these inputs as the baseline does, or update the clients first. "
        + ("" if given else "If no client sends such values, give real requests with --inputs."),
        evidence=[describe(first), first.reply],
    )


def _about_a_feature(refused: Sequence[Call]) -> bool:
    return any(call.reply.rule in ("feature-missing", "bad-example") for call in refused)


def _cause(call: Call) -> str:
    if call.reply.status == NO_CONNECTION:
        return "The server died during an old client's request."
    if call.reply.diagnosis and call.reply.diagnosis.rule == "feature-missing":
        return f"{call.reply.diagnosis.summary} The new version requires it, and the baseline does not."
    inputs = " and ".join(call.request.inputs)
    return f"It no longer takes what the baseline takes in {inputs}: {call.reply.root_error.splitlines()[0]}"
