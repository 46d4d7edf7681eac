"""Whether the model takes every value that it declares, and asks for no more than it uses."""

import re
from collections.abc import Iterator

from validator.calls.trial import Call, Trial
from validator.core.findings import Finding
from validator.core.text import listing
from validator.features.check import Check, FileCheck, Uses, failure, passed, warning
from validator.features.facts import Facts
from validator.inputs.invent.edges import EdgeKind, Field, id_makers, needless_features

_NO_ROW = re.compile(r"indices\S* ==? (-?\d+) (?:is not in|out of range) \[0, (\d+)\)")
_ALLOW_UNKNOWN = (
    "In the export script, give unknown keys an id and a row of the embedding: num_oov_indices=1 in Keras, "
    "or num_oov_buckets=1 elsewhere."
)
_PARSE_SPEC = "In the export script, take {} out of the parse spec, and export again."


@FileCheck("model.features", "Every feature that a tf.Example must hold is used.")
def features(facts: Facts) -> Iterator[Finding]:
    for subject, served, signature in facts.signatures():
        if names := listing(needless_features(served.model, signature)):
            yield warning(
                subject,
                f"Every record must hold {names}, which no output uses",
                cause="The parse spec was probably copied from training, where records have a label. "
                "The server refuses a record without it.",
                fix=_PARSE_SPEC.format(names),
            )


@Check(
    "probe.edges",
    "The model answers the first and last key of each lookup table, and a key that is in none.",
    ("probe.answer",),
    uses=Uses.MANY_REQUESTS,
)
def edges(facts: Facts) -> Iterator[Finding]:
    for trial in facts.trials:
        if finding := _small_embedding(trial) or _unknown_keys(trial):
            yield finding
        elif answered := [each.request.label for each in trial.edges if each.first.reply.ok]:
            refused = [f"only a guess: {each.first}" for each in trial.edges if not each.first.reply.ok]
            summary = "No fault at the edges of its inputs"
            yield passed(trial.subject, summary, evidence=[*answered[:6], *refused[:2]])


def models_fault(trial: Trial, call: Call) -> tuple[str, str] | None:
    """The cause and the fix, if the refusal of a request is to be mended in the export script."""
    if finding := lacking_row(trial, call):
        return f"{finding.summary}. {finding.cause}", finding.fix or ""
    if (missing := _missing_id(call)) and missing[0] < 0 and (names := _computed(trial, call, missing[1])):
        cause = f"A key in {listing(names)} is not in the model's lookup table, which gives it the id -1."
        return cause, f"{_ALLOW_UNKNOWN} Or send only the table's keys."
    feature = call.reply.diagnosis.details.get("feature") if call.reply.diagnosis else None
    if feature and feature in needless_features(trial.model, trial.signature):
        cause = f"The model requires the feature {feature}, though no output uses it."
        return cause, _PARSE_SPEC.format(feature)
    return None


def _small_embedding(trial: Trial) -> Finding | None:
    """A request with one edge names the input best."""
    alone = [exchange.first for exchange, edges in trial.edges.items() if len(edges) == 1]
    calls = {_missing_id(call): call for call in (*trial.calls(), *reversed(alone))}
    return next(filter(None, (lacking_row(trial, call) for call in reversed(calls.values()))), None)


def lacking_row(trial: Trial, call: Call) -> Finding | None:
    if not (missing := _missing_id(call)) or missing[0] < 0:
        return None
    number, rows = missing
    if not (names := _computed(trial, call, rows)):
        return None
    return failure(
        trial.subject,
        f"The embedding of {' or '.join(names)} is too small",
        cause=f"The model itself turns a valid input into the id {number}, and the embedding has "
        f"{rows} rows, for the ids 0 to {rows - 1}.",
        fix="In the export script, give the embedding a row for every id, those for padding and unknown keys "
        "too. After a Keras lookup layer, that is input_dim=lookup.vocabulary_size(). Then train it again.",
        evidence=[call],
    )


def _missing_id(call: Call) -> tuple[int, int] | None:
    """The id that an embedding has no row for, and its number of rows."""
    match = _NO_ROW.search(call.reply.error)
    return (int(match[1]), int(match[2])) if match else None


def _computed(trial: Trial, call: Call, rows: int) -> list[str]:
    """The fields from which the model may have computed the id. Empty if the request may have held it."""
    sent = [edge for each, edges in trial.edges.items() if each.first is call for edge in edges]
    if len(sent) == 1 and sent[0].kind is EdgeKind.LAST and sent[0].field in _fields_with_known_keys(trial):
        return [str(sent[0].field)]  # only the key differs from an answered request, whatever the graph does
    makers = id_makers(trial.model, trial.signature, rows)
    changed = {str(edge.field) for edge in sent}
    suspects = {name: maker for name, maker in makers.items() if name in changed or not changed}
    return list(suspects) if all(suspects.values()) else []


def _fields_with_known_keys(trial: Trial) -> set[Field]:
    """Those in which the model answered a key of its own table."""
    answered = (edge for each, edges in trial.edges.items() if each.first.reply.ok for edge in edges)
    return {edge.field for edge in answered if edge.kind in (EdgeKind.FIRST, EdgeKind.LAST)}


def _unknown_keys(trial: Trial) -> Finding | None:
    """Only where a known key in the same place was answered, so that the key is what is refused."""
    takes_known = _fields_with_known_keys(trial)
    refused = {
        str(edge.field): exchange.first
        for exchange, (edge, *others) in trial.edges.items()
        if edge.kind is EdgeKind.UNKNOWN and edge.field in takes_known
        if not others and not exchange.first.reply.ok
    }
    if not refused:
        return None
    return warning(
        trial.subject,
        f"An unknown key in {listing(refused)} is an error",
        cause="The model has no place for a key that it was not trained on. "
        "One new value fails the whole request, with all of its rows.",
        fix=f"{_ALLOW_UNKNOWN} If it is meant to refuse them, pass --ignore probe.edges.",
        evidence=list(refused.values())[:3],
    )
