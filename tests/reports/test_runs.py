"""Several models, several images, and the models of one server, in each format."""

import re
from xml.etree import ElementTree

import pytest

from tests.reports.samples import COMPARED, FAILING, MODELS, MODELS_BY_IMAGES, ONE_SERVER, PASSING, of
from validator import Comparison, format_report
from validator.reports import runs


def cells(table):
    return {row[0]: dict(zip(table.headings[1:], row[1:], strict=True)) for row in table.rows}


def test_the_table_of_images_has_their_costs():
    (table,) = runs.overview(COMPARED, everything=False)
    first = {name: row["2.19.1"] for name, row in cells(table).items()}
    assert first["First request"] == "1.8 s"
    assert all(re.match(r"[\d.]+ (m?s|[MG]iB)", first[name]) for name in ("Start-up", "Peak memory"))
    assert first["Latency p95"] == "31 ms (50 samples)"


def test_the_table_of_models_says_whose_requests_each_got():
    (table,) = runs.overview(MODELS)
    assert {name: (row["Verdict"], row["Requests"]) for name, row in cells(table).items()} == {
        "churn": ("pass", "12 from --inputs"),
        "fraud": ("fail", "none of yours"),
        "rank": ("fail", "3 from --expect"),
    }
    assert cells(table)["fraud"]["Latency p95"] == "31 ms (50 samples)"


def test_models_by_images():
    verdicts, costs = runs.overview(MODELS_BY_IMAGES)
    assert [row[:3] for row in verdicts.rows] == [
        ("churn", "pass", "pass"),
        ("fraud", "fail", "pass"),
        ("rank", "fail", "pass"),
    ]
    assert costs.rows[0] == ("fraud", "serving:1", "1.6 s", "1.8 s", "31 ms (50 samples)", "412 MiB")
    assert "2 of 6 runs failed, 4 passed." in format_report(MODELS_BY_IMAGES)


def test_an_image_that_is_given_twice_has_two_columns():
    twice = Comparison((*MODELS.runs, *MODELS.runs))
    assert runs.overview(twice)[0].headings[1:3] == ("1 (1)", "1 (2)")


def test_a_failure_that_several_models_share_is_printed_once():
    text = format_report(MODELS)
    assert text.count("FAIL  xla.enabled") == 1
    assert re.search(r"\nfraud and rank\nNote .*\n +The command .*\n\nFAIL", text)
    assert "The command and the evidence below are for fraud." in text
    every = Comparison((of(FAILING, "a", "i"), of(FAILING, "b", "i")))
    assert [section.title for section in runs.sections(every)] == ["Every model"]


@pytest.mark.parametrize("result", [MODELS, MODELS_BY_IMAGES, ONE_SERVER])
@pytest.mark.parametrize("kind", ["text", "markdown", "html"])
def test_each_model_has_its_verdict_beside_its_name(result, kind):
    text = re.sub(r"<[^>]*>|[^\w\s]", " ", format_report(result, kind))
    assert re.search(r"churn\s+pass\b", text) and re.search(r"fraud\s+fail\b", text)


def test_junit_has_a_suite_for_each_run_and_a_case_for_each_model_of_one_server():
    suites = ElementTree.fromstring(format_report(MODELS, "junit"))
    assert [(suite.get("name"), suite.get("failures") != "0") for suite in suites] == [
        ("churn", False),
        ("fraud", True),
        ("rank", True),
    ]
    cases = ElementTree.fromstring(format_report(ONE_SERVER, "junit")).iterfind(".//*[@classname='models']")
    assert {case.get("name"): case[0].tag for case in cases} == {"churn": "system-out", "fraud": "failure"}


def test_one_model_on_one_image_has_no_such_table():
    assert runs.overview(of(PASSING, "a", "i")) == []
