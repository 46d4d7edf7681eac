"""A check that the user asked for and that did not run is a gap, and no pass."""

from collections.abc import Sequence
from dataclasses import replace

from validator.checks.catalogue import DECLARED
from validator.checks.check import passed, problem
from validator.checks.verdict import exit_code, with_waivers
from validator.core.findings import SERVER, Finding, Status
from validator.core.options import Options, covering
from validator.core.text import listing
from validator.facts.facts import Facts

_EXPECTED = "parity.expected"

REPORTS_ONLY_TROUBLE = frozenset(
    (
        "model.layout",
        "model.tags",
        "model.permissions",
        "model.links",
        "model.variables",
        "model.tables",
        "model.assets",
        "model.warmup",
        "model.init",
        "model.python",
        "model.files",
        "image.available",
        "image.architecture",
        "image.entrypoint",
        "platform.kernels",
        "platform.pinned",
        "xla.compiles",
        "xla.unused",
        "env.devices",
        "env.model",
        "env.unread",
        "env.leak",
        "server.finished",
        "performance.timeout",
        "performance.reply_size",
    )
)
"""These run on every model that is served, and give no finding when all is well."""


def with_gaps(findings: Sequence[Finding], facts: Facts) -> list[Finding]:
    """The findings, with those that `--select` and `--expect` need in order to explain an exit 3."""
    options = facts.options
    if not (options.select or options.expect) or exit_code(with_waivers(findings, options), options):
        return list(findings)
    found = [*findings, *_silent_passes(findings, facts)]
    ran = {finding.id for finding in found if finding.status is not Status.SKIP}
    found = [_as_gap(finding) if _is_gap(finding, ran, options) else finding for finding in found]
    if options.expect and options.counts(_EXPECTED) and all(finding.id != _EXPECTED for finding in found):
        found.append(_not_run(_EXPECTED, "The expected answers were not compared", "No request was sent."))
    elif options.select and not _has_selected_result(found, options) and not _is_the_standard(facts):
        first = next(check.id for check in DECLARED if covering(options.select, check.id))
        cause = f"{listing(options.select)} had nothing to check, with this model and these options."
        found = [finding for finding in found if finding.id != first]
        found.append(_not_run(first, "No selected check ran", cause))
    return found


def _has_selected_result(findings: Sequence[Finding], options: Options) -> bool:
    results = (finding for finding in findings if finding.status is not Status.SKIP)
    return any(covering(options.select, finding.id) for finding in results)


def _is_the_standard(facts: Facts) -> bool:
    """The first of several images has nothing to be compared with. The others' runs check it."""
    is_first = facts.job.several_images and facts.first_image is None
    return is_first and bool(covering(facts.options.select, "parity.images"))


def _silent_passes(findings: Sequence[Finding], facts: Facts) -> list[Finding]:
    """So that a selection of only such checks shows that they ran."""
    if _has_selected_result(findings, facts.options):
        return []
    reported = {finding.id for finding in findings}
    return [
        replace(passed(SERVER, "Nothing wrong was found", None), id=check)
        for check in sorted(REPORTS_ONLY_TROUBLE - reported)
        if covering(facts.options.select, check)
        and (facts.answered or (check.startswith("model.") and facts.models))
    ]


def _is_gap(finding: Finding, ran: set[str], options: Options) -> bool:
    """A check that is named must run on every signature. One of a selected family must run at all."""
    if finding.status is not Status.SKIP or not options.counts(finding.id):
        return False
    if finding.id in options.select or (finding.id == _EXPECTED and options.expect):
        return finding.id not in ran or finding.scope.signature is not None
    turned_off = finding.id == "parity.reference" and not options.reference
    return bool(options.select) and finding.id not in ran and not turned_off


def _as_gap(skip: Finding) -> Finding:
    option = "--expect" if skip.id == _EXPECTED else "--select"
    reason = f", because of {skip.blocked_by}" if skip.blocked_by else ""
    return replace(
        skip,
        status=Status.UNVERIFIED,
        cause=f"{option} asks for this check, and it was skipped{reason}.",
        fix=f"Correct what stopped the check from running, or pass --allow-unverified {skip.id}.",
        blocked_by=None,
    )


def _not_run(check: str, summary: str, cause: str) -> Finding:
    fix = "Give the model and the options that the check needs, or select another. --list-checks shows them."
    return replace(problem(Status.UNVERIFIED, SERVER, summary, None, cause=cause, fix=fix), id=check)
