"""What the formats for people say about findings, so that they all say the same."""

from collections import Counter
from dataclasses import dataclass

from validator.core.findings import ALLOWED_UNVERIFIED, Basis, Finding, Status
from validator.core.report import CommandName, Comparison, Report, Verdict
from validator.core.text import listing

WORST_FIRST = (Status.FAIL, Status.UNVERIFIED, Status.WARN, Status.PASS, Status.SKIP)
WAIVED = "waived"
BLOCKED = "blocked"
LAUNCH = "How the server was started, and what the test models showed"
QUIET = (Status.PASS, Status.SKIP)
_COUNTED = {
    Status.FAIL: "failed",
    Status.UNVERIFIED: "unverified",
    Status.WARN: "warned",
    Status.PASS: "passed",
    Status.SKIP: "skipped",
}
_COUNTED_IN_A_LOG = {
    Status.PASS: "harmless",
    Status.UNVERIFIED: "unexplained",
    Status.SKIP: "secondary",
}
BASES = {
    Basis.LIVE: "the running server",
    Basis.SIMULATED: "the simulated GPU",
    Basis.BINARY: "the image's files",
    Basis.MODEL: "the model's files",
    Basis.RELEASE: "the release number",
}
_STANDARDS = {"parity.expected": "the expected ones", "parity.reference": "TensorFlow's in Python"}
_AGAINST_BASELINE = {
    "model.baseline": "signatures",
    "update.clients": "old clients' requests",
    "update.drift": "drift",
}
_HEADLINES = {
    (CommandName.VALIDATE, Verdict.FAIL): "This deployment is broken.",
    (CommandName.VALIDATE, Verdict.UNVERIFIED): "Nothing failed, but not everything could be checked.",
    (CommandName.EXPLAIN, Verdict.PASS): "No fault in this text.",
    (CommandName.EXPLAIN, Verdict.FAIL): "The likeliest root cause is listed first.",
    (CommandName.EXPLAIN, Verdict.UNVERIFIED): "No known fault, but not everything could be explained.",
}


@dataclass(frozen=True)
class FindingGroup:
    """Findings of one check with the same outcome, cause and fix: one thing to read and to do."""

    findings: tuple[Finding, ...]

    @property
    def first(self) -> Finding:
        return self.findings[0]

    @property
    def label(self) -> str:
        return label_of(self.first)

    @property
    def subjects(self) -> list[str]:
        return [finding.subject for finding in self.findings if finding.subject]

    @property
    def summaries(self) -> list[str]:
        if len({finding.summary for finding in self.findings}) == 1:
            return [self.first.summary]
        return [f"{finding.subject}: {finding.summary}" for finding in self.findings]

    @property
    def evidence(self) -> list[str]:
        return list(dict.fromkeys(line for finding in self.findings for line in finding.evidence))

    @property
    def waiver(self) -> str | None:
        """Why it does not count, and what it would otherwise be."""
        reason, status = self.first.waived, self.first.status
        return f"{reason} (was {status})" if reason and reason != ALLOWED_UNVERIFIED else reason

    @property
    def fix_outcome(self) -> str | None:
        """What came of trying the fix."""
        verified = "verified on the simulated GPU" if self.first.basis is Basis.SIMULATED else "verified"
        return {True: verified, False: "tried, did not help", None: None}[self.first.fix_verified]

    @property
    def fix_label(self) -> str:
        return f"Fix ({self.fix_outcome})" if self.fix_outcome else "Fix"


def distinct(report: Report) -> list[Finding]:
    """Without those of a signature that only repeats another."""
    return [finding for finding in report.checks if not finding.same_as]


def groups_of(report: Report) -> list[FindingGroup]:
    """The worst first and the waived last. `explain` has grouped and ordered its findings already."""
    if report.command == CommandName.EXPLAIN:
        return [FindingGroup((finding,)) for finding in report.checks]
    alike: dict[object, list[Finding]] = {}
    for each in distinct(report):
        advice = (each.cause, each.fix, each.fix_verified, each.fix_command)
        alike.setdefault((each.id, each.status, each.waived, each.blocked_by, advice), []).append(each)
    groups = (FindingGroup(tuple(findings)) for findings in alike.values())
    return sorted(groups, key=lambda group: (bool(group.first.waived), WORST_FIRST.index(group.first.status)))


def needs_attention(finding: Finding) -> bool:
    return finding.status not in QUIET or bool(finding.waived)


def is_shown(finding: Finding, report: Report) -> bool:
    """Whether a short report spells the finding out. Outside validation, the passes are the answer."""
    return needs_attention(finding) or (
        finding.status is Status.PASS and report.command != CommandName.VALIDATE
    )


def not_shown(report: Report) -> list[Finding]:
    return [finding for finding in distinct(report) if not is_shown(finding, report)]


def blocks(finding: Finding, report: Report) -> bool:
    """Whether the finding is a reason for an exit code other than 0."""
    if finding.waived or report.exit_code == 0:
        return False
    if finding.status is Status.WARN:  # only under --strict, which shows as exit 1 with no failure
        failed = any(each.status is Status.FAIL and not each.waived for each in report.checks)
        return report.exit_code == 1 and not failed
    return finding.status not in QUIET


def label_of(finding: Finding) -> str:
    return WAIVED if finding.waived else finding.status.value


def details_of(group: FindingGroup) -> list[str]:
    """The whole of a group as labelled lines, for formats that take only plain text."""
    first = group.first
    labelled = [
        ("Cause", first.cause),
        (group.fix_label, first.fix),
        ("Run", first.fix_command),
        ("Blocked by", first.blocked_by),
        ("Waived", first.waived),
        *(("Evidence", line) for line in group.evidence),
    ]
    return [*group.summaries, *(f"{label}: {text}" for label, text in labelled if text)]


def outcome(result: Report | Comparison) -> str:
    """The word of a heading: the verdict, unless --strict gives exit 1 where nothing failed."""
    return BLOCKED if result.exit_code == 1 and result.verdict is not Verdict.FAIL else result.verdict.value


def tone(result: Report | Comparison) -> Status:
    """The status whose color and mark go with that word."""
    return Status.FAIL if outcome(result) == BLOCKED else Status(result.verdict.value)


def headline(result: Report | Comparison) -> str:
    """The sentence that follows the verdict."""
    if isinstance(result, Comparison):
        return _how_many(result)
    if (result.command, result.verdict) == (CommandName.VALIDATE, Verdict.PASS):
        return _what_passed(result) + _against_baseline(result)
    return _HEADLINES.get((result.command, result.verdict), "")


def _how_many(result: Comparison) -> str:
    """It starts with the number that belongs to the verdict."""
    verdicts = Counter(map(outcome, result.runs))
    kind = "images" if len(result.models) <= 1 else "models" if len(result.by_image) == 1 else "runs"
    outcomes = {
        Verdict.FAIL: "failed",
        BLOCKED: "had warnings",
        Verdict.UNVERIFIED: "could not be fully checked",
        Verdict.PASS: "passed",
    }
    worst = outcome(result)
    first = f"{verdicts.pop(worst, 0)} of {len(result.runs)} {kind} {outcomes[worst]}"
    others = [f"{verdicts[verdict]} {words}" for verdict, words in outcomes.items() if verdicts[verdict]]
    return ", ".join([first, *others]) + "."


def _what_passed(report: Report) -> str:
    """No more than the checks show: a model can agree with Python and still be badly trained."""
    answered = [each for each in report.checks if each.id == "probe.answer" and each.status is Status.PASS]
    if not answered:
        return "No check failed."
    if any(finding.status is Status.WARN and not finding.waived for finding in report.checks):
        return "The server answers, with warnings."
    if any(finding.status is Status.WARN for finding in report.checks):
        return "The server answers, with warnings that were waived."
    for check, standard in _STANDARDS.items():
        findings = [finding for finding in report.checks if finding.id == check]
        agreed = [finding for finding in findings if finding.status is Status.PASS]
        if agreed:
            everywhere = len(agreed) == len(findings) and len(agreed) >= len(answered)
            whole = everywhere and not any(finding.partial for finding in agreed)
            version = " for the new version" if _against_baseline(report) else ""
            where = "" if whole else ", where they were compared"
            return f"The server's answers{version} match {standard}{where}."
    standard = "TensorFlow in Python" if _against_baseline(report) else "a reference"
    return f"The server answers. Its answers were not compared with {standard}."


def _against_baseline(report: Report) -> str:
    ran = {each.id for each in report.checks if each.status in (Status.PASS, Status.WARN)}
    compared = [words for check, words in _AGAINST_BASELINE.items() if check in ran]
    return f" Compared with --baseline: {listing(compared)}." if compared else ""


def tally(result: Report | Comparison) -> str:
    """`Checks: 1 failed, 12 passed. Exit 1.`, with the reason when the exit code is not the verdict's."""
    checks = [finding for run in runs_of(result) for finding in distinct(run)]
    counts = Counter(finding.status for finding in checks if not finding.waived)
    words = dict(_COUNTED)
    label = "Checks: "
    if isinstance(result, Report) and result.command == CommandName.EXPLAIN:
        words |= _COUNTED_IN_A_LOG
        label = ""
    parts = [f"{counts[status]} {words[status]}" for status in WORST_FIRST if counts[status]]
    if waived := sum(bool(finding.waived) for finding in checks):
        parts.append(f"{waived} waived")
    reason = ""
    if result.exit_code != result.verdict.exit_code:
        if result.exit_code == 1 and counts[Status.WARN]:
            reason = ", because --strict makes warnings block"
        elif waived:
            reason = ", after the waivers"
    counted = f"{label}{', '.join(parts)}. " if parts else ""
    return f"{counted}Exit {result.exit_code}{reason}."


def runs_of(result: Report | Comparison) -> tuple[Report, ...]:
    return result.runs if isinstance(result, Comparison) else (result,)
