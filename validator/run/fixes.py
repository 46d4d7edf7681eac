"""Trying the fixes that are changes to the deployment, for any command."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from validator.core.deployment import Change, Deployment
from validator.core.files import open_to_all
from validator.core.findings import Finding, Status
from validator.deployments.edits import apply_change
from validator.serving.flags import CommandLine


@dataclass(frozen=True)
class FixResult:
    """What the checks found for a changed deployment."""

    findings: Sequence[Finding]
    complete: bool  # it got far enough to show that a fix works
    further_fixes: tuple[str, ...] = ()  # those that proved to be needed once the first were applied


Retry = Callable[[Deployment], FixResult | None]
"""Runs a changed deployment. None if it could not be run."""


def is_fixable(finding: Finding) -> bool:
    change = finding.change
    return change is not None and (finding.status is Status.FAIL or change.try_for_warning)


def try_fixes(
    deployment: Deployment, findings: Sequence[Finding], retry: Retry, rounds: int, cmd: tuple[str, ...] = ()
) -> tuple[Deployment, FixResult | None]:
    """The deployment with the findings' changes, and its result. One fix may uncover the need for another.

    `cmd` is the image's CMD, which a flag would otherwise replace.
    """
    deployment = _changed(deployment, findings, cmd)
    applied, result = [finding.change for finding in findings], None
    further_fixes: tuple[str, ...] = ()
    for round_ in range(1, rounds + 1):
        result = retry(deployment)
        if result is None or round_ == rounds:
            break
        remaining = [each for each in result.findings if is_fixable(each) and each.change not in applied]
        further = _changed(deployment, remaining, cmd)
        if further == deployment:
            break
        deployment = further
        applied += (finding.change for finding in remaining)
        further_fixes += tuple(dict.fromkeys(finding.fix for finding in remaining if finding.fix))
    return deployment, result and replace(result, further_fixes=further_fixes)


def fix_worked(finding: Finding, before: Sequence[Finding], result: FixResult | None) -> bool | None:
    """True if the finding is gone, and only failures with another cause remain. None if not known."""
    if result is None:
        return None
    unrelated = {(old.id, old.subject) for old in before if old.status is Status.FAIL and not old.change}
    for new in result.findings:
        if new.id == finding.id and new.status is finding.status:
            return False
        if new.status is Status.FAIL and (new.id, new.subject) not in unrelated:
            return False
    is_in_doubt = any(new.id == finding.id and new.status is Status.UNVERIFIED for new in result.findings)
    return True if result.complete and not is_in_doubt else None


def with_edited_files(
    deployment: Deployment, line: CommandLine, folder: Path, cmd: tuple[str, ...]
) -> Deployment:
    """Where a fix edits a config file, its flag names an edited copy in `folder`."""
    changes = []
    for flag, text in deployment.config_texts.items():
        copy, old = folder / flag, line.last(flag)
        copy.write_text(text, errors="surrogateescape")
        open_to_all(copy)
        changes.append(Change((f"--{flag}={copy}",), (old.text,) if old else ()))
    return _applied(deployment, changes, cmd)


def _changed(deployment: Deployment, findings: Sequence[Finding], cmd: tuple[str, ...]) -> Deployment:
    return _applied(deployment, filter(None, (finding.change for finding in findings)), cmd)


def _applied(deployment: Deployment, changes: Iterable[Change], cmd: tuple[str, ...]) -> Deployment:
    for change in changes:
        if change.add_flags and not deployment.flags:
            deployment = replace(deployment, flags=cmd)
        deployment = apply_change(change, deployment)
    return deployment
