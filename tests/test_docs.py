"""The manual's commands run, and its generated parts are current.

`python -m tests.test_docs` writes docs/checks.md again.
"""

import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.running import cli
from validator.checks.catalogue import DECLARED

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OFFICIAL = re.compile(r"tensorflow/serving:[\w.-]+")


def checks_page():
    lines = [
        "# Checks",
        "",
        "Generated from the checks' declarations; `validate-serving --list-checks` prints the same.",
        "A check reports nothing where it does not apply, "
        "and is skipped when one that it follows has failed.",
    ]
    for family, checks in itertools.groupby(DECLARED, lambda check: check.id.partition(".")[0]):
        lines += ["", f"## {family}", "", "| Id | Passes when | Follows |", "|---|---|---|"]
        for check in checks:
            lines.append(
                f"| `{check.id}` | {check.purpose} | {', '.join(f'`{id}`' for id in check.requires)} |"
            )
    return "\n".join(lines) + "\n"


def blocks(language):
    """Each fenced block in this language that no `<!-- not run: why -->` stands before."""
    for page in PAGES:
        for excuse, body in re.findall(
            rf"(<!-- not run: .*-->\n)?```{language}\n((?:.*\n)*?)```", page.read_text()
        ):
            if not excuse:
                yield page.stem, body


def commands():
    for page, body in blocks("sh"):
        for line in body.replace("\\\n", " ").splitlines():
            if re.match(r"(.*\| )?validate-serving ", line):
                yield pytest.param(line, id=f"{page}: {line[:70]}")


@pytest.fixture
def checkout(tmp_path, monkeypatch, image):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copytree(ROOT / "containers", tmp_path / "containers")
    for path in (*tmp_path.glob("containers/cpu/*"), *tmp_path.glob("examples/*/*.yaml")):
        path.write_text(OFFICIAL.sub(image, path.read_text()))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.engine
@pytest.mark.parametrize("command", list(commands()))
def test_a_command_ends_as_the_manual_says(checkout, image, command):
    """With exit 0, unless its comment names another."""
    done = subprocess.run(["bash", "-c", OFFICIAL.sub(image, command)], capture_output=True, text=True)
    stated = re.search(r"# exit (\d)", command)
    assert done.returncode == (int(stated[1]) if stated else 0), done.stdout + done.stderr


@pytest.mark.engine
def test_the_python_example_and_the_configuration(checkout, image):
    ((_, code),) = blocks("python")
    exec(OFFICIAL.sub(image, code), {})
    configuration = next(body for page, body in blocks("toml") if page == "usage")
    Path("pyproject.toml").write_text(OFFICIAL.sub(image, configuration))
    outcome = cli("--no-reference")
    assert outcome.code == 0 and "clients pad to one shape" in outcome.stdout


def test_the_reference_of_checks_is_current():
    assert (ROOT / "docs" / "checks.md").read_text() == checks_page()
    assert [line.split()[0] for line in cli("--list-checks").stdout.splitlines()] == [
        check.id for check in DECLARED
    ]


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])


if __name__ == "__main__":
    (ROOT / "docs" / "checks.md").write_text(checks_page())
