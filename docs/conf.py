"""Sphinx builds the manual from the root of the repository, with the README as its front page."""

import re
import shutil
from pathlib import Path

from sphinx.application import Sphinx

import xkern

project, release = "xkern", xkern.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/*.rst"]
exclude_patterns = [".*", "build"]  # Sphinx would search them, and the Wine prefix in .venv links to the whole disk

myst_heading_anchors = 4
default_role = "literal"  # docstrings quote names as Markdown does
autodoc_default_options = {"members": True}
autodoc_typehints = "none"  # the aliases would spell out every option's choices
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False

html_theme, html_title = "furo", "xkern"
html_show_copyright = html_copy_source = False


def _list_pages(app: Sphinx, page: str, text: list[str]) -> None:
    """The README's table of pages is also the site's menu."""
    if page == root_doc:
        pages = re.findall(r"^\| \[.*?\]\((docs/\w+)\.\w+\)", text[0], re.MULTILINE)
        text[0] += "\n".join(["\n```{toctree}", ":hidden:", *pages, "CHANGELOG", "```\n"])


def _keep_stars(app: Sphinx, kind: str, name: str, thing: object, options: object, lines: list[str]) -> None:
    """In a shape such as (N, C, *size), the star is no emphasis."""
    lines[:] = [re.sub(r"(`[^`]*`)|\*", lambda match: match[1] or r"\*", line) for line in lines]


def _add_index(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    app.connect("source-read", _list_pages)
    app.connect("autodoc-process-docstring", _keep_stars)
    app.connect("build-finished", _add_index)
