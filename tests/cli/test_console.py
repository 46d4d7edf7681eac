"""What the command writes besides its report, and what happens when it cannot write."""

import shlex
import subprocess

import pytest

from tests.support.models import model_path
from tests.support.running import COMMAND
from validator.cli import console
from validator.cli.main import main


@pytest.mark.parametrize(
    "arguments",
    [
        ["--model", "/absent/hunter2", "--env", "INNOCENT=hunter2"],
        ["--model", "/absent/hunter2", "--", "--api_token=hunter2"],
        ["--model", ".", "--memory", "postgres://me@corp:hunter2@db"],
        ["--model", ".", "DBPASS=hunter2"],
    ],
)
def test_an_error_holds_no_secret(arguments, capsys):
    assert main(arguments) == 2
    error = capsys.readouterr().err
    assert "***" in error and "hunter2" not in error


def test_an_error_gives_a_ci_runner_no_command(capsys):
    console.say("error: no signature a\n::error::b\r::warning::c ##[group]d \x1b[2J")
    lines = capsys.readouterr().err.splitlines()
    assert lines == ["error: no signature a", r"  : :error::b ::warning::c ## [group]d \x1b[2J"]


@pytest.mark.parametrize(
    ("redirect", "reason"), [(">&-", "Bad file descriptor"), (">/dev/full", "No space left")]
)
@pytest.mark.parametrize(
    "arguments", [["--help"], ["--list-checks"], ["inspect"], ["inspect", "--json", "-"]]
)
def test_standard_output_that_cannot_be_written_is_named(arguments, redirect, reason):
    model = ["--model", str(model_path("affine"))] if "inspect" in arguments else []
    done = subprocess.run(
        f"{shlex.join([*COMMAND, *arguments, *model])} {redirect}", shell=True, capture_output=True, text=True
    )
    assert done.returncode == 3
    assert done.stderr.splitlines()[-1].startswith(f"error: Cannot write standard output: {reason}")


def test_a_failure_keeps_its_exit_code_with_both_streams_closed(tmp_path):
    command = shlex.join([*COMMAND, "inspect", "--model", str(tmp_path)])
    assert subprocess.run(f"{command} >&- 2>&-", shell=True).returncode == 1
