"""A verdict for each model that one server is told to load."""

from collections.abc import Sequence

from validator.core.findings import Finding, Subject
from validator.core.report import ModelRow, Verdict
from validator.features.facts import Facts


def model_table(facts: Facts, findings: Sequence[Finding]) -> tuple[ModelRow, ...]:
    """A finding about the whole server counts for each model. A model that never answered cannot pass."""
    names = (*(served.name for served in facts.models), *(error.subject.model for error in facts.errors))
    return tuple(_row(name, facts, findings) for name in sorted({name for name in names if name is not None}))


def _row(name: str, facts: Facts, findings: Sequence[Finding]) -> ModelRow:
    verdict = Verdict.of(finding for finding in findings if finding.scope.overlaps(Subject(name)))
    if verdict is Verdict.PASS and not any(subject.model == name for subject in facts.answered):
        verdict = Verdict.UNVERIFIED
    versions = [served for served in facts.models if served.name == name]
    expected = sum(len(served.expectations) for served in versions)
    return ModelRow(name, verdict, sum(len(served.requests) for served in versions) - expected, expected)
