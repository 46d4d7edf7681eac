"""The page, as a real browser lays it out."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from tests.reports import samples
from tests.support.engines import need
from validator.reports.chart import chart_of
from validator.reports.formats import FORMATS

SWITCHES = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
PAGES = {
    "light": (samples.FAILING, 1100),
    "dark": (samples.FAILING, 1100),
    "phone": (samples.FAILING, 360),
    "compared": (samples.COMPARED, 360),
    "models": (samples.MODELS_BY_IMAGES, 360),
    "hostile": (samples.ATTACKS[1], 360),
}
# A frame takes its preferred colour scheme from the element that holds it.
FRAME = '<iframe id="{name}" width="{width}" style="color-scheme: {scheme}" src="{name}.html"></iframe>'
MEASURE = """<pre id="out"></pre><script>onload = () => {
  const seen = {};
  for (const frame of document.querySelectorAll("iframe")) {
    const page = frame.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
    seen[frame.id] = {
      title: page.title,
      text: page.body.innerText,
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      background: getComputedStyle(page.body).backgroundColor,
      active: all("script, img, a, link, iframe").length,
      fetched: frame.contentWindow.performance.getEntriesByType("resource").length,
      commands: all("pre.command").map((box) => ({
        hidden: box.scrollWidth - box.clientWidth,
        copied: (frame.contentWindow.getSelection().selectAllChildren(box), `${page.getSelection()}`),
      })),
      marks: all("circle").map((mark) => mark.getBoundingClientRect().x),
    };
  }
  out.textContent = JSON.stringify(seen);
};</script>"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    need(browser, "no Chromium on PATH")
    folder = tmp_path_factory.mktemp("pages")
    frames = ""
    for name, (result, width) in PAGES.items():
        (folder / f"{name}.html").write_text(FORMATS["html"](result), encoding="utf-8")
        frames += FRAME.format(name=name, width=width, scheme="dark" if name == "dark" else "light")
    (folder / "index.html").write_text(frames + MEASURE)
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [browser, *SWITCHES, *as_root, f"--user-data-dir={folder / 'profile'}"]
    command += ["--allow-file-access-from-files", "--dump-dom", (folder / "index.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search(r'<pre id="out">(.*?)</pre>', dom, re.DOTALL)[1]))


def test_the_page_shows_the_verdict_findings_tables_and_log(seen):
    assert seen["light"]["title"] == "FAIL: validate-serving"
    for text in (
        samples.DISABLED.cause,
        samples.COMMAND,
        "verified",
        "the server has the CPU compiler",
        "ignored",
        "1.8 s",
        "harmless",
    ):
        assert text in seen["light"]["text"]
    assert "Checks by image" in seen["compared"]["text"]


@pytest.mark.parametrize("name", ["light", "phone"])
def test_a_command_wraps_and_is_copied_as_one_line(seen, name):
    assert seen[name]["commands"] == [{"hidden": 0, "copied": samples.COMMAND}]


def test_the_chart_puts_slower_calls_further_right(seen):
    median_12_ms, first_1840_ms, first_4_ms = seen["phone"]["marks"]
    assert 0 < first_4_ms < median_12_ms < first_1840_ms < 360


def test_the_page_follows_the_colour_scheme(seen):
    assert (seen["light"]["background"], seen["dark"]["background"]) == (
        "rgb(255, 255, 255)",
        "rgb(18, 22, 28)",
    )


@pytest.mark.parametrize("name", PAGES)
def test_the_page_fits_its_width_and_loads_nothing(seen, name):
    assert (seen[name]["overflow"], seen[name]["active"], seen[name]["fetched"]) == (0, 0, 0)


def test_foreign_text_stays_text(seen):
    assert "<script>document.title='hacked'</script>" in seen["hostile"]["text"]


def test_the_chart_takes_a_time_of_zero_and_is_absent_without_times():
    ((_, marks),) = chart_of([samples.Latency("s", 0.0)]).rows
    assert 0 < marks["first"] < 100
    assert chart_of([]) is None
