"""Every page's examples run, and print what the page shows."""

import runpy
from pathlib import Path

import pytest

from tests.docs.harness import follow
from tests.docs.pages import PAGES, blocks_of, name_of

TURNS = Path(__file__).parent / "turns"
SLOW_PAGES = {"integrations.md", "mcp.md", "server.md"}  # frameworks and servers


def turns_of(page):
    """Where two pages have one name, the folder tells them apart: `reference_models.py`."""
    for name in (f"{page.parent.name}_{page.stem}", page.stem, page.stem.lower()):
        if (script := TURNS / f"{name}.py").exists():
            return runpy.run_path(str(script))["TURNS"]
    return []


def cases():
    for page in PAGES:
        languages = {block.language for block in blocks_of(page.read_text())}
        if languages & {"console", "python"}:
            is_slow = "console" in languages or page.name in SLOW_PAGES
            yield pytest.param(page, id=name_of(page), marks=[pytest.mark.slow] * is_slow)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("page", list(cases()))
def test_the_examples_run(page, tmp_path):
    follow(page.read_text(), tmp_path, turns_of(page))
