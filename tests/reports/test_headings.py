"""A heading is never green when the exit code blocks the build."""

from dataclasses import replace

import pytest

from tests.reports.samples import PASSING, WARNED
from validator import Comparison, format_report

WARNING = replace(PASSING, checks=(WARNED,))
STRICT = replace(WARNING, exit_code=1)
OTHER = replace(PASSING, target=replace(PASSING.target, model="other"))


@pytest.mark.parametrize("result", [STRICT, Comparison((OTHER, STRICT))])
def test_strict_shows_in_every_heading(result):
    assert format_report(result, "markdown").startswith("## ❌ validate-serving: blocked\n")
    page = format_report(result, "html")
    assert "<title>BLOCKED:" in page and '<header class="fail">\n  <h1>BLOCKED</h1>' in page
    assert "\nBLOCKED  " in format_report(result)
    assert "<failure" in format_report(result, "junit")


def test_a_comparison_shows_which_run_blocks():
    text = format_report(Comparison((OTHER, STRICT)), "markdown")
    assert "1 of 2 models had warnings, 1 passed." in text and "| ❌ blocked |" in text


def test_a_warning_that_does_not_block_is_a_pass():
    assert format_report(WARNING, "markdown").startswith("## ✅ validate-serving: pass\n")
