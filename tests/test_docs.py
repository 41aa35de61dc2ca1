"""The Python blocks of each page run, in order, as one program."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SLOW_PAGES = {"gateway.md", "integrations.md", "mcp.md"}  # they load whole frameworks or servers


def program_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))


def prose_of(page):
    return re.sub(r"^```.*?^```|`[^`\n]*\]\([^`\n]*`", "", page.read_text(), flags=re.M | re.S)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def case_of(page):
    return pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in SLOW_PAGES))


@pytest.mark.parametrize("page", [case_of(page) for page in PAGES[1:] if program_of(page)])
def test_the_examples_run(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text(program_of(page))
    ran = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


def test_the_readme_example_runs_against_a_scripted_server(monkeypatch, capsys):
    from tests.support.providers import Call, FakeProvider

    code = "sum(row['amount'] for row in get_expenses('E07'))"
    turns = [Call("run_python", {"code": code}), lambda seen: seen.results[-1]]
    with FakeProvider("anthropic", turns) as fake:
        fake.install(monkeypatch)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", fake.base_url)
        exec(re.sub(r'"anthropic:[^"]+"', repr(fake.model), program_of(PAGES[0])), {})
    assert capsys.readouterr().out.split() == ["600", "600"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose_of(page)):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose_of(PAGES[0])
    ] == []
