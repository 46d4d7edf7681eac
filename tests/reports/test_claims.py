"""A report says what was not compared, and claims no more than was checked."""

import io
from dataclasses import replace

import pytest

from validator.core.findings import Finding, Status
from validator.core.report import Report, Verdict
from validator.reports.terminal import print_report
from validator.reports.wording import headline

ANSWERS = Finding("probe.answer", "m/1/a", Status.PASS, "Answers")
AGREES = Finding("parity.reference", "m/1/a", Status.PASS, "Agrees")
PARTLY = replace(AGREES, summary="Agrees, except that z is random", partial=True)
SKIPPED = Finding("parity.reference", "m/1/b", Status.SKIP, "No reference in Python: it took too long")
WARNS = Finding("probe.rows", "m/1/a", Status.WARN, "Rows are mixed")


def report_of(*findings):
    return Report(Verdict.PASS, 0, findings)


@pytest.mark.parametrize(
    ("findings", "said"),
    [
        ((ANSWERS, AGREES), "The server's answers match TensorFlow's in Python."),
        ((ANSWERS, AGREES, SKIPPED), "Python, where they were compared."),
        ((ANSWERS, PARTLY), "Python, where they were compared."),
        ((ANSWERS, SKIPPED), "Its answers were not compared with a reference."),
        ((ANSWERS, SKIPPED, replace(AGREES, id="parity.expected")), "match the expected ones."),
        ((ANSWERS, AGREES, WARNS), "The server answers, with warnings."),
        ((ANSWERS, AGREES, replace(WARNS, waived="ignored")), "with warnings that were waived."),
        ((), "No check failed."),
    ],
)
def test_the_closing_line(findings, said):
    assert headline(report_of(*findings)).endswith(said)


@pytest.mark.parametrize("finding", [SKIPPED, PARTLY])
def test_the_default_report_says_why_something_was_not_compared(finding):
    file = io.StringIO()
    print_report(report_of(ANSWERS, finding), file)
    assert f"parity.reference ({finding.subject}): {finding.summary}" in " ".join(file.getvalue().split())
