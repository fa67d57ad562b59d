"""The page as headless Chromium lays it out."""

import json
import os
import re
import shutil
import subprocess
from html import escape, unescape

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]
# The report runs no script, so a page around it holds it in frames and measures them.
MEASURE = """<pre></pre><script>
onload = () => document.querySelector("pre").textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({contentDocument: page, contentWindow: view}) => ({
    title: page.title,
    text: page.body.textContent,
    plotText: [...page.querySelectorAll("svg text")].map(text => text.textContent),
    active: page.querySelectorAll("script, img, link, iframe, object, b, a").length,
    requests: view.performance.getEntriesByType("resource").length,
    overflow: page.documentElement.scrollWidth - view.innerWidth,
    letters: [...page.querySelectorAll("svg text")].map(text => text.getBoundingClientRect().height),
  })));
</script>"""


def chromium(folder, page, *flags):
    (folder / "page.html").write_text(page, encoding="utf-8")
    command = [
        CHROMIUM,
        *FLAGS,
        f"--user-data-dir={folder / 'profile'}",
        *flags,
        (folder / "page.html").as_uri(),
    ]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout


@pytest.fixture(scope="module")
def views(hostile, tmp_path_factory):
    """On a phone and on a desktop."""
    frames = "".join(
        f'<iframe width="{width}" srcdoc="{escape(hostile[0])}"></iframe>' for width in (360, 1200)
    )
    page = f'<!doctype html><meta charset="utf-8">{MEASURE}{frames}'
    dom = chromium(tmp_path_factory.mktemp("browser"), page, "--dump-dom")
    return json.loads(unescape(re.search(r"<pre>(.*?)</pre>", dom, re.S)[1]))


def test_labels_stay_text(views, hostile):
    labels, view = hostile[1], views[0]
    assert [label for label in labels if label not in view["text"]] == []
    assert view["title"] == labels[-1]
    assert sum(text.startswith(labels[0]) for text in view["plotText"]) == 2
    assert (view["active"], view["requests"]) == (0, 0)


def test_the_page_fits_its_screen_and_the_plots_stay_legible(views):
    assert len(views) == 2
    for view in views:
        assert view["overflow"] <= 0
        assert min(view["letters"]) >= 9


def test_it_prints_on_a_few_pages(hostile, tmp_path):
    chromium(tmp_path, hostile[0], f"--print-to-pdf={tmp_path / 'page.pdf'}")
    assert 2 <= len(re.findall(rb"/Type /Page\b", (tmp_path / "page.pdf").read_bytes())) <= 4
