"""The README's and the manual's snippets run, their links lead somewhere, and their figures are the committed ones."""

import re

import numpy as np
import pytest

from benchmarks import report
from tests.support.compare import assert_same_bits
from tests.support.process import ROOT, python

pytestmark = pytest.mark.more

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=lambda page: page.name)
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page.name == "architecture.md":  # it registers an operator with torch, which other tests would find
        pytest.importorskip("dask"), pytest.importorskip("torch")
        python("\n".join(snippets(page)))
        return
    names = {"__name__": "snippet"}
    for snippet in snippets(page):
        exec(compile(snippet, page.name, "exec"), names)


def test_links_lead_somewhere_and_every_page_is_linked():
    reached = {
        (page.parent / target).resolve()
        for page in PAGES
        for target in re.findall(r"\]\((?!http)([^)#]+)[^)]*\)", page.read_text("utf-8"))
    }
    assert not [path for path in reached if not path.exists()]
    assert set(PAGES[1:]) <= reached


def test_figures_are_those_of_the_committed_results():
    for page, text in report.updated_pages().items():
        assert page.read_text("utf-8") == text, "run python -m benchmarks.report"


@pytest.mark.parametrize("given", [None, ("L", (31, 700)), ("RGBA", (1, 1))])
def test_the_demo_draws_its_sheet(given, tmp_path):
    image = pytest.importorskip("PIL.Image")
    if given:
        image.new(*given, "grey").save(tmp_path / "mine.png")
    printed = python("-m", "examples.demo", *[tmp_path / "mine.png"] * bool(given), "--output", tmp_path / "sheet.png")
    assert all(
        re.search(rf"^{family}.* ms", printed, re.M)
        for family in ("remap", "resample", "lrn", "group_local", "elemwise")
    )
    sheet = np.asarray(image.open(tmp_path / "sheet.png")).astype(int)
    if not given:  # undistorting gives the photograph back
        photograph, bent, straight = (sheet[62:446, left : left + 384] for left in (12, 408, 804))
        assert np.abs(straight - photograph).mean() < 3 < 30 < np.abs(bent - photograph).mean()


def test_the_demo_gives_the_same_bits_on_cuda(cuda):
    image = pytest.importorskip("PIL.Image")
    from examples import demo

    photo = np.asarray(image.open(demo.PHOTOGRAPH))
    for (*_, got), (*_, expected) in zip(demo.process(photo, cuda, 1), demo.process(photo, "cpu", 1), strict=True):
        assert_same_bits(got, expected)
