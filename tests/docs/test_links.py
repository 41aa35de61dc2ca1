"""Links lead somewhere when the pages are read as files. `make docs` checks the built site."""

import re

import pytest

from tests.docs.pages import GENERATED, PAGES, name_of, prose_of


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page.read_text()), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", prose_of(page.read_text()))
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = (page.parent / name).resolve() if name else page
        if target in GENERATED:
            continue
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            yield f"{name}#{anchor}".removesuffix("#")


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    assert list(broken_links(page)) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`\n[1](page.md#a-b) [`2`](gone.md) [3](#gone) `f[0](x)`\n")
    assert list(broken_links(page)) == ["gone.md", "#gone"]
