"""For --compare-flags: whether each performance setting helps."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from validator.core.findings import SERVER, Finding, Subject
from validator.core.report import Benefit, Figures, FlagComparison
from validator.features.check import Check, passed, unverified, warning
from validator.features.facts import Facts
from validator.features.flags.turns import AS_DEPLOYED, TURNS, Turn, Turns

_T = 3.7  # Student's t for four turns on each side, which chance exceeds once in a hundred
_LEAST_CHANGE = 1.05
_LARGE_CHANGE = 1.3  # this counts on a noisy machine too, if every launch of one side beats all of the other
_TINY = 0.001


def comparisons(facts: Facts) -> tuple[FlagComparison, ...]:
    turns = facts.get(Turns)
    found = (_compared(turns, name, subject) for name, subject in _pairs(facts, turns)) if turns else ()
    return tuple(filter(None, found))


def _pairs(facts: Facts, turns: Turns) -> Iterator[tuple[str, Subject]]:
    return ((name, trial.subject) for trial in facts.trials if trial.chosen for name in turns.settings)


def _compared(turns: Turns, name: str, subject: Subject) -> FlagComparison | None:
    having, lacking = (turns.by_launch.get((each, subject), ()) for each in (AS_DEPLOYED, name))
    if not len(having) == len(lacking) == TURNS:
        return None
    costs = zip(_costs(having, name), _costs(lacking, name), strict=True)
    results = (benefit(one, other) for one, other in costs)
    result = next((each for each in results if each is not Benefit.NOISE), Benefit.NOISE)
    # If the deployment's own launches differ from each other, the setting is not what changes the answers.
    changed = None if any(turn.changed for turn in having) else lacking[0].changed
    return FlagComparison(
        str(subject), name, str(turns.load), result, _figures(having), _figures(lacking), changed
    )


def _costs(turns: Sequence[Turn], setting: str) -> list[list[float]]:
    """Each turn's figures, lower being better. The first kind that differs decides."""
    if setting == "warmup":
        return [[turn.first_seconds for turn in turns]]
    return [
        [1 / max(1 - turn.refused, _TINY) for turn in turns],
        [1 / max(turn.requests_per_second, _TINY) for turn in turns],
        [turn.p95_seconds or 1 / _TINY for turn in turns],
    ]


def benefit(having: Sequence[float], lacking: Sequence[float]) -> Benefit:
    """Of costs. A difference counts only if it is well beyond that between launches of one kind."""
    one, other = ([math.log(cost) for cost in costs] for costs in (having, lacking))
    difference = statistics.mean(one) - statistics.mean(other)
    error = math.sqrt(sum(statistics.variance(side) / len(side) for side in (one, other)))
    are_apart = max(one) < min(other) or max(other) < min(one)
    noise = min(_T * error, math.log(_LARGE_CHANGE)) if are_apart else math.inf
    if abs(difference) <= max(noise, math.log(_LEAST_CHANGE)):
        return Benefit.NOISE
    return Benefit.WORSE if difference > 0 else Benefit.BETTER


def _figures(turns: Sequence[Turn]) -> Figures:
    rates = [turn.requests_per_second for turn in turns]
    times = [turn.p95_seconds * 1000 for turn in turns if turn.p95_seconds]
    return Figures(
        statistics.median(rates),
        (min(rates), max(rates)),
        statistics.median(turn.refused for turn in turns),
        statistics.median(times) if times else None,
        statistics.median(turn.first_seconds for turn in turns) * 1000,
        statistics.median_low(turn.memory or 0 for turn in turns) or None,
    )


@Check(
    "flags.compare",
    "With --compare-flags, no performance setting makes the server slower or changes its answers.",
    ("server.ready", "probe.answer"),
    asked_by=("compare_flags",),
)
def compare(facts: Facts, turns: Turns | None) -> Iterator[Finding]:
    if facts.options.compare_flags and facts.image and not facts.image.command.takes_our_flags:
        cause = "The entrypoint may not pass on the flags for a launch without a setting."
        yield _not_compared(SERVER, cause, 'Have the entrypoint pass on "$@", or use --entrypoint.')
    if turns is None:
        return
    if not turns.settings:
        yield passed(SERVER, "The deployment has no performance setting to compare", None)
    for name, subject in _pairs(facts, turns):
        if row := _compared(turns, name, subject):
            finding = _finding(row, subject)
        else:
            cause = f"With {name} or without it, the server did not start, did not answer or died."
            finding = _not_compared(subject, cause, "Try a lower load, or a higher memory limit.")
        yield replace(finding, subject=f"{name}, on {subject}")


def _not_compared(subject: Subject, cause: str, fix: str) -> Finding:
    return unverified(subject, "The launches could not be compared", None, cause=cause, fix=fix)


def _finding(row: FlagComparison, subject: Subject) -> Finding:
    name = row.setting
    figures = [f"with it: {row.with_setting}", f"without it: {row.without_setting}"]
    if row.result is Benefit.WORSE:
        return warning(
            subject,
            f"Under {row.load}, the server does worse with {name} than without",
            cause=f"The difference is beyond the noise of {TURNS} launches of each. "
            "It holds for this machine and this load.",
            fix="Tune the setting or remove it. If production has another load, state that one.",
            evidence=figures,
        )
    if row.changed_answer:
        return warning(
            subject,
            f"The answers change with {name}",
            cause="The same request gets another answer without it, by more than rounding explains.",
            fix="Remove the setting, or say how much difference is acceptable, with --rtol or --atol.",
            evidence=[f"without it, {row.changed_answer}", *figures],
        )
    outcome = "does better" if row.result is Benefit.BETTER else "does the same, within the noise,"
    return passed(subject, f"Under {row.load}, the server {outcome} with {name}", evidence=figures)
