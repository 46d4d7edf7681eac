"""The manual's commands run and print what it shows, and its generated parts are current.

Every `sh`, `console` and `python` block is run, unless `<!-- not run: why -->` stands before it. A command
must end with exit 0, or with the N of its `# exit N` comment. In a `console` block, `...` stands for output
that is left out. A block after `<!-- file: NAME -->` is saved under that name.

`python -m tests.test_docs` writes docs/checks.md and the tables of docs/flags.md again.
"""

import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from assets import make_picture
from tests.support.flags_page import flags_page
from tests.support.running import cli, is_excerpt
from validator.run.catalogue import CHECKS

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
FLAGS = ROOT / "docs" / "flags.md"
PAGES = [README, ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
OFFICIAL = re.compile(r"tensorflow/serving:[\w.-]+")
BLOCK = re.compile(r"(?:<!-- (not run|file): (.+) -->\n)?```(\w+)\n((?:.*\n)*?)```")


def checks_page():
    lines = [
        "# Checks",
        "",
        "This page is generated; `validate-serving --list-checks` prints the same list.",
        "Each line says when a check passes. It reports nothing where it does not apply.",
    ]
    for family, checks in itertools.groupby(CHECKS, lambda check: check.id.partition(".")[0]):
        lines += ["", f"## {family}", "", *(f"- `{check.id}`: {check.purpose}" for check in checks)]
    return "\n".join(lines) + "\n"


def steps(text):
    """What a reader does, in order: (the name of a file, its content) or (a command, what it prints)."""
    for mark, name, language, body in BLOCK.findall(text):
        if mark == "file":
            yield Path(name), body
        elif mark == "not run":
            continue
        elif language == "python":
            yield Path("example.py"), body
            yield "python example.py", ""
        elif language == "sh":
            yield from ((line, "") for line in body.replace("\\\n", " ").splitlines())
        elif language == "console":
            yield from (part.split("\n", 1) for part in re.split(r"^\$ ", body, flags=re.MULTILINE)[1:])


@pytest.fixture
def checkout(tmp_path, monkeypatch, image):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copytree(ROOT / "containers", tmp_path / "containers")
    for path in (*tmp_path.glob("containers/cpu/*"), *tmp_path.glob("examples/*/*.yaml")):
        path.write_text(OFFICIAL.sub(image, path.read_text()))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(steps(page.read_text()))], ids=lambda page: page.stem
)
def test_a_page_works_from_top_to_bottom(checkout, image, page):
    assert not other_images(page)
    for step, text in steps(OFFICIAL.sub(image, page.read_text())):
        if isinstance(step, Path):
            step.write_text(text)
            continue
        done = subprocess.run(["bash", "-c", step], capture_output=True, text=True)
        stated = re.search(r"# exit (\d)", step)
        assert done.returncode == (int(stated[1]) if stated else 0), f"{step}\n{done.stdout}{done.stderr}"
        assert is_excerpt(text, done.stdout), f"{step}\n{done.stdout}"


def other_images(page):
    """Those that the test image does not replace. Running the page would try to pull them."""
    text = "\n".join(f"{step}\n{text}" for step, text in steps(page.read_text()))
    return [name for name in re.findall(r'(?:--image[ =]|image = ")(\S+)', text) if not OFFICIAL.match(name)]


def test_ci_runs_the_readmes_commands_and_then_the_other_tests():
    installing, testing = BLOCK.search(README.read_text())[4].splitlines()
    script = (ROOT / ".ci" / "run").read_text().splitlines()
    assert installing.partition(" && ")[2] in script
    quick, slow = (line for line in script if line.startswith("pytest "))
    assert quick == testing and '-m "not slow"' in quick and "-m slow" in slow


def words_in_picture(svg):
    """Without what differs between machines: numbers, and TensorFlow's own error."""
    text = " ".join(each.text or "" for each in ElementTree.fromstring(svg).iterfind(".//{*}text"))
    return re.sub(r"\[\[.*\]\]|(?<!Exit )\b\d[\d.]*", "", " ".join(text.split()))


@pytest.mark.slow
def test_the_readmes_picture_shows_what_the_tool_prints():
    shown = words_in_picture(make_picture.PICTURE.read_text(encoding="utf-8"))
    assert shown == words_in_picture(make_picture.draw()), "Run python -m assets.make_picture"
    assert "(verified)" in shown and shown.endswith("Exit 1.")


def test_the_readmes_picture_loads_nothing_and_has_no_absolute_path():
    svg = make_picture.PICTURE.read_text(encoding="utf-8")
    assert re.findall(r"\w+://[^\"]*|href|@import|url\((?!#)", svg) == ["http://www.w3.org/2000/svg"]
    assert not re.search(r"[\s=']/\w", words_in_picture(svg))


def test_the_reference_of_checks_is_current():
    assert (ROOT / "docs" / "checks.md").read_text() == checks_page()
    assert [line.split()[0] for line in cli("--list-checks").stdout.splitlines()] == [
        check.id for check in CHECKS
    ]


def test_the_page_of_flags_is_current():
    assert FLAGS.read_text() == flags_page(FLAGS.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {path}#{anchor}"
    assert all(f"({page.relative_to(ROOT)})" in README.read_text() for page in PAGES[1:])


if __name__ == "__main__":
    (ROOT / "docs" / "checks.md").write_text(checks_page())
    FLAGS.write_text(flags_page(FLAGS.read_text()))
