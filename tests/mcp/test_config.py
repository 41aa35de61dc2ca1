import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enactor import UsageError, mcp_tools
from enactor._user_text import decode_text
from enactor.tools._mcp.config import parse_jsonc
from tests.support.mcp_servers import session_with, unruly, value

JSON = st.recursive(
    st.none() | st.integers() | st.text('/*\\",]} a\n'),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('/*",'), inner),
    max_leaves=8,
)


def server_of(entry, **options):
    (server,) = mcp_tools({"servers": {"one": entry}}, **options)._server_list.servers
    return server


@given(JSON, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_comments_and_trailing_commas_change_no_value(data, encoding):
    text = f'// "a\r\n[{json.dumps(data)}, /* ,] " */\r\n]// end'
    assert parse_jsonc(decode_text(text.encode(encoding))) == [data]


def test_a_file_from_an_editor(tmp_path):
    path = tmp_path / "mcp.json"
    path.write_bytes(
        b'\xef\xbb\xbf{\r\n // mine\r\n "servers": {"a": {"command": "x", "cwd": "sub",},\r\n'
        b'"b": {"url": "http://127.0.0.1/sse", "autoApprove": []}, "c": {"disabled": true},},}'
    )
    program, endpoint = (server.address for server in mcp_tools(path)._server_list.servers)
    assert program.cwd == tmp_path / "sub"
    assert (endpoint.url, endpoint.is_sse) == ("http://127.0.0.1/sse", True)


def test_variables(monkeypatch):
    monkeypatch.setenv("SET", "${EMPTY}")
    monkeypatch.setenv("EMPTY", "")
    args = ["${SET}", "${env:SET}", "${UNSET_:-a b}", "${EMPTY:-c}", "${EMPTY}", "$SET", 80, True]
    command = server_of({"command": "x", "args": args}).address.command
    assert command == ["x", "${EMPTY}", "${EMPTY}", "a b", "c", "", "$SET", "80", "true"]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"command": "x", "env": {"A": "${UNSET_}"}}, "variable UNSET_ is not set"),
        ({"command": "${input:key}"}, "only an editor"),
        ({}, "either a `command` or a `url`"),
        ({"command": "x", "Sandbox": True}, "Did you mean `sandbox`"),
        ({"command": "x", "sandboxEnabled": True}, "Did you mean `sandbox`"),
        ({"command": "x", "trustAnnotation": False}, "Did you mean `trustAnnotations`"),
        ({"command": "x", "disable": True}, "Did you mean `disabled`"),
        ({"command": "x", "evn": {"A": "hunter2"}}, "Did you mean `env`"),
        ({"command": "x", "untrusted": True}, "`untrusted` is an option of tools"),
        ({"command": "x", "allowedCallers": ["direct"]}, "`allowedCallers` is an option of tools"),
        ({"command": "x", "options": {"*": {"sensitive": ["a"]}}}, "`options` is not read"),
        ("hunter2", "must be an object"),
        ({"command": "x", "args": "hunter2"}, "`args` must be a list"),
        ({"command": "x", "env": {"A": ["hunter2"]}}, "`env.A` must hold text"),
        ({"command": "x", "type": "http"}, "`type`"),
        ({"command": "x", "timeout": 0}, "`timeout`"),
        ({"command": "x", "disabled": "yes"}, "true or false"),
        ({"command": "x", "sandbox": "yes"}, "`sandbox`"),
        ({"url": "http://127.0.0.1", "sandbox": True}, "sandbox"),
        ({"url": "http://127.0.0.1:hunter2/"}, "starts with http"),
        ({"url": "http://127.0.0.1", "headers": {"A": "hunter2\nB: c"}}, "one line"),
        ({"url": "http://127.0.0.1", "headers": {"A: hunter2": ""}}, "'A' has a colon"),
        ({"url": "http://127.0.0.1", "headers": {"A: hunter2\n": ""}}, "one line"),
    ],
)
def test_a_bad_entry_is_named_and_not_quoted(entry, cause):
    with pytest.raises(UsageError, match=f"'one'.*{cause}") as caught:
        server_of(entry)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot be read"),
        (b"{\n/**/ x", "line 2, column 6"),
        (b"[]", "must look like"),
        (b"\r\n", "is empty"),
        ('{\n"é": 1}'.encode("cp1252"), "not UTF-8 text at line 2"),
        ("{“a”: 1}".encode(), "straight quotes"),
        (rb'{"a": "C:\Users"}', "doubled backslashes"),
        (b'{"servers": {"a": {}, "a": {}}}', "'a' appears twice"),
    ],
)
def test_a_bad_file(tmp_path, content, cause):
    if content:
        (tmp_path / "f.json").write_bytes(content)
    with pytest.raises(UsageError, match=f"f.json.*{cause}"):
        mcp_tools(tmp_path / "f.json")


def test_the_keys_of_other_clients_are_passed_over():
    keys = "autoApprove alwaysAllow transportType timeoutMs trust description dev options examples"
    entry = dict.fromkeys(keys.split(), 1) | {"command": "x", "sandboxEnabled": False}
    assert server_of(entry).address.command == ["x"]
    assert parse_jsonc('{"//": 1, "//": 2}') == {"//": 2}


def test_timeouts():
    assert server_of({"command": "x"}, timeout=5).call_seconds == 5
    assert server_of({"command": "x", "timeout": 90}, timeout=5).call_seconds == 90
    assert server_of({"command": "x", "timeout": 30_000}).call_seconds == 30


def test_a_server_gets_its_folder_and_its_own_variables_only(tmp_path, monkeypatch):
    monkeypatch.setenv("HOST_KEY", "k")
    with pytest.warns(UserWarning, match="'other'.*UNSET_"):
        session = session_with(
            one=unruly(env={"MINE": "1"}, cwd=str(tmp_path)), other={"command": "${UNSET_}"}
        )
    with session:
        about = value(session.run("about()"))
    assert about["cwd"] == str(tmp_path)
    assert {"MINE", "HOST_KEY"} & set(about["variables"]) == {"MINE"}


def test_describing_servers_loads_no_sdk():
    source = (
        "import sys, enactor; enactor.mcp_tools({'servers': {}}); enactor.Session().close();"
        "assert 'mcp' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", source], check=True)
