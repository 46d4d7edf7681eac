"""Whether each signature answers, and the answers look like answers."""

from collections.abc import Callable, Iterator, Sequence

from validator.calls.caller import not_for_rest
from validator.calls.running import why_not_called
from validator.calls.served import ServedModel, not_dense
from validator.calls.trial import MAX_HELD_BYTES, Axis, Call, Exchange, Trial
from validator.core.compare import has_inf, has_nan
from validator.core.findings import Basis, Finding, Status, Subject
from validator.core.tensors import Tensor, dtype_of, fits_shape
from validator.core.text import listing, size
from validator.features.answers.samples import SampleRequests
from validator.features.check import (
    AnswerCheck,
    Check,
    Uses,
    failure,
    passed,
    problem,
    skipped,
    unverified,
    warning,
)
from validator.features.comparing import describe
from validator.features.edges.checks import lacking_row, models_fault
from validator.features.facts import Facts
from validator.features.reference.facts import reference_for
from validator.features.rows.effects import selects_rows
from validator.features.rows.first_axis import first_axis
from validator.inputs.request import Origin
from validator.launch.record import LaunchRecord
from validator.savedmodel.ops import names
from validator.serving.releases import release_of
from validator.serving.reply import MALFORMED, NO_CONNECTION, REST_TIMEOUT

_MAY_GIVE_NAN = names("Log Log1p Sqrt Rsqrt RealDiv Div Pow Acos Acosh Asin Atanh FloorMod")
_PREREQUISITES = (
    "server.ready",
    "model.signatures",
    "model.python",
    "model.variables",
    "model.tables",
    "image.ops",
    "xla.compiles",
)


@Check(
    "probe.answer",
    "Each signature answers a request.",
    _PREREQUISITES,
    essential=True,
    uses=Uses.REQUESTS,
)
def answer(facts: Facts, launch: LaunchRecord) -> Iterator[Finding]:
    if not launch.ready:
        return
    trials = {trial.subject: trial for trial in facts.trials}
    owners = {fault.subject: fault.diagnosis.check for fault in reversed(facts.faults)}
    for subject, served, signature in facts.signatures():
        trial, owner = trials.get(subject), owners.get(subject)
        if owner == "probe.answer":
            continue  # the server's own error becomes the finding
        if owner:
            yield skipped(subject, "The request failed", blocked_by=owner)
        elif served.subject in launch.load_errors:
            yield skipped(subject, "This version did not load", owners.get(served.subject))
        elif not_dense(signature):
            yield skipped(
                subject, "Not called: the signature has a ragged or sparse tensor", "model.signatures"
            )
        elif trial and (trial.finished or trial.answered):
            yield _answer(facts, trial)
        elif facts.deployment.url and (why := why_not_called(served.model, signature, facts.options)):
            yield _held_back(subject, served, why)
        elif launch.exit:
            yield skipped(subject, "Not called: the server had already exited", "server.alive")
        else:
            yield skipped(subject, "The run ended before this signature answered")


def _held_back(subject: Subject, served: ServedModel, why: str) -> Finding:
    if all(request.signature != subject.signature for request in served.requests):
        return skipped(subject, f"Not called: {why}")
    return unverified(
        subject,
        "Your requests for this signature were not sent",
        None,
        cause=f"The server of --url may be in production, and {why}.",
        fix=f"To call it anyway, pass --signature {subject.signature}.",
    )


def _answer(facts: Facts, trial: Trial) -> Finding:
    subject, chosen = trial.subject, trial.chosen
    refused = [exchange for exchange in trial.exchanges if not exchange.first.reply.ok]
    theirs = [exchange for exchange in refused if exchange.request.origin is Origin.GIVEN]
    python_takes = [exchange for exchange in refused if reference_for(facts, exchange).outputs is not None]
    if facts.runs_only_on_gpu(trial):
        return skipped(subject, "The signature runs only on a GPU", "platform.device")
    if broken := [e.first for e in refused if e.first.reply.status in (MALFORMED, NO_CONNECTION)]:
        return failure(
            subject,
            "The server gave no usable reply",
            cause="It is running, but it closed the connection or sent a reply that is not a prediction.",
            fix="Check that the port is TF Serving's own, and read the server's log.",
            evidence=broken[:1],
        )
    lacks_rows = all(lacking_row(trial, exchange.first) for exchange in theirs or refused[:1])
    if (theirs or not chosen) and refused and lacks_rows and facts.options.counts("probe.edges"):
        return skipped(subject, "The request failed", "probe.edges")
    if theirs or (python_takes and not chosen):
        return _refusal(facts, trial, (theirs or python_takes)[0], len(theirs))
    if failed := [
        call for call in (*trial.repeats, *trial.timed, *trial.labels.values()) if not call.reply.ok
    ]:
        known = failed[0].reply.diagnosis
        return failure(
            subject,
            "A request that was answered fails when sent again",
            cause=known.cause if known else "The model or the server keeps state between requests.",
            fix=known.fix if known else "Export a signature that keeps no state between requests.",
            evidence=failed[:1],
        )
    if astray := [
        f"label {name} reached version {call.reply.version}"
        for name, call in trial.labels.items()
        if call.reply.version not in (None, trial.address.version)
    ]:
        return failure(
            subject,
            "A version label leads to the wrong version",
            cause=f"The model config assigns the label to version {trial.address.version}.",
            fix="Check version_labels in the file of --model_config_file.",
            evidence=astray,
        )
    if trial.unsent:
        full = f"The answers to the first {len(trial.exchanges)} reached the limit of {size(MAX_HELD_BYTES)}."
        return unverified(
            subject,
            f"{trial.unsent} of your requests were not sent",
            cause=f"One could not be sent: {trial.no_request}." if trial.no_request else full,
            fix="Use gRPC, or leave that request out." if trial.no_request else "Pass fewer requests.",
        )
    if chosen:
        return passed(
            subject,
            "The signature answers",
            evidence=[describe(chosen.first), *(f"and by label {name}" for name in trial.labels)],
        )
    samples = facts.get(SampleRequests)
    sample = samples and samples.paths.get(subject)
    step = f"Put a real request in {sample}, and pass it" if sample else "Pass a real request"
    python_too = any(reference_for(facts, exchange).refusal for exchange in refused)
    ending = ", and so did TensorFlow in Python." if python_too else "."
    if facts.served_model_of(trial).batching and refused and not python_too:
        ending += " Batching may be the cause: it can give the model more rows than a request has."
        step = f"Try without --enable_batching first. {step}"
    return unverified(
        subject,
        "We found no request that the model accepts",
        Basis.LIVE if refused else Basis.MODEL,
        cause=trial.no_request or f"It refused all {len(refused)} requests that we made up{ending}",
        fix=f"{step} with --inputs.",
        evidence=[exchange.first for exchange in refused[:2]],
    )


def _refusal(facts: Facts, trial: Trial, exchange: Exchange, given: int) -> Finding:
    python, diagnosis = reference_for(facts, exchange), exchange.first.reply.diagnosis
    cause, fix = "", "Correct the request, or the model."
    if python.outputs is not None:
        cause = "TensorFlow in Python answers the same request, so the server or its settings are at fault."
        fix = "Check the server's flags, and try another image."
        if facts.image and facts.image.server.is_older_than(release_of(trial.model.exporter)):
            fix = "Use an image as new as the TensorFlow that exported the model."
    elif python.refusal:
        cause = "TensorFlow in Python refuses it too, so the request or the model is at fault."
    if diagnosis:
        if facts.command_line is None or facts.command_line.on("enable_batching"):
            diagnosis = diagnosis.with_batching()
        cause, fix = f"{diagnosis.cause} {cause}".strip(), diagnosis.fix or fix
    cause, fix = models_fault(trial, exchange.first) or (cause, fix)
    summary = (
        f"The server refuses {given} of your requests" if given else "The server refuses a valid request"
    )
    return failure(
        trial.subject,
        summary,
        cause=cause or "The model rejects its inputs.",
        fix=fix,
        evidence=[exchange.first, describe(exchange.first)],
    )


@AnswerCheck("probe.outputs", "Answers have the names, dtypes and shapes that the signature declares.")
def outputs(facts: Facts, trial: Trial) -> Iterator[Finding]:
    wrong, misshapen = [], []
    for name, spec in trial.signature.outputs.items():
        for value in (exchange.first.reply.outputs.get(name) for exchange in trial.answered):
            if value is None or dtype_of(value) != spec.dtype:
                wrong.append(f"{name} is {'missing' if value is None else dtype_of(value)}; declared: {spec}")
            elif spec.shape is not None and value.size and not fits_shape(value.shape, spec.shape):
                misshapen.append(f"{name} has shape {list(value.shape)}; declared: {spec}")
    if facts.deployment.url and (miscounted := list(_wrong_row_counts(facts, trial))):
        yield failure(
            trial.subject,
            "The answer does not have one row for each row of the request",
            cause="The model, or a gateway in front of it, drops or adds rows.",
            fix="Compare with the server's own port. If the model is meant to do that, "
            "pass --model or --expect, which then decide.",
            evidence=miscounted[:3],
        )
    elif wrong or misshapen:  # old exports declare wrong shapes, and the server never reads them
        yield problem(
            Status.FAIL if wrong else Status.WARN,
            trial.subject,
            "An answer differs from what the signature declares",
            cause="Clients that are written from the model's metadata will misread it.",
            fix="Export the model again, with a signature that states its real outputs.",
            evidence=(wrong or misshapen)[:3],
        )
    else:
        yield passed(trial.subject, "Outputs are as declared")


def _wrong_row_counts(facts: Facts, trial: Trial) -> Iterator[str]:
    """For the answers that neither the reference nor an expected answer will be compared with."""
    expected = {each.request for served in facts.models for each in served.expectations}
    for exchange in trial.answered:
        request = exchange.request
        if request in expected or reference_for(facts, exchange).outputs is not None:
            continue
        sizes = request.row_counts
        got = {
            name: value.shape
            for name, value in exchange.first.reply.outputs.items()
            if _declares_rows(trial, name, sizes)
        }
        if not got or not sizes or any(sizes.intersection(shape[:1]) for shape in got.values()):
            continue
        first = first_axis(trial.model, trial.signature, request)
        is_free = any(spec.shape and spec.shape[0] is None for spec in trial.signature.outputs.values())
        if not is_free or (first and first.axis is Axis.BATCH and not selects_rows(trial.signature)):
            for name, shape in got.items():
                yield f"{name} has shape {list(shape)} for {describe(exchange.first)}"


def _declares_rows(trial: Trial, output: str, sizes: set[int]) -> bool:
    spec = trial.signature.outputs.get(output)
    return bool(spec and spec.shape and spec.shape[0] in (None, *sizes))


@AnswerCheck(
    "probe.finite", "Answers contain no NaN or infinity.", requires=("probe.answer", "model.weights")
)
def finite(trial: Trial) -> Iterator[Finding]:
    chosen = trial.chosen
    assert chosen
    given = chosen.request.origin is Origin.GIVEN
    judged = [exchange.first for exchange in (trial.answered if given else [chosen])]
    again = list(_sent_again(trial))
    if later := _holding(has_nan, again):
        yield failure(
            trial.subject,
            f"NaN in {listing(later)}, for a request whose first answer had none",
            cause="The model keeps state or draws random numbers, and some of those values lead to NaN. "
            "The server still reports success.",
            fix="Export a signature that keeps no state, with training=False. "
            "Find the first NaN with tf.debugging.enable_check_numerics().",
            evidence=[f"{name} holds NaN for a repeat of: {label}" for name, label in later.items()][:3],
        )
    elif nans := _holding(has_nan, judged):
        tried = f"all {len(trial.answered)} inputs tried" if len(trial.answered) > 1 else "the input tried"
        yield problem(
            Status.WARN if chosen.good else Status.FAIL,
            trial.subject,
            f"NaN in {listing(nans)}, for {'some inputs' if chosen.good else tried}",
            cause=f"{_nan_sources(trial)} The server still reports success.",
            fix="Find the first NaN with tf.debugging.enable_check_numerics()."
            + ("" if given else " If the model needs particular inputs, pass them with --inputs."),
            evidence=[f"{name} holds NaN for: {label}" for name, label in nans.items()][:3],
        )
    elif infinite := _holding(has_inf, [*judged, *again]):
        yield warning(
            trial.subject,
            f"Infinity in {listing(infinite)}",
            cause="It may be intended, as in masked scores. REST writes it as a bare Infinity, "
            "which strict JSON parsers reject.",
            fix="If it is not intended, look for a division by zero or an overflow.",
        )
    # Values of our own making may lie outside what the model is meant for.
    elif ours := _holding(has_nan, [call for call in trial.calls() if not call.transport.is_rest]):
        evidence = [f"{name} holds NaN for: {label}" for name, label in ours.items()][:3]
        yield passed(
            trial.subject, "Answers are finite, except for some inputs that we made up", evidence=evidence
        )
    else:
        yield passed(trial.subject, "Answers are finite")


def _nan_sources(trial: Trial) -> str:
    if sites := [site for op, site in trial.signature.needs.ops.items() if op in _MAY_GIVE_NAN]:
        return f"Some inputs give NaN in {listing(map(str, sites), 3)}."
    return "An op computed with a value outside its range, or with infinity."


def _sent_again(trial: Trial) -> Iterator[Call]:
    """Later calls with a request that first got no NaN. parity.protocols reports a NaN that only REST has."""
    first_calls = {exchange.request: exchange.first for exchange in trial.answered if exchange.good}
    stateful = bool(trial.signature.needs.stateful_outputs)
    for call in trial.calls():
        first = first_calls.get(call.request)
        if first and call is not first and (stateful or call.transport is first.transport):
            yield call


def _holding(holds: Callable[[Tensor], bool], calls: Sequence[Call]) -> dict[str, str]:
    """Each output for which `holds` is true, with the label of the first request where it is."""
    found: dict[str, str] = {}
    for call in calls:
        for name, value in call.reply.outputs.items():
            if name not in found and holds(value):
                found[name] = call.request.label
    return found


@Check("probe.rest", "Each signature can be called over REST too.", ("probe.answer", "parity.protocols"))
def rest(trial: Trial) -> Iterator[Finding]:
    calls = [exchange.rest for exchange in trial.exchanges if exchange.rest]
    failed = next((call for call in calls if not call.reply.ok), None)
    if failed and failed.reply.status == REST_TIMEOUT:
        yield skipped(trial.subject, "The request takes longer than the REST timeout", "performance.timeout")
    elif failed:
        yield _rest_problem(Status.FAIL, trial, failed, "REST refuses a request that gRPC answers")
    elif trial.rest_limit and not_for_rest(trial.signature):
        yield warning(
            trial.subject,
            "The signature can be called over gRPC only",
            Basis.MODEL,
            cause=f"{trial.rest_limit}.",
            fix="For REST clients, make those inputs and outputs float32 or int32, "
            "with tf.cast in the export script.",
        )
    elif trial.rest_limit:
        yield skipped(trial.subject, trial.rest_limit)
    elif trial.as_rows and not trial.as_rows.reply.ok and not _takes_one_example(trial, trial.as_rows):
        yield _rest_problem(
            Status.WARN, trial, trial.as_rows, 'REST works with "inputs", and not with "instances"'
        )
    elif not all(call.reply.valid_text for call in calls):
        yield warning(
            trial.subject,
            "The REST reply is not valid UTF-8",
            cause="A string output holds binary data, and the server copies it into the JSON unchecked.",
            fix="End the output's name in _bytes, so that the server sends it as base64.",
        )
    elif calls:
        yield passed(trial.subject, "Answers over REST")


def _takes_one_example(trial: Trial, call: Call) -> bool:
    """If the first axis is within one example, such as a sound, no client sends it as "instances"."""
    first = first_axis(trial.model, trial.signature, call.request)
    return first is not None and first.axis is Axis.ONE_EXAMPLE


def _rest_problem(status: Status, trial: Trial, call: Call, summary: str) -> Finding:
    known = call.reply.diagnosis
    cause = (
        known.cause if known else "The server cannot convert this request from JSON, or its answer to JSON."
    )
    fix = (known and known.fix) or "Call it over gRPC, or try an image of another TF Serving release."
    return problem(status, trial.subject, summary, cause=cause, fix=fix, evidence=[call])


@AnswerCheck("probe.api", "A classify or regress signature answers through that API.")
def api(trial: Trial) -> Iterator[Finding]:
    method = trial.signature.method
    if failed := [call for call in trial.api if not call.reply.ok]:
        only_predict = len(failed) == len(trial.api)
        outcome = "only Predict can call it" if only_predict else f"{failed[0].transport} fails"
        yield warning(
            trial.subject,
            f"The signature is labelled {method}, and {outcome}",
            cause=f"The {method} API needs one input of tf.Example records, "
            "and outputs of a fixed name and shape.",
            fix=f"Call it through Predict, or export it with tf.compat.v1.saved_model's {method} "
            "signature helper.",
            evidence=failed[:1],
        )
    elif trial.api:
        yield passed(trial.subject, f"Answers through the {method} API")
