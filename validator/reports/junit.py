"""JUnit XML as GitLab and Jenkins read it: a suite for each run and a case for each finding."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from validator.core.findings import Finding, Status
from validator.core.report import Comparison, ModelRow, Report, Verdict
from validator.reports import runs, wording
from validator.reports.text import plain

_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error"}


def render(result: Report | Comparison) -> str:
    root = Element("testsuites", name="validate-serving")
    for run in runs.named(result):
        # GitLab drops cases with the same class and name, whatever their suite.
        root.append(
            _suite(run.name, run.report, prefix=f"{run.name}." if isinstance(result, Comparison) else "")
        )
    _count(root, _COUNTS)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _suite(name: str, report: Report, prefix: str) -> Element:
    suite = Element("testsuite", name=plain(name))
    for finding in report.checks:
        title = f"{finding.id} [{finding.subject}]" if finding.subject else finding.id
        case = SubElement(suite, "testcase", classname=plain(prefix + finding.family), name=plain(title))
        _outcome(case, finding, report)
    for row in report.models if len(report.models) > 1 else ():
        case = SubElement(suite, "testcase", classname=plain(prefix + "models"), name=plain(row.name))
        _model_outcome(case, row, report)
    if report.exit_code and not any(wording.blocks(finding, report) for finding in report.checks):
        # The job fails although every finding is waived, so the tests must not all look fine.
        case = SubElement(suite, "testcase", classname=plain(prefix + "run"), name="verdict")
        message = f"{report.verdict}: {wording.tally(report)}"
        SubElement(case, "failure" if report.exit_code == 1 else "error", message=message).text = message
    _count(suite, {**_COUNTS, "skipped": "skipped"})
    return suite


def _outcome(case: Element, finding: Finding, report: Report) -> None:
    # GitLab shows an element's text and Jenkins its message, so the summary is in both.
    text = "\n".join(map(plain, wording.details_of(wording.FindingGroup((finding,)))))
    if wording.blocks(finding, report):
        tag = "error" if finding.status is Status.UNVERIFIED else "failure"
        SubElement(case, tag, message=plain(finding.summary), type=finding.status.value).text = text
    elif finding.waived or finding.status not in (Status.PASS, Status.WARN):
        SubElement(case, "skipped", message=plain(finding.waived or finding.summary)).text = text
    else:  # JUnit has no warnings
        SubElement(case, "system-out").text = f"Warning: {text}" if finding.status is Status.WARN else text


def _model_outcome(case: Element, row: ModelRow, report: Report) -> None:
    text = f"Verdict: {row.verdict}"
    if row.verdict is Verdict.PASS:
        SubElement(case, "system-out").text = text
        return
    blocking = "failure" if row.verdict is Verdict.FAIL else "error"
    SubElement(case, blocking if report.exit_code else "skipped", message=text).text = text


def _count(element: Element, tags: dict[str, str]) -> None:
    for attribute, tag in tags.items():
        element.set(attribute, str(sum(1 for _ in element.iter(tag))))
