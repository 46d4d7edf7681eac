import io
import re
import shlex
from dataclasses import replace

import pytest

from tests.reports import samples
from tests.reports.samples import COMMAND, COMPARED, DISABLED, FAILING, INSPECTED, PASSING, WAIVED, WARNED
from validator.commands.explain import explain
from validator.core.report import Verdict
from validator.reports.terminal import print_report
from validator.reports.text import command


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def ordinary_terminal(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")


def printed(result, file=io.StringIO, **options):
    stream = file()
    print_report(result, stream, **options)
    return stream.getvalue()


def test_a_failure_reads_what_cause_fix_evidence_once_for_all_its_subjects():
    text = printed(FAILING)
    assert (
        "FAIL  xla.enabled  model/1/serving_default and model/1/score\n"
        "  XLA compilation is switched off.\n"
        f"  Cause     {DISABLED.cause}\n"
        f"  Fix       {DISABLED.fix} (verified)\n"
        f"  Run       {COMMAND}\n"
        "  Evidence  INTERNAL: XLA compilation disabled\n"
    ) in text
    assert text.index("FAIL  xla") < text.index("WARN  model") < text.index("WAIVED  platform")
    assert "--allow-unverified platform (was unverified)" in text
    assert "Skipped   probe.rest (because of xla.enabled)" in text
    assert re.search(r"--xla_cpu_compilation_enable=true +user +ignored", text)
    assert "XLA       turned off; the server has the CPU compiler\n" in text
    assert text.splitlines()[-1].startswith("FAIL  This deployment is broken. Checks: 2 failed")
    assert text.isascii()
    assert len(text.splitlines()) <= 40


def test_a_fix_that_did_not_help_says_so():
    assert "(tried, did not help)" in printed(
        replace(FAILING, checks=(replace(DISABLED, fix_verified=False),))
    )


def test_empty_sections_are_left_out():
    assert printed(PASSING) == (
        "Model     /srv/bart\n"
        "Image     tensorflow/serving:2.20.0\n"
        "Server    TF Serving 2.20.0, docker runtime\n\n"
        "Passed    model files (1), XLA (1)\n\n"
        "PASS  No check failed. Checks: 2 passed. Exit 0.\n"
    )


def test_the_embedded_server_is_not_called_tf_serving():
    report = replace(PASSING, target=replace(PASSING.target, runtime="embedded"))
    assert "Server    TensorFlow 2.20.0, embedded runtime\n" in printed(report)


def test_verbose_adds_passes_the_log_and_every_flag():
    for detail in ("The SavedModel can be read.", "Using InsecureServerCredentials", "gRPC answered there."):
        assert detail in printed(FAILING, verbose=True)
        assert detail not in printed(FAILING)
    assert re.search(r"cuda +missing +unknown +the image's files\n", printed(FAILING, verbose=True))


def test_inspect_shows_passes_signatures_and_backends():
    for detail in ("The SavedModel can be read.", "x: float32 [?, 3]", "curl -d '{}'", "cpu:0"):
        assert detail in printed(INSPECTED)


def test_explain_says_why_a_line_is_harmless():
    text = printed(explain(io.BytesIO(b"NET_LOG: Entering the event loop ..."), "log"))
    assert "harmless  NET_LOG: Entering the event loop ...\n" in text
    assert "has not hung." in text


def test_a_comparison_is_one_table_and_then_the_failures():
    text = printed(COMPARED)
    assert re.search(r"Check +2.19.1 +2.20.0\n(.*\n)*xla.enabled +fail +pass\n(.*\n)*FAIL  xla.enabled", text)
    assert text.splitlines()[-1].startswith("FAIL  1 of 2 images failed, 1 passed.")


@pytest.mark.parametrize(
    ("report", "ending"),
    [
        (replace(PASSING, checks=(WARNED,), exit_code=1), "Exit 1, because --strict makes warnings block.\n"),
        (replace(PASSING, checks=(WAIVED,), verdict=Verdict.UNVERIFIED), "Exit 0, after the waivers.\n"),
    ],
)
def test_an_exit_code_that_is_not_the_verdicts_is_explained(report, ending):
    assert printed(report).endswith(ending)


def test_a_terminal_gets_wrapped_prose_and_a_whole_command(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    lines = printed(FAILING, Terminal).splitlines()
    assert [line for line in lines if len(line) > 80] == [f"  Run       {COMMAND}"]


@pytest.mark.parametrize(
    ("env", "file", "coloured"),
    [
        ({}, io.StringIO, False),
        ({}, Terminal, True),
        ({"TERM": "dumb"}, Terminal, False),
        ({"NO_COLOR": ""}, Terminal, True),
        ({"FORCE_COLOR": "1"}, io.StringIO, True),
        ({"FORCE_COLOR": "1", "NO_COLOR": "1"}, Terminal, False),
    ],
)
def test_colour(monkeypatch, env, file, coloured):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    assert ("\x1b[" in printed(FAILING, file)) == coloured


@pytest.mark.parametrize("verbose", [False, True])
@pytest.mark.parametrize("file", [io.StringIO, Terminal])
@pytest.mark.parametrize("result", samples.ATTACKS)
def test_foreign_text_stays_text(monkeypatch, result, file, verbose):
    monkeypatch.setenv("NO_COLOR", "1")
    text = printed(result, file, verbose=verbose)
    assert "[red]r[/red]" in text
    assert "##[" not in text
    assert all(line.isprintable() and not line.lstrip().startswith("::") for line in text.split("\n"))


def test_a_stream_that_is_not_utf8_gets_escapes():
    file = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    print_report(samples.saying("é漢"), file)
    assert b"\\xe9\\u6f22" in file.buffer.getvalue()


def test_a_command_made_safe_for_ci_still_means_the_same():
    words = ["run", "--env", "A=##[error]"]
    assert shlex.split(command(shlex.join(words))) == words
