"""Gaps: checks that the user asked for and that did not run. They are unverified."""

from collections.abc import Container, Sequence
from dataclasses import replace
from operator import attrgetter

from validator.core.findings import SERVER, Finding, Status
from validator.core.options import Options, covering
from validator.core.text import listing
from validator.features.check import Check, passed, unverified
from validator.features.facts import Facts
from validator.run.catalogue import CHECKS
from validator.run.verdict import exit_code, with_waivers


def with_gaps(findings: Sequence[Finding], facts: Facts) -> list[Finding]:
    """The findings, with those that explain an exit 3 for a check that was selected or asked for."""
    options = facts.options
    asked = {check.id: option for check in CHECKS if (option := _option_that_asks(check, options))}
    if not (options.select or asked) or exit_code(with_waivers(findings, options), options):
        return list(findings)
    found = [*findings, *_silent_passes(findings, facts)]
    ran = {finding.id for finding in found if finding.status is not Status.SKIP}
    found = [
        _as_gap(finding, asked.get(finding.id, "--select"))
        if _is_gap(finding, ran, asked, options)
        else finding
        for finding in found
    ]
    if absent := [check for check in asked if all(finding.id != check for finding in found)]:
        for check in absent:
            summary = f"{asked[check]} asks for this check, and it did not run"
            found.append(_not_run(check, summary, "The run gave it nothing to check."))
    elif options.select and not _has_selected_result(found, options):
        first = next(check.id for check in CHECKS if covering(options.select, check.id))
        cause = f"{listing(options.select)} had nothing to check, with this model and these options."
        found = [finding for finding in found if finding.id != first]
        found.append(_not_run(first, "No selected check ran", cause))
    return found


def _option_that_asks(check: Check, options: Options) -> str | None:
    given = [path.rpartition(".")[2] for path in check.asked_by if _is_set(attrgetter(path)(options))]
    return f"--{given[0].replace('_', '-')}" if given and options.counts(check.id) else None


def _is_set(value: object) -> bool:
    """Zero counts as set, as in --max-drift 0."""
    return bool(value) or (value == 0 and value is not False)


def _has_selected_result(findings: Sequence[Finding], options: Options) -> bool:
    results = (finding for finding in findings if finding.status is not Status.SKIP)
    return any(covering(options.select, finding.id) for finding in results)


def _silent_passes(findings: Sequence[Finding], facts: Facts) -> list[Finding]:
    """A pass for each selected check that reports only problems, and found none."""
    if _has_selected_result(findings, facts.options):
        return []
    reported = {finding.id for finding in findings}
    return [
        replace(passed(SERVER, "Nothing wrong was found", None), id=check.id)
        for check in CHECKS
        if covering(facts.options.select, check.id)
        and check.id not in reported
        and check.silence_passes(facts)
    ]


def _is_gap(finding: Finding, ran: set[str], asked: Container[str], options: Options) -> bool:
    """A check that is named must run on every signature. One of a selected family must run at all."""
    if finding.status is not Status.SKIP or not options.counts(finding.id):
        return False
    if finding.id in options.select or finding.id in asked:
        return finding.id not in ran or finding.scope.signature is not None
    turned_off = any(check.id == finding.id and check.turned_off(options) for check in CHECKS)
    return bool(options.select) and finding.id not in ran and not turned_off


def _as_gap(skip: Finding, option: str) -> Finding:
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
    return replace(unverified(SERVER, summary, None, cause=cause, fix=fix), id=check)
