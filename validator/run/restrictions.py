"""Finding which of a deployment file's restrictions stops the server, by trying without them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from validator.core.deployment import Restriction, Restricts
from validator.core.findings import SERVER, Basis, Finding, Status
from validator.core.text import listing
from validator.features.check import failure, skipped
from validator.features.facts import Facts
from validator.features.wiring.checks import restrictions as check
from validator.run.judge import in_order, judge
from validator.runtimes.restrictions import tmpfs

Changes = dict[Restriction, Restriction | None]
"""What to try in place of each restriction. None leaves it out."""

_FIXES = {
    Restricts.READ_ONLY_ROOT: "Mount a tmpfs or an emptyDir on the folder that is written to, or remove it.",
    Restricts.WORKDIR: "Write absolute paths, or correct the folder.",
    Restricts.CAP_DROP: "Add back the capability that is needed.",
    Restricts.PIDS_LIMIT: "Raise it to 1000 or more: each thread counts, and a larger machine has more.",
    Restricts.ULIMIT: "Raise it.",
    Restricts.SHM_SIZE: "Raise it.",
}
_LARGE_SHM = str(64 << 30)  # only what is written takes memory


def with_restrictions_blamed(
    facts: Facts, findings: Sequence[Finding], run_with: Callable[[tuple[Restriction, ...]], Facts]
) -> Sequence[Finding]:
    """If the server gets further without some restrictions, report those, and skip what they caused."""
    failures = [one for one in findings if one.status is Status.FAIL and one.basis is Basis.LIVE]
    died = facts.launch and facts.launch.exit
    works = facts.answered and not died and not facts.faults
    if works or not failures or (died and died.out_of_memory):
        return findings
    given = facts.deployment.restrictions

    def gets_further(changes: Changes) -> Facts | None:
        found = run_with(tuple(filter(None, (changes.get(one, one) for one in given))))
        return found if _progress(found) > _progress(facts) else None

    for changes in filter(None, _guesses(given)):
        if (best := gets_further(changes)) is None:
            continue
        # Put each restriction back in turn. If all can be put back, the failure was by chance.
        for restriction in list(changes):
            fewer = {one: other for one, other in changes.items() if one != restriction}
            if (found := gets_further(fewer)) and _progress(found) >= _progress(best):
                changes, best = fewer, found
        remaining = {(one.id, one.subject) for one in judge(best) if one.status is Status.FAIL}
        caused = [one for one in failures if (one.id, one.subject) not in remaining]
        caused = [one for one in caused if one.scope not in facts.answered or died]
        return _replacing(caused, _failure(changes, caused), findings) if changes else findings
    return findings


def _guesses(given: Sequence[Restriction]) -> Iterator[Changes]:
    """A working directory or a tmpfs may be needed, so those are left out only in guesses of their own."""
    looser: Changes = {}
    for one in given:
        if one.kind is Restricts.TMPFS:
            looser[one] = replace(one, value=f"{tmpfs(one.value)[0]}:exec,mode=1777")
        elif one.kind is Restricts.SHM_SIZE:
            looser[one] = replace(one, value=_LARGE_SHM)
        elif one.kind not in (Restricts.WORKDIR, Restricts.CAP_ADD):
            looser[one] = None
    yield looser
    for kind in (Restricts.WORKDIR, Restricts.TMPFS):
        if those := [one for one in given if one.kind is kind]:
            yield looser | dict.fromkeys(those)


def _progress(facts: Facts) -> tuple[bool, bool, int]:
    launch = facts.launch
    return bool(launch and launch.ready), bool(launch and not launch.exit), len(facts.answered)


def _failure(changes: Changes, caused: Sequence[Finding]) -> Finding:
    names = listing(f"`{one}`" for one in changes)
    finding = failure(
        SERVER,
        f"The server fails under {names}",
        cause=f"It was started again with no other change, and that failure does not occur without {names}.",
        fix=" ".join(
            f"For `{one.name}` on {one.place}: {_fix(one, other)}" for one, other in changes.items()
        ),
        evidence=[line for one in caused for line in one.evidence or [one.cause]],
    )
    return replace(finding, id=check.id)


def _fix(restriction: Restriction, looser: Restriction | None) -> str:
    if restriction.kind is not Restricts.TMPFS:
        return _FIXES.get(restriction.kind, "Remove it.")
    if looser is None:
        return "Mount it elsewhere: it hides the image's own files."
    return f"Loosen its options, as in {looser.value}. Without `exec`, no program can run from it."


def _replacing(caused: Sequence[Finding], blamed: Finding, findings: Sequence[Finding]) -> list[Finding]:
    ids = {one.id for one in caused}
    skips = [
        replace(skipped(one.subject, one.summary, check.id), id=one.id, scope=one.scope) for one in caused
    ]
    others = [one for one in findings if one not in caused]
    others = [replace(one, blocked_by=check.id) if one.blocked_by in ids else one for one in others]
    return in_order([blamed, *skips, *others])
