import json
import re
from dataclasses import replace
from importlib import resources

import jsonschema
import junitparser
import pytest
from markdown_it import MarkdownIt

from tests.reports import samples
from tests.reports.samples import COMPARED, DISABLED, FAILING, NO_GPU, PASSED, PASSING, WAIVED, WARNED
from validator.core.report import Latency, Performance, Report, Verdict
from validator.reports import github
from validator.reports.formats import FORMATS
from validator.reports.json_report import to_dict

SCHEMA = json.loads((resources.files("validator.reports") / "report.schema.json").read_text())


def cases_of(result):
    suites = junitparser.JUnitXml.fromstring(FORMATS["junit"](result).encode())
    return [case for suite in suites for case in suite]


def as_html(markdown):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)


@pytest.mark.parametrize("result", samples.ALL)
@pytest.mark.parametrize("render", [*FORMATS.values(), github.step_summary, github.annotations])
def test_every_format_is_printable_utf8_with_no_ci_command_of_a_strangers(render, result):
    text = render(result).encode().decode()
    assert "##[" not in text
    for line in text.split("\n"):
        assert line.isprintable()
        assert render is github.annotations or not line.lstrip().startswith("::")


@pytest.mark.parametrize("result", samples.ALL)
def test_json_fits_the_schema(result):
    data = json.loads(FORMATS["json"](result))
    assert data == to_dict(result)
    jsonschema.validate(data, SCHEMA)


def test_the_schema_describes_every_field_and_is_open_to_more():
    data = to_dict(
        replace(FAILING, signatures=samples.INSPECTED.signatures, backends=samples.INSPECTED.backends)
    )
    closed = json.loads(json.dumps(SCHEMA).replace('"required"', '"additionalProperties": false, "required"'))
    closed["$defs"]["report"]["properties"] |= closed["properties"]
    jsonschema.validate(data, {"$defs": closed["$defs"], "$ref": "#/$defs/report"})
    data["checks"][0] |= {"status": "new", "novelty": 1}
    jsonschema.validate(data, SCHEMA)
    del data["checks"][0]["id"]
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(data, SCHEMA)


def test_json_has_the_contracts_fields():
    data = to_dict(FAILING)
    assert (data["schema"], data["verdict"], data["exit_code"]) == (1, "fail", 1)
    assert data["platforms"]["cuda"] == {
        "compiler": "missing",
        "basis": "binary",
        "enabled": None,
        "evidence": [],
    }
    assert data["checks"][2]["change"] == {
        "add_flags": [samples.FLAG],
        "drop_flags": [],
        "set_env": {},
        "memory": None,
        "cpus": None,
    }
    assert [run["verdict"] for run in to_dict(COMPARED)["runs"]] == ["fail", "pass"]


def test_a_time_that_is_not_a_number_is_null():
    report = replace(PASSING, performance=Performance(float("inf"), None, (Latency("s", float("nan")),)))
    performance = json.loads(FORMATS["json"](report))["performance"]
    assert (performance["load_seconds"], performance["latencies"][0]["first_ms"]) == (None, None)


@pytest.mark.parametrize(
    ("checks", "exit_code", "outcomes"),
    [
        ((PASSED, WARNED), 0, ["", ""]),
        ((PASSED, WARNED), 1, ["", "Failure"]),
        ((DISABLED, WARNED, samples.SKIPPED), 1, ["Failure", "", "Skipped"]),
        ((NO_GPU,), 3, ["Error"]),
        ((WAIVED, replace(DISABLED, waived="ignored")), 0, ["Skipped", "Skipped"]),
        ((WAIVED,), 3, ["Skipped", "Error"]),
    ],
)
def test_junit_is_red_exactly_when_the_exit_code_is(checks, exit_code, outcomes):
    cases = cases_of(Report(Verdict.of(checks), exit_code, checks))
    assert ["".join(type(each).__name__ for each in case.result) for case in cases] == outcomes


def test_junit_has_the_counts_and_the_text_that_ci_systems_show():
    (suite,) = junitparser.JUnitXml.fromstring(FORMATS["junit"](FAILING).encode())
    assert (suite.tests, suite.failures, suite.errors, suite.skipped) == (6, 2, 0, 2)
    (failure,) = cases_of(FAILING)[2].result
    assert failure.message == DISABLED.summary
    assert all(part in failure.text for part in (DISABLED.summary, DISABLED.cause, samples.COMMAND))


@pytest.mark.parametrize("result", [COMPARED, samples.MODELS_BY_IMAGES, *samples.ATTACKS[1:]])
def test_junit_cases_are_unique_across_images(result):
    names = {(case.classname, case.name) for case in cases_of(result)}
    assert len(names) == sum(len(run.checks) + len(run.models) * (len(run.models) > 1) for run in result.runs)


def test_markdown_renders_as_findings_and_tables():
    html = as_html(FORMATS["markdown"](COMPARED))
    assert re.search(r"<td>xla.enabled</td>\s<td>. fail</td>\s<td>pass</td>", html)
    assert f"<strong>Fix (verified):</strong> {DISABLED.fix}" in html
    assert f'<code class="language-sh">{samples.COMMAND}\n</code>' in html


@pytest.mark.parametrize(
    "text", [samples.HOSTILE, "# a", "- a", "1. a", "> a", "    a", "~~a~~", "a\\", "```", "==="]
)
def test_foreign_text_adds_no_element_to_markdown(text):
    def elements(text):
        return re.findall(r"</?\w+", as_html(FORMATS["markdown"](samples.saying(text))))

    assert elements(text) == elements("a")


def test_annotations_are_escaped_and_follow_the_exit_code():
    error, warning, notice = github.annotations(FAILING).splitlines()
    assert error.startswith("::error title=xla.enabled model/1/serving_default and model/1/score::XLA ")
    assert "%0AFix (verified): " in error
    assert (warning.split()[0], notice.split()[0]) == ("::warning", "::notice")
    assert github.annotations(PASSING) == ""
    first = github.annotations(samples.saying("a:b,c%0A")).splitlines()[0]
    assert first.startswith("::error title=log.errors a%3Ab%2Cc%250A::a:b,c%250A%0ACause")


def test_a_huge_report_is_cut_to_what_github_takes():
    checks = tuple(replace(DISABLED, subject=str(n), cause=f"{n} " + "漢" * 1000) for n in range(400))
    report = replace(FAILING, checks=checks)
    summary = github.step_summary(report)
    assert 800_000 < len(summary.encode()) < 1 << 20
    assert "<p>The rest is left out" in as_html(summary[-20_000:].partition("\n### ")[2])
    assert len(github.annotations(report).splitlines()) == 10
