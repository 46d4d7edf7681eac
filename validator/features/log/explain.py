"""Judging a log that the user gives, with no server to ask."""

from collections import Counter
from dataclasses import replace

from validator.core.findings import Basis, Finding, Status
from validator.core.text import shorten
from validator.diagnosis.diagnosis import Entry, Kind
from validator.diagnosis.stream import LogReader

_LOG = "log.errors"
_FAILURES = (Kind.FAULT, Kind.REQUEST)


def judge_log(reader: LogReader) -> tuple[Finding, ...]:
    """`reader` has read its stream to the end."""
    entries = reader.triage.entries()
    failures = [entry.diagnosis for entry in entries if entry.diagnosis and entry.diagnosis.kind in _FAILURES]
    root = failures[0].check if failures else None
    findings = [_finding(entry, root) for entry in entries] or [_nothing_known(reader)]
    if reader.cut_short:
        summary = f"The gzip file is cut short: whatever followed line {reader.lines:,} was not read."
        findings.append(Finding(_LOG, "end of file", Status.UNVERIFIED, summary, fix="Copy the file again."))
    return _unique(findings)


def _finding(entry: Entry, root: str | None) -> Finding:
    subject = f"line {entry.number}"
    evidence = (entry.line, f"{entry.count:,} such lines") if entry.count > 1 else (entry.line,)
    diagnosis = entry.diagnosis and entry.diagnosis.with_batching()
    if diagnosis is None:
        summary = "An error that validate-serving does not recognize."
        fix = "Read the lines before it, and search the issues of TensorFlow and TF Serving for its text."
        return Finding(_LOG, subject, Status.UNVERIFIED, summary, Basis.LIVE, fix=fix, evidence=evidence)
    if diagnosis.kind in _FAILURES:
        status = Status.FAIL
    elif diagnosis.kind is Kind.HARMLESS:
        status = Status.WARN if entry.matters else Status.PASS
    elif root:
        status = Status.SKIP
    else:  # a consequence, whose cause is not in this text
        status = Status.FAIL if diagnosis.fatal_at_start else Status.UNVERIFIED
    return Finding(
        id=diagnosis.check,
        subject=subject,
        status=status,
        summary=diagnosis.summary,
        basis=Basis.LIVE,
        cause=diagnosis.cause,
        fix=None if status is Status.SKIP else diagnosis.fix,
        evidence=evidence,
        blocked_by=root if status is Status.SKIP else None,
    )


def _nothing_known(reader: LogReader) -> Finding:
    if reader.beginning:
        summary = (
            "validate-serving recognizes no message in this text, so it cannot say whether the server works."
        )
    else:
        summary = "There is nothing to explain: the input is empty."
    fix = "Give the whole log or the error reply. The server logs to standard error: docker logs NAME 2>&1"
    evidence = (shorten(reader.beginning, 200),) if reader.beginning else ()
    return Finding(_LOG, reader.name, Status.UNVERIFIED, summary, fix=fix, evidence=evidence)


def _unique(findings: list[Finding]) -> tuple[Finding, ...]:
    """A very long line is read in pieces, and so can give one check several findings."""
    seen: Counter[tuple[str, str]] = Counter()
    result = []
    for finding in findings:
        seen[finding.id, finding.subject] += 1
        nth = seen[finding.id, finding.subject]
        result.append(finding if nth == 1 else replace(finding, subject=f"{finding.subject} ({nth})"))
    return tuple(result)
