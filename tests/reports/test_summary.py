"""A pass is a few lines, in every format for people. The rest is under --verbose, or folded."""

import io
import re
from dataclasses import replace

import pytest

from tests.reports.samples import FAILING, of
from tests.reports.test_claims import AGREES, ANSWERS, SKIPPED
from tests.support.running import cli
from validator import Comparison, format_report
from validator.core.findings import Basis, Status
from validator.core.report import Compiler, ModelRow, PlatformRow, Report, Verdict
from validator.reports import summary, wording
from validator.reports.terminal import print_report

ENGINE = ("Picked the docker runtime: Docker is installed.", "Using Podman 4.3.")
PLAIN = Report(
    Verdict.PASS,
    0,
    (ANSWERS, AGREES),
    target=replace(FAILING.target, notes=(*ENGINE, "Using Kubernetes namespace ci."), engine_notes=ENGINE),
    platforms=FAILING.platforms,
    flags=FAILING.flags[:2],
    performance=FAILING.performance,
    models=(ModelRow("m", Verdict.PASS),),
)
DETAILS = (*ENGINE, "retries=0", "--port=8500", "The test model was refused", "missing")
FOR_PEOPLE = ("text", "markdown", "html")


def unfolded(result, kind):
    text = re.sub(r"<details>.*</details>", "", format_report(result, kind), flags=re.DOTALL)
    return text.replace("\\", "")


@pytest.mark.parametrize("kind", FOR_PEOPLE)
def test_a_pass_leaves_out_how_the_server_was_started(kind):
    text = unfolded(PLAIN, kind)
    assert [detail for detail in DETAILS if detail in text] == []
    assert "namespace ci" in text and "p95 31 ms (50 samples)" in text
    assert text.count("XLA") == 1 and "answered without it" in text


def test_nothing_is_lost():
    verbose = io.StringIO()
    print_report(PLAIN, verbose, verbose=True)
    for text in (verbose.getvalue(), *(format_report(PLAIN, kind) for kind in ("json", "markdown", "html"))):
        assert [detail for detail in DETAILS if detail not in text] == []


def test_a_green_report_has_nothing_red():
    assert "❌" not in format_report(PLAIN, "markdown")
    assert "badge fail" not in format_report(PLAIN, "html")


@pytest.mark.parametrize("checks", [(), (ANSWERS, replace(SKIPPED, id="xla.compiler"))])
def test_a_model_is_not_said_to_do_without_xla_unless_it_did(checks):
    lines = dict(summary.results(replace(PLAIN, checks=checks)))
    assert lines["XLA"] == "turned off; the server has the CPU compiler"


def test_a_simulated_gpu_is_not_credited_with_the_answers_or_the_latency():
    target = replace(PLAIN.target, platform="cuda", simulated_gpu="T4")
    platforms = {"cuda": PlatformRow(Compiler.MISSING, Basis.SIMULATED)}
    text = format_report(replace(PLAIN, target=target, platforms=platforms))
    assert "simulated T4; answers and latency are from the CPU\n" in text
    assert "the server has no CUDA compiler (known from the simulated GPU)\n" in text


@pytest.mark.parametrize("kind", FOR_PEOPLE)
def test_a_skipped_comparison_shows_its_reason(kind):
    skipping = replace(PLAIN, checks=(ANSWERS, SKIPPED))
    for result in (skipping, Comparison((of(PLAIN, "a", "i"), of(skipping, "b", "i")))):
        assert SKIPPED.summary in unfolded(result, kind)


@pytest.mark.parametrize(("inputs", "said"), [(0, "invented"), (3, "3 from --inputs")])
def test_it_says_whose_requests_were_sent(inputs, said):
    first, second = (of(PLAIN, "a", image, inputs=inputs) for image in "ij")
    for result in (first, Comparison((first, second))):
        assert f"Requests  {said}" in format_report(result)


def test_no_image_is_said_to_pass_where_there_is_none():
    checks = (replace(ANSWERS, id="image.server"), replace(ANSWERS, id="server.ready"))
    with_image = replace(PLAIN, checks=checks)
    assert ("Passed", "image (1), server (1)") in summary.results(with_image)
    assert ("Passed", "server (2)") in summary.results(of(with_image, "a", None))


def test_the_closing_line_of_several_runs_starts_with_the_verdicts_number():
    unverified = replace(
        PLAIN, verdict=Verdict.UNVERIFIED, checks=(replace(ANSWERS, status=Status.UNVERIFIED),)
    )
    result = Comparison((of(PLAIN, "a", "i"), of(unverified, "b", "i"), of(PLAIN, "c", "i")))
    assert wording.headline(result) == "1 of 3 models could not be fully checked, 2 passed."


def test_a_real_pass_is_short(image, tmp_path, pytestconfig):
    model = pytestconfig.rootpath / "examples" / "model"
    done = cli("--model", model, "--image", image, "--markdown", "report.md", cwd=tmp_path)
    assert done.code == 0 and len(done.stdout.splitlines()) <= 14
    assert "Docker" not in done.stdout and done.stdout.count("XLA") == 1
    assert (tmp_path / "report.md").read_text().count("**Engine:**") == 2
