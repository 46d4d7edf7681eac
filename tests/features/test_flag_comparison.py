"""--compare-flags, on the figures of launches."""

import pytest

from tests.support import replay
from tests.support.running import finding
from validator import format_report
from validator.core.options import Load, Options
from validator.features.flags.turns import AS_DEPLOYED, Turn, Turns, performance_settings
from validator.run.assemble import assemble
from validator.run.judge import judge

STEADY = [800, 820, 790, 810]


def turns_of(rates, first=0.05, changed=None, refused=0):
    return [
        Turn(rate, refused, 8 / rate, first * 800 / each, 80 << 20, changed)
        for rate, each in zip(rates, STEADY, strict=True)
    ]


def report_of(recordings, having, lacking, setting="batching"):
    facts = replay.facts_of(recordings, "lookup").including(Options(compare_flags=True))
    subject = facts.trials[0].subject
    turns = Turns(
        Load(concurrency=4), (setting,), {(AS_DEPLOYED, subject): having, (setting, subject): lacking}
    )
    facts = facts.including(turns)
    return assemble(facts, judge(facts))


@pytest.mark.parametrize(
    ("rates", "result", "status"),
    [
        ([38, 37, 38, 38], "worse", "warn"),
        ([1900, 2100, 1700, 2000], "better", "pass"),
        ([1150, 2600, 1300, 2000], "better", "pass"),
        ([400, 900, 560, 700], "within noise", "pass"),
        ([776, 777, 776, 777], "within noise", "pass"),
    ],
)
def test_a_difference_counts_only_beyond_the_noise(recordings, rates, result, status):
    report = report_of(recordings, turns_of(rates), turns_of(STEADY))
    assert [each.result for each in report.flag_comparisons] == [result]
    check = finding(report, "flags.compare")
    assert check.status == status and "without it: 805.0 requests a second" in check.evidence[1]
    for kind in ("text", "markdown", "html"):
        assert result in format_report(report, kind) and "without batching" in format_report(report, kind)


def test_refusing_requests_is_worse_however_quick_the_others_are(recordings):
    report = report_of(recordings, turns_of([1000] * 4, refused=0.6), turns_of(STEADY))
    assert report.flag_comparisons[0].result == "worse" and "60%" in format_report(report)


def test_warmup_is_judged_by_the_first_request(recordings):
    launches = turns_of(STEADY, first=0.01), turns_of(STEADY, first=0.5)
    assert report_of(recordings, *launches, "warmup").flag_comparisons[0].result == "better"
    assert report_of(recordings, *launches).flag_comparisons[0].result == "within noise"


def test_changed_answers_warn_unless_they_change_with_every_launch(recordings):
    changing = turns_of(STEADY, changed="y[0] is 1, not 2")
    assert finding(report_of(recordings, turns_of(STEADY), changing), "flags.compare").status == "warn"
    assert finding(report_of(recordings, changing, changing), "flags.compare").status == "pass"


def test_a_launch_that_is_lost_leaves_it_unverified(recordings):
    report = report_of(recordings, turns_of(STEADY), turns_of(STEADY)[:3])
    assert (report.exit_code, report.flag_comparisons) == (3, ())


@pytest.mark.parametrize(
    ("recording", "settings"),
    [
        ("lookup", []),
        ("xla_autocluster_on", ["XLA auto-clustering"]),
        ("xla_autocluster_no_cpu_global_jit", []),
        ("batching_scalar_output", ["batching"]),
    ],
)
def test_only_settings_that_are_at_work_are_compared(recordings, recording, settings):
    assert list(performance_settings(replay.facts_of(recordings, recording))) == settings
