from pathlib import Path

import pytest

from enactor import SandboxError


def test_output_and_value_go_to_stdout_and_the_rest_to_stderr(execute):
    source = "import sys\nprint('[b]hi[/b]')\nprint('aside', file=sys.stderr)\nget_expenses('chen')"
    done = execute(source, "--tools", "tools.py")
    assert (done.status, done.out) == (0, "[b]hi[/b]\n[120.0]\n")
    assert done.err == "  call get_expenses(employee='chen'): ok\naside\n"


def test_a_failing_action_keeps_its_output(execute):
    done = execute("print('before')\n1 / int('0')")
    assert (done.status, done.out) == (1, "before\n")
    assert "ZeroDivisionError" in done.err


def test_json_is_strict_and_has_the_fields_of_a_result(execute):
    source = "get_budgets()\n{'n': float('nan'), 'b': b'x', 's': '\\ud800', 'big': 10**5000}"
    found = execute(source, "--tools", "tools.py", "--json").json
    assert found.keys() >= {"id", "status", "stdout", "stderr", "error", "pending", "artifacts"}
    assert not any(name.startswith("_") for name in found)
    assert found["value"] == {
        "n": "NaN",
        "b": {"base64": "eA=="},
        "s": "\\ud800",
        "big": "1" + "0" * 5000,
    }
    assert [(c["tool"], c["caller"], c["status"]) for c in found["calls"]] == [
        ("get_budgets", "code", "ok")
    ]


@pytest.mark.parametrize(
    ("header", "encoding"),
    [
        ("", "utf-8-sig"),
        ("", "utf-16"),
        ("", "utf-16-le"),
        ("# coding: latin-1\r\n", "latin-1"),
    ],
)
def test_source_encodings(execute, header, encoding):
    assert execute(f"{header}x = 'é'\r\nprint(x)\r\n".encode(encoding)).out == "é\n"


def test_a_write_pauses_and_is_listed_in_full(execute):
    done = execute("send_notice('ada', 'x' * 5000 + '\\u202e')", "--tools", "tools.py")
    assert (done.status, done.out) == (3, "")
    assert 'send_notice  {"employee":"ada","text":"' + "x" * 5000 + '\\u202e"}' in done.err
    assert "call_" in done.err
    assert "To ada" not in done.err


def test_tools_of_several_files(execute):
    Path("more.py").write_text("from enactor import tool\n@tool\ndef one() -> int:\n    return 1")
    flags = ("--tools", "tools.py", "--tools", "more.py", "--tools", "./more.py")
    assert execute("one() + len(get_budgets())", *flags).out == "4\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("exec missing.py", "missing.py does not exist"),
        ("exec .", "is a folder"),
        ("exec binary.py", "Save it as UTF-8"),
        ("exec empty.py --tools missing.py", "missing.py does not exist"),
        ("exec empty.py --tools broken.py", "broken.py, line 1"),
        ("exec empty.py --tools tools.py --tools twin.py", "get_budgets"),
        ("exec empty.py --config missing.toml", "missing.toml does not exist"),
        ("exec empty.py --backend cloud", "There is no backend 'cloud'"),
        ("exec empty.py --bogus", "enactor exec --help"),
        ("exec", "FILE"),
        ("run task", "Pass --model"),
        ("run task --model anthropic:any", "set ANTHROPIC_API_KEY"),
        ("run task --model antropic:any", "Did you mean 'anthropic:any'"),
        ("run task --model ollama:any --mode fast", "There is no mode 'fast'"),
        ("demo --base-url http://127.0.0.1", "needs --model"),
    ],
)
def test_bad_input_gets_one_message(enactor, arguments, message):
    Path("empty.py").touch()
    Path("binary.py").write_bytes(b"x = 1\ny = 2\nz = '\xff'")
    Path("broken.py").write_text("import not_installed_anywhere")
    Path("twin.py").write_text(Path("tools.py").read_text())
    done = enactor(*arguments.split(), "--json")
    assert (done.status, done.json["status"]) == (2, "failed")
    assert message in done.json["error"]
    assert done.err == f"error: {done.json['error']}\n"


@pytest.mark.parametrize("arguments", [("exec", "tools.py"), ("demo",)])
def test_a_kernel_that_cannot_confine(enactor, monkeypatch, arguments):
    def refuse(*_):
        raise SandboxError("This kernel has no Landlock.")

    monkeypatch.setattr("enactor.session._toolbox.open_sandbox", refuse)
    done = enactor(*arguments)
    assert (done.status, done.out) == (1, "")
    assert "error: This kernel has no Landlock." in done.err
