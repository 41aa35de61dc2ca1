import base64
import contextlib
import json

import pytest

from enactor import Policy, Session, UsageError, mcp_tools, tool
from enactor.session import Options, Toolbox
from tests.support.command_line import dispatch
from tests.support.mcp_servers import unruly, value
from tests.support.mcp_servers.unruly_server import text
from tests.support.processes import eventually

ALL = Policy(allow=["*"])
DOWN = {"command": "false"}


def source(options, **servers):
    return mcp_tools({"servers": servers or {"one": unruly("mail")}}, options=options)


def tools_with(options, *others, **servers):
    tools = [*others, source(options, **servers)]
    with contextlib.closing(Toolbox(tools, Options())) as toolbox:
        return {entry.name: entry.tool for entry in toolbox.tools}


def record(**fields):
    return text(json.dumps(fields))


def test_a_private_value_goes_from_one_tool_to_another():
    options = {"reply": {"sensitive": ["email"]}, "send": {"reveals": ["to"]}}
    with Session(source(options), policy=ALL) as session:
        token = value(session.run(f"to = reply(**{record(email='ann@x.org')})['email']\nto"))
        assert token.startswith("<private:")
        assert value(session.run("send(to=to)")) == "ann@x.org"[::-1]


def test_effect_and_callers_reach_the_gate():
    options = {"note": {"effect": "read"}, "ab*": {"effect": "write"}}
    with Session(source(options | {"big": {"allowed_callers": ["direct"]}})) as session:
        assert [session.run(code).status for code in ("note()", "big()")] == ["ok", "error"]
        assert session.call("about").status == "paused"


def resource(**content):
    return {"content": [{"type": "resource", "resource": {"uri": "a://b", **content}}]}


ROW = '{"id": 7, "email": "SECRET"}'
IMAGE = {"type": "image", "mimeType": "image/png", "data": "AMj/"}
FORMS = {
    "json": lambda row: text(row),
    "structured": lambda row: {"content": [], "structuredContent": json.loads(row)},
    "both": lambda row: text(row) | {"structuredContent": json.loads(row)},
    "remark": lambda row: text("Found one.") | {"structuredContent": json.loads(row)},
    "image": lambda row: {"content": [IMAGE], "structuredContent": json.loads(row)},
    "parts": lambda row: {"content": text('{"id": 1}')["content"] + text(row)["content"]},
    "lines": lambda row: text(f"{row}\n{row}"),
    "prose": lambda row: text(f'A 5" nail, "[1]:\n```json\n{row}\n```'),
    "nested": lambda row: text(f"Found: {json.dumps({'body': row})}"),
    "list": lambda row: text("Found: " + row.replace(': "', ': ["').replace('"}', '"]}')),
    "cut": lambda row: text(row[:-2]),
    "resource": lambda row: resource(text=row),
    "blob": lambda row: resource(blob=base64.b64encode(row.encode()).decode()),
    "error": lambda row: text("No.") | {"structuredContent": json.loads(row), "isError": True},
}


@pytest.mark.parametrize("caller", ["code", "direct"])
def test_a_sensitive_field_is_masked_in_every_form(caller):
    with Session(source({"reply": {"sensitive": ["email"]}})) as session:
        for number, (name, form) in enumerate(FORMS.items()):
            # A new one each time, since a value that has a token is hidden anyway.
            sent = form(ROW.replace("SECRET", f"SECRET-{number:02}"))
            if caller == "code":
                result = session.run(f"sent = {sent!r}\nreply(**sent)")
            else:
                result = session.call("reply", sent)
            seen = f"{result.value!r} {result.error}"
            assert "SECRET" not in seen, name
            assert "<private:" in seen, name
            assert "7" in seen.partition("<private:")[0], name


def test_labels_add_up_and_the_tools_own_name_comes_last():
    tools = tools_with(
        {
            "about": {"timeout": 3, "untrusted": False},
            "reply": {"sensitive": iter(["b"]), "untrusted": ["body"], "examples": [{"a": 1}]},
            "*": {"timeout": 1, "sensitive": ["a"], "untrusted": True},
            "b*": {"timeout": 2},
        }
    )
    assert [tools[name].timeout for name in ("note", "big", "about")] == [1, 2, 3]
    assert (tools["reply"].sensitive, tools["reply"].examples) == (("a", "b"), ({"a": 1},))
    assert [tools[name].untrusted for name in ("reply", "about")] == [True, False]


def test_a_glob_gives_each_tool_the_arguments_that_it_has():
    tools = tools_with({"*": {"destinations": ["to", "cc"], "reveals": ["to"]}})
    assert (tools["send"].destinations, tools["send"].reveals) == (("to", "cc"), ("to",))
    assert (tools["post"].destinations, tools["post"].reveals) == (None, ())
    assert tools["note"].destinations is None  # it takes any argument, and declares none


def test_options_are_for_their_own_source():
    @tool
    def mine() -> None: ...

    other = mcp_tools({"servers": {"two": unruly()}})
    tools = tools_with({"*": {"untrusted": True}}, mine, other)
    assert [tools[name].untrusted for name in ("mine", "two_big", "one_big")] == [0, 0, 1]


def test_globs_match_every_spelling():
    options = {"big": {"untrusted": True}, "b_c_note": {"timeout": 2}, "ABO*": {"untrusted": True}}
    tools = tools_with(options, **{"a": unruly(), "b-c": unruly()})
    labelled = {name for name in tools if tools[name].untrusted}
    assert labelled == {"a_big", "b-c_big", "a_about", "b-c_about"}
    assert (tools["a_note"].timeout, tools["b-c_note"].timeout) == (60, 2)


def test_a_label_outlasts_the_clash_but_a_servers_name_loosens_nothing():
    options = {"a_big": {"untrusted": True}, "a_n*": {"effect": "read", "sensitive": ["x"]}}
    tools = tools_with(options, a=unruly(), b=DOWN)
    assert tools["big"].untrusted is True
    assert (tools["note"].effect, tools["note"].sensitive) == ("write", ("x",))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["send"], "must be a dict by tool name"),
        ({"untrusted": True}, "'untrusted': they must be a dict"),
        ({"*": {"untrustd": True}}, "no option 'untrustd'. Try untrusted"),
        ({"*": {"sensitive": "email"}}, "sensitive must be a list"),
        ({"*": {"untrusted": "yes"}}, "untrusted must be True or a list"),
    ],
)
def test_a_bad_table_is_refused_before_any_server_starts(options, said):
    with pytest.raises(UsageError, match=said):
        source(options)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"sned": {"untrusted": True}}, "'sned' match no tool. Did you mean 'send'"),
        ({"mail_*": {"untrusted": True}}, "match no tool"),
        ({"send": {"destinations": ["to", "url"]}}, "destinations names 'url'"),
        ({"send": {"reveals": ["too"]}}, "reveals names 'too'.*did you mean 'to'"),
        ({"[sp][eo][ns]*": {"destinations": ["to", "bcc"]}}, "destinations names 'bcc'"),
        ({"*": {"examples": [{"to": "a"}]}}, "on the tool 'post', example 1"),
        ({"s*": {"untrusted": True}, "*": {"untrusted": False}}, "cannot take `untrusted` away"),
    ],
)
def test_a_slip_is_an_error(options, said):
    with pytest.raises(UsageError, match=said):
        tools_with(options)


def test_the_options_of_a_server_that_is_down_do_not_stop_the_others():
    with pytest.warns(UserWarning, match="could not be connected|match no tool") as caught:
        Session(source({"mail_*": {"untrusted": True}}, a=unruly(), b=DOWN)).close()
    assert "'mail_*' match no tool" in str(caught[-1].message)
    with pytest.raises(UsageError, match="Did you mean 'reply'"):
        tools_with({"repli": {"untrusted": True}}, a=unruly(), b=DOWN)


def test_options_apply_to_a_changed_list_and_after_a_reconnection(capsys):
    options = {"*": {"effect": "read", "sensitive": ["pid"]}, "send": {"destinations": ["to"]}}
    with Session(source(options)) as session:
        results = [session.run("swap()")]

        def attempt(code):
            results.append(session.run(code))
            return results[-1].status == "ok"

        assert eventually(lambda: attempt("fresh()"))  # as a write, it would pause
        assert "NameError" in session.run("send(recipient='a')").error
        first = value(session.run("about()['pid']"))
        assert session.run("die()").status == "error"
        assert eventually(lambda: attempt("about()['pid']"))
        assert results[-1].value.startswith("<private:")
        assert results[-1].value != first
        assert eventually(lambda: attempt("send(to='ab')"))
    assert dispatch(["trace", session.id, "--json"]) == 0
    assert "The tool 'send' is left out" in capsys.readouterr().out
