import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from enactor import Agent, tool
from enactor.evals import compare, write_html
from enactor.models import Reply, ScriptedModel, ToolCall
from tests.support.eval_results import full_of, results_of, with_trials

HOSTILE = "</title></style></svg>\"'><script>document.title='x'</script><img src=x onerror=f()>"


@tool(effect="read")
def echo(text: str) -> str:
    """The text again."""
    return text


def traced(results, tmp_path, *codes):
    """The results, with a real run of scripted turns behind every trial."""
    turns = [Reply(calls=[ToolCall.of("run_python", code=code)]) for code in codes]
    journal = str(tmp_path / "journal.db")
    model = ScriptedModel([*turns, "Done."])
    with Agent(model, tools=[echo], mode="code", journal=journal) as agent:
        run = agent.run("Go.")
    return replace(with_trials(results, run=run.id), journal=journal)


def html(results, tmp_path):
    write_html(results, tmp_path / "report.html")
    return (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_long_trace_keeps_its_start_and_end(tmp_path):
    codes = [f"print('step{number}.' * 900)" for number in range(15)]
    results = traced(results_of(code="p"), tmp_path, *codes)
    page = html(results, tmp_path)
    assert [f"step{number}." in page for number in (0, 7, 14)] == [True, False, True]
    assert f"enactor trace {results.trials[0].run}" in page
    assert len(page) < 35_000
    assert "No journal held this run" in html(with_trials(results, run="pruned"), tmp_path)


def test_a_missing_journal_is_not_created(tmp_path):
    results = replace(results_of(code="p"), journal=str(tmp_path / "gone.db"))
    assert "No journal held this run" in html(results, tmp_path)
    assert not (tmp_path / "gone.db").exists()


def test_a_page_without_trials(tmp_path):
    assert "Partial results: 0 of 4" in html(replace(full_of("\ud800"), trials=()), tmp_path)


def test_markup_is_escaped(tmp_path):
    page = html(full_of(HOSTILE), tmp_path)
    assert "<script" not in page
    assert "<img" not in page


@pytest.mark.slow
def test_hostile_text_stays_text_in_a_browser(tmp_path):
    results = traced(full_of(HOSTILE), tmp_path, f"print(echo({HOSTILE!r}))")
    path = tmp_path / "report.html"
    write_html(results, path, compare(with_trials(results, passed=True), results))
    chromium = shutil.which("chromium")
    assert chromium, "This test needs chromium on PATH."
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda line: complaints.append(line.text))
        page.goto(path.as_uri())
        expect(page.locator("h1")).to_have_text(HOSTILE)
        assert page.title().startswith(HOSTILE)
        assert page.locator("script, img, [onerror]").count() == 0
        panel = page.locator("#trial-0")
        expect(panel).to_be_hidden()
        page.get_by_role("link", name="wrong_tool").click()
        expect(panel).to_be_visible()
        expect(panel.locator(".output").last).to_have_text(HOSTILE)
        panel.get_by_role("link", name="Close").click()
        expect(panel).to_be_hidden()
    assert requests == [path.as_uri()]
    assert not complaints
