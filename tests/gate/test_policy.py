"""Validation, allowed callers and policy, by both routes."""

import pytest

from enactor import Budget, Limits, Policy, Session, UsageError


@pytest.mark.parametrize("arguments", [{}, {"text": [1]}, {"text": "a", "extra": 1}])
def test_invalid_arguments_never_reach_a_tool(call, make_send, sent, arguments):
    with Session([make_send()]) as session:
        result = call(session, "send", **arguments)
    assert (result.status, result.calls[0].status, sent) == ("error", "invalid", [])


def test_an_unknown_tool_gets_the_nearest_names(make_send):
    with Session([make_send()]) as session:
        assert "Did you mean send?" in session.call("sned").error
        assert "must be a dict" in session.call("send", ["a"]).error


@pytest.mark.parametrize("allowed", ["direct", "code"])
def test_allowed_callers(call, route, make_send, sent, allowed):
    with Session([make_send(allowed_callers=[allowed])]) as session:
        result = call(session, "send", text="a")
    assert (result.status, sent) == (("ok", ["a"]) if route == allowed else ("error", []))


def broken(call):
    raise KeyError


def tampering(call):
    call.arguments["text"] = "changed"


@pytest.mark.parametrize(
    ("effect", "policy", "status"),
    [
        ("read", {}, "ok"),
        (None, {}, "ok"),
        ("write", {}, "pending"),
        ("write", {"allow": ["mail.*"]}, "ok"),
        ("read", {"deny": ["mail_send"]}, "denied"),
        ("read", {"allow": ["*"], "ask": ["*send"]}, "pending"),
        ("read", {"allow": ["mail.send"], "ask": ["*"], "deny": ["m*"]}, "denied"),
        ("write", {"rules": [lambda call: "allow"]}, "ok"),
        ("write", {"rules": [lambda call: None]}, "pending"),
        ("read", {"allow": ["*"], "rules": [lambda call: "deny"]}, "denied"),
        ("read", {"ask": ["*"], "rules": [lambda call: "allow"]}, "pending"),
        ("read", {"rules": [broken]}, "denied"),
        ("read", {"rules": [lambda call: True]}, "denied"),
        ("read", {"rules": [tampering]}, "ok"),
    ],
)
def test_the_strictest_match_wins(call, route, make_send, sent, effect, policy, status):
    send = make_send(name="mail.send", effect=effect)
    with Session([send], policy=Policy(**policy)) as session:
        (made,) = call(session, "mail_send", text="a").calls
    assert (made.tool, made.caller, made.status) == ("mail.send", route, status)
    assert sent == (["a"] if status == "ok" else [])


def test_a_glob_that_matches_nothing_is_a_warning(make_send):
    with pytest.warns(UserWarning, match="'drop_table' matches no tool"):
        Session([make_send()], policy=Policy(deny=["drop_table"])).close()


@pytest.mark.parametrize(
    ("glob", "name"),
    [
        ("delete_users", "delete_user"),
        ("delete_user", "delete_users"),
        ("delete_users*", "delete_user"),
        ("Delete-Users", "delete_user"),
        ("deleteUser", "delete_user"),
        ("delete_user_*", "delete_user"),
        ("delet_*", "delete_user"),
        ("user_delete", "delete_user"),
        ("delete_user", "crm_delete_user"),
        ("other, sned", "send"),
    ],
)
def test_a_glob_that_nearly_names_a_tool_is_an_error(make_send, glob, name):
    for options in (
        {"policy": Policy(deny=[glob])},
        {"policy": Policy(ask=[glob])},
        {"budget": Budget(calls={glob: 1})},
    ):
        with pytest.raises(UsageError, match=f"Did you mean '{name}'"):
            Session([make_send(name=name)], **options)


@pytest.mark.parametrize(
    ("policy", "name"),
    [
        (Policy(deny=["set_user"]), "get_user"),
        (Policy(deny=["delete_order"]), "delete_user"),
        (Policy(deny=["export_v1"]), "export_v2"),
        (Policy(deny=["unlock"]), "lock"),
        (Policy(deny=["delete_users", "delete_user"]), "delete_user"),
        (Policy(deny=["delete_users"], allow=["delete_user"]), "delete_user"),
    ],
)
def test_a_shared_policy_may_name_an_absent_tool(make_send, policy, name):
    with pytest.warns(UserWarning, match="matches no tool"):
        Session([make_send(name=name)], policy=policy).close()


@pytest.mark.parametrize(
    "glob", ["Send_Mail", "SEND_*", " send_mail\xa0", "a, send_mail", "send-mail"]
)
def test_a_slip_in_a_glob_opens_no_door(make_send, sent, glob):
    def status(effect, **options):
        with Session([make_send(name="send_mail", effect=effect)], **options) as session:
            return session.call("send_mail", {"text": "a"}).calls[0].status

    assert status("read", policy=Policy(deny=[glob])) == "denied"
    assert status("read", policy=Policy(ask=[glob])) == "pending"
    assert status("read", budget=Budget(calls={glob: 0})) == "denied"
    with pytest.warns(UserWarning, match="allow pattern .* matches no tool"):
        assert status("write", policy=Policy(allow=[glob])) == "pending"
    assert not sent


def test_an_async_rule_is_refused():
    async def rule(call):
        return "allow"

    with pytest.raises(UsageError, match="async"):
        Policy(rules=[rule])


def test_the_limit_on_calls_is_for_each_action(make_send, sent):
    with Session([make_send()], limits=Limits(calls=3)) as session:
        assert "limit of 3 tool calls" in session.run("while True: send('a')").error
        assert session.run("send('b')").status == "ok"
    assert sent == ["a", "a", "a", "b"]
