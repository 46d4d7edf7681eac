"""`explain`: the cause and the fix for a log or an error reply."""

from typing import BinaryIO

from validator.core.redact import redact
from validator.core.report import CommandName, Report, Target, Verdict
from validator.core.text import counted
from validator.diagnosis.stream import LogReader
from validator.features.log.explain import judge_log


def explain(stream: BinaryIO, name: str) -> Report:
    """Read the stream to its end. `name` is what to call it. Raises UsageError if it cannot be read."""
    reader = LogReader(name)
    reader.read(stream)
    findings = judge_log(reader)
    verdict = Verdict.of(findings)
    notes = [f"Read {counted(reader.lines, 'line')} of {name}."]
    if verdict is Verdict.PASS:
        notes.append(
            "A clean log does not show that requests work: many faults appear only at the first one."
        )
    report = Report(verdict, verdict.exit_code, findings, CommandName.EXPLAIN, Target(notes=tuple(notes)))
    return redact(report, {})
