import re

import pytest


def files(error):
    return re.findall(r'File "(.*?)", line (\d+)', error)


def test_only_the_models_lines_are_shown(host):
    host.run("import json\ndef parse(text):\n    return json.loads(text)")
    error = host.run("x = 1\nparse('{')").error
    assert files(error) == [("<action 2>", "2"), ("<action 1>", "3")]
    assert "return json.loads(text)" in error
    assert host.value("x") == 1


def test_carets_survive_the_rewrite(host):
    error = host.run("async def f():\n    x = 1 + fail('no')\nawait f()").error
    *_, line, carets, message = error.splitlines()
    assert (line, message) == ("    x = 1 + fail('no')", "ToolError: no")
    assert carets.replace("~", "^") == "            ^^^^^^^^^^"


def test_chains_and_groups_are_filtered_too(host):
    code = """import asyncio
async def f():
    try:
        await fail("inner")
    except ToolError as error:
        raise ValueError("outer") from error
async with asyncio.TaskGroup() as group:
    group.create_task(f())"""
    error = host.run(code).error
    assert files(error) == [("<action 1>", line) for line in "746"]


@pytest.mark.parametrize("code", ["def f(): f()\nf()", "def f(): g()\ndef g(): f()\nf()"])
def test_deep_recursion_stays_short(host, code):
    error = host.run(code).error
    assert "RecursionError" in error
    assert len(error) < 2000


def test_recursion_through_a_tool_leaves_the_channel_whole(host):
    assert "ecursion" in host.run("def f():\n  echo(1)\n  f()\nf()").error
    assert host.value("echo(2)") == 2


def test_a_long_message_is_cut(host):
    assert len(host.run("raise ValueError('x' * 10**6)").error) < 13_000


@pytest.mark.parametrize("code", ["x = (1,", "return 1", "x = '\0'"])
def test_a_syntax_error_has_a_caret_and_nothing_runs(host, code):
    result = host.run("echo(1)\n" + code)
    assert files(result.error) == [("<action 1>", "2")]
    assert "^" in result.error
    assert result.calls == []


@pytest.mark.parametrize("code", ["-" * 50_000 + "1", "(" * 500, "'\ud800'"], ids=range(3))
def test_source_that_cannot_be_parsed_is_a_syntax_error(host, code):
    assert "SyntaxError" in host.run(code).error


@pytest.mark.parametrize(
    ("code", "hint"),
    [
        ("totals = {}\ntotal", "`totals`"),
        ("totals = {}\nzzz", "Variables: totals (dict)"),
        ("ecko(1)", "`echo`"),
        ("def f(amount):\n  return amont\nf(1)", "`amount`"),
        ("json.dumps(1)", "`import json`"),
        ("{'lead': 1}.lead", "Write ['lead'], not .lead."),
        ("{'lead': 1}.city", "the keys of this dict are: 'lead'."),
        ("é = {'a': {'b': 1, 2: 3}}\nprint('é', é['a']['c'])", "are: 'b', 2."),
        ("def f(row):\n  return row['x']\nf(dict.fromkeys(range(99)))", "39, and 59 more."),
        ("team = {'lead': 'Dana'}\nteam['lead']['city']", "`team['lead']` is the str 'Dana', not"),
        ("rows = [{}]\nrows['a']", "`rows` is the list, not a dict."),
        ("raise PermissionError(13, 'denied')", "no network"),
        ("import socket\nraise ValueError from socket.gaierror(-3, 'no name')", "no network"),
    ],
)
def test_hints(host, code, hint):
    assert hint in host.run(code).error


def test_a_hint_runs_nothing_again(host):
    host.run("seen = []\ndef rows():\n    seen.append(1)\n    return {}")
    error = host.run("rows()['a']").error
    assert error.endswith("KeyError: 'a'")
    assert host.value("seen") == [1]
