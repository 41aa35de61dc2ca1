import datetime as dt
import subprocess
import sys

import pytest

from enactor import Session, ToolSearch, UsageError
from enactor.integrations.langchain import RunPython


@pytest.mark.parametrize(
    ("module", "package", "command"),
    [
        ("dspy", "dspy", "pip install dspy"),
        ("smolagents", "smolagents", "pip install smolagents"),
        ("openai_agents", "agents", "pip install openai-agents"),
        ("langchain", "langchain", "pip install langchain"),
    ],
)
def test_a_missing_framework_is_named_with_its_command(module, package, command, monkeypatch):
    for name in [package, *(name for name in sys.modules if name.startswith(f"{package}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, f"enactor.integrations.{module}", raising=False)
    with pytest.raises(ImportError, match=command):
        __import__(f"enactor.integrations.{module}")


def test_plain_tools_load_no_framework():
    program = (
        "import sys, enactor\nenactor.Session([lambda: 1]).close()\n"
        "print({'agents', 'langchain_core', 'pydantic_ai', 'smolagents'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_a_wrong_option_is_named():
    with pytest.raises(UsageError, match="'polcy'"):
        RunPython(polcy=None)


def test_a_large_catalogue_is_searched_and_not_listed():
    def price(item: str) -> int:
        return 1

    described = RunPython([price], search=ToolSearch(budget_tokens=1)).description
    assert "search_tools" in described
    assert "def price" not in described


def test_a_stub_has_the_types_that_code_gets():
    import agents
    import langchain_core.tools
    import pydantic_ai

    def today() -> list[dt.date]:
        """The date."""
        return [dt.date(2025, 1, 2)]

    for wrap in (agents.function_tool, langchain_core.tools.tool, pydantic_ai.Tool):
        with Session([wrap(today)]) as session:
            assert session.run("today()").value == today()
            assert "-> list[date]" in session.run("search_tools('today')[0]['stub']").value


def test_a_tool_outlives_its_close_and_its_journal(journal_path):
    run_python = RunPython()
    assert run_python.invoke({"code": "1"}) == "1"
    run_python.close()
    assert run_python.invoke({"code": "2"}) == "2"
    for file in journal_path.parent.iterdir():
        file.unlink()
    assert run_python.invoke({"code": "3"}) == "3"
    assert journal_path.exists()
    run_python.close()
