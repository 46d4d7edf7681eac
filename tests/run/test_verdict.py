import re
from pathlib import Path

import pytest

from validator.core.deployment import Deployment
from validator.core.findings import Finding, Status
from validator.core.options import Options
from validator.features.check import Check
from validator.features.facts import Facts
from validator.run import judge as judging
from validator.run.catalogue import CHECKS
from validator.run.verdict import exit_code, with_waivers

FAIL, WARN, GAP = (
    Finding(id, "s", Status(status), "")
    for id, status in [("xla.enabled", "fail"), ("probe.repeat", "warn"), ("platform.device", "unverified")]
)


@pytest.mark.parametrize(
    ("findings", "options", "code"),
    [
        ([WARN], Options(), 0),
        ([WARN], Options(strict=True), 1),
        ([WARN], Options(strict=True, ignore={"probe": "dropout is meant"}), 0),
        ([GAP], Options(), 3),
        ([GAP, FAIL], Options(), 1),
        ([GAP], Options(allow_unverified=("platform.device",)), 0),
        ([GAP], Options(allow_unverified=("platform.tools",)), 3),
        ([FAIL], Options(allow_unverified=("xla",)), 1),
        ([FAIL, GAP], Options(select=("platform",)), 3),
        ([FAIL], Options(select=("xla",), ignore={"xla.enabled": ""}), 0),
    ],
)
def test_exit_codes(findings, options, code):
    kept = with_waivers(findings, options)
    assert len(kept) == len(findings)
    assert exit_code(kept, options) == code
    assert exit_code(kept, options, complete=False) == (code or 3)


def test_a_failure_that_blocks_a_selected_check_counts():
    blocked, options = (
        Finding("probe.answer", "s", Status.SKIP, "", blocked_by=FAIL.id),
        Options(select=("probe",)),
    )
    assert exit_code(with_waivers([FAIL, blocked], options), options) == 1
    assert exit_code(with_waivers([FAIL], options), options) == 0


def test_a_check_that_crashes_is_unverified(monkeypatch):
    monkeypatch.setattr(judging, "CHECKS", (*CHECKS, Check("log.broken", "", find=lambda: 1 / 0)))
    (finding,) = judging.judge(Facts(Deployment(), Options()))
    assert (finding.id, finding.status) == (
        "log.broken",
        "unverified",
    ) and "ZeroDivisionError" in finding.cause


def test_prerequisites_and_diagnoses_name_declared_checks():
    ids = {check.id for check in CHECKS}
    assert len(ids) == len(CHECKS)
    rules = (Path(judging.__file__).parents[1] / "diagnosis" / "rules").glob("*.toml")
    owners = {
        owner for file in rules for owner in re.findall(r'^check = "(.*)"', file.read_text(), re.MULTILINE)
    }
    assert len(owners) > 20
    assert owners | {required for check in CHECKS for required in check.requires} <= ids
