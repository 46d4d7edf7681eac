"""Errors in the log of a server that otherwise did well."""

from collections.abc import Iterator

from validator.core.findings import SERVER, Basis, Finding, Status
from validator.core.report import LogNote
from validator.core.text import shorten
from validator.diagnosis.diagnosis import Entry, Kind
from validator.features.check import Check, diagnosed, passed, warning
from validator.launch.record import LaunchRecord

_MAX_NOTES = 50
_STATUSES = {Kind.FAULT: Status.FAIL, Kind.HARMLESS: Status.PASS}


@Check(
    "log.errors",
    "The server logs no error that the other checks do not explain.",
    ("server.ready", "server.ports"),
)
def errors(launch: LaunchRecord) -> Iterator[Finding]:
    if not launch.ready or launch.exit or launch.load_errors:
        return
    # A refused request leaves errors in the log, and another check reports it.
    if not all(call.reply.ok for trial in launch.trials for call in trial.calls()):
        return
    found = [entry for entry in launch.log if _is_of_concern(entry)]
    evidence = [entry.line for entry in found[:3]]
    if not found:
        yield passed(SERVER, "Nothing of concern in the log")
    elif known := found[0].diagnosis:
        yield diagnosed(Status.WARN, SERVER, known, Basis.LIVE, evidence)
    else:
        yield warning(
            SERVER,
            "The server logged an error that validate-serving does not recognize",
            cause="Every request was answered, so it may be harmless.",
            fix="Read the lines below.",
            evidence=evidence,
        )


def _is_of_concern(entry: Entry) -> bool:
    known = entry.diagnosis
    return known is None or (known.kind is Kind.FAULT and known.check != "flags.effect")


def log_notes(launch: LaunchRecord | None) -> tuple[LogNote, ...]:
    return tuple(map(_note, launch.log[:_MAX_NOTES])) if launch else ()


def _note(entry: Entry) -> LogNote:
    line, known = shorten(entry.line, 500), entry.diagnosis
    if known is None:
        return LogNote(
            Status.UNVERIFIED, line, entry.count, "An error that validate-serving does not recognize."
        )
    status = Status.WARN if entry.matters else _STATUSES.get(known.kind, Status.SKIP)
    return LogNote(status, line, entry.count, f"{known.summary} {known.cause}")
