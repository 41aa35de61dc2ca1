"""The pages of the manual, and the fenced blocks and prose that they are made of."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
GENERATED = {
    DOCS / "changelog.md",
    *(DOCS / "reference" / f"{name}.md" for name in ("api", "cli", "config", "rest")),
}
_FENCE = re.compile(r"^( *)(`{3,})([^`\n]*)\n(.*?)^\1\2 *$", re.M | re.S)


@dataclass(frozen=True)
class Block:
    language: str
    title: str | None
    text: str


def name_of(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def blocks_of(markdown):
    blocks = []
    for indent, _, header, text in _FENCE.findall(markdown):
        title = re.search(r'title="([^"]+)"', header)
        text = textwrap.dedent(text) if indent else text
        blocks.append(Block(header.partition(" ")[0], title and title[1], text))
    return blocks


def prose_of(markdown):
    return _FENCE.sub("", markdown)
