"""The action and the snippets in examples/ci: their script lines are run as their CI systems would."""

import json
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest
import yaml
from junitparser import JUnitXml

from tests.conftest import ROOT
from tests.support.engines import need
from tests.support.runtimes import on_engine

SNIPPETS = ROOT / "examples" / "ci"
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
BASH = ("bash", "--noprofile", "--norc", "-eo", "pipefail", "-c")


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    """A user's checkout, with this environment's validate-serving on PATH."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}")


def run_action(given):
    """Run the action's steps with these inputs. Returns the last exit code, and the outputs."""
    assert set(given) <= set(ACTION["inputs"])
    inputs = {name: about.get("default", "") for name, about in ACTION["inputs"].items()} | given
    outputs = Path("outputs.txt").absolute()
    runner = {"RUNNER_TEMP": str(Path.cwd()), "GITHUB_OUTPUT": str(outputs), "GITHUB_ACTION_PATH": str(ROOT)}
    install, validate = ACTION["runs"]["steps"]
    for step in [validate] if inputs["install"] == "false" else [install, validate]:
        env = {name: expand(value, "inputs", inputs) for name, value in step["env"].items()}
        code = subprocess.run([*BASH, step["run"]], env=os.environ | runner | env).returncode
    return code, dict(line.split("=", 1) for line in outputs.read_text().splitlines())


def expand(text, context, values):
    return re.sub(rf"\$\{{\{{ {context}\.(\w+) }}}}", lambda use: values[use[1]], text)


def test_actionlint_accepts_the_workflow_and_its_use_of_the_action():
    need(shutil.which("actionlint"), "actionlint is not on PATH")
    Path("tools/validate-serving").mkdir(parents=True)
    Path(".github/workflows").mkdir(parents=True)
    Path(".git").mkdir()
    shutil.copy(ROOT / "action.yml", "tools/validate-serving")
    workflow = (SNIPPETS / "github.yml").read_text()
    for text, code in ((workflow, 0), (workflow.replace("flags:", "no-such-input:"), 1)):
        Path(".github/workflows/serving.yml").write_text(text)
        assert subprocess.run(["actionlint"]).returncode == code


def test_actionlint_accepts_the_projects_own_workflows():
    need(shutil.which("actionlint"), "actionlint is not on PATH")
    workflows = list((ROOT / ".github" / "workflows").glob("*.yml"))
    assert workflows and subprocess.run(["actionlint", *workflows]).returncode == 0


def test_inputs_are_never_part_of_a_script():
    assert not any("${{" in step["run"] for step in ACTION["runs"]["steps"])


def test_the_action_passes_each_line_as_one_argument(tmp_path, monkeypatch):
    recorder = tmp_path / "validate-serving"
    recorder.write_text("#!/bin/sh\nprintf '%s\\n' \"$@\" > arguments.txt; exit 2\n")
    recorder.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    Path("old.json").write_text('{"verdict": "pass"}')
    odd = 'it\'s a "$(model)" `b` \\n *'
    given = {
        "model": odd,
        "image": "a\r\n\n  b\n",
        "env": "A=b c",
        "options": "--strict",
        "flags": f"--x={odd}",
    }
    code, outputs = run_action({**given, "json": "old.json", "install": "false"})
    ours = [f"--model={odd}", "--image=a", "--image=b", "--env=A=b c", "--strict", "--json=old.json"]
    assert Path("arguments.txt").read_text().splitlines() == [*ours, "--", f"--x={odd}"]
    assert (code, outputs["exit-code"], outputs["verdict"]) == (2, "2", "")


def test_the_action_does_not_pass_on_an_empty_image():
    assert run_action({"model": "examples/model", "image": "", "install": "false"})[0] == 2


def test_the_action_reports_a_failure():
    Path("empty").mkdir()
    code, outputs = run_action({"model": "empty", "options": "--runtime=embedded", "install": "false"})
    assert (code, outputs["exit-code"], outputs["verdict"]) == (1, "1", "fail")


@pytest.mark.engine
def test_github(image):
    job = yaml.safe_load((SNIPPETS / "github.yml").read_text())["jobs"]["validate"]
    step, upload = job["steps"][-2:]
    given = {
        name: expand(value, "env", job["env"] | {"IMAGE": image}) for name, value in step["with"].items()
    }
    install = os.environ.get("VALIDATE_SERVING_TEST_ACTION_INSTALL", "false")  # true downloads TensorFlow
    code, outputs = run_action({**given, "install": install})
    assert (code, outputs["exit-code"], outputs["verdict"]) == (0, "0", "pass")
    assert json.loads(Path(outputs["json"]).read_text())["target"]["image"] == image
    assert Path(upload["with"]["path"]).is_file()


@pytest.mark.engine
def test_gitlab_with_a_daemon_elsewhere(image):
    job = yaml.safe_load((SNIPPETS / "gitlab.yml").read_text())["serving"]
    daemon = on_engine("remote-docker", image).env
    assert set(daemon) <= set(job["variables"])
    env = os.environ | job["variables"] | daemon | {"IMAGE": image}
    subprocess.run([*BASH, "\n".join(job["script"])], env=env, check=True)
    cases = [case for suite in JUnitXml.fromfile(job["artifacts"]["reports"]["junit"]) for case in suite]
    assert any(case.is_passed for case in cases)
    assert all(Path(path).is_file() for path in job["artifacts"]["paths"])


@pytest.mark.engine
def test_slurm(image):
    command = [SNIPPETS / "slurm.sh", "examples/model", on_engine("apptainer", image).image]
    subprocess.run(command, env=os.environ | {"SLURM_JOB_ID": "7"}, check=True)
    report = json.loads(Path("serving-7.json").read_text())
    assert (report["verdict"], report["target"]["runtime"]) == ("pass", "apptainer")
