import functools

import pytest

from enactor import Session, tool


def mail(to: str, body: str) -> dict:
    """Send a mail.

    Args:
        to: The address.
        body: The text.
    """
    return {"to": to}


def pydantic_ai():
    from pydantic_ai import Tool

    return Tool(mail)


def langchain():
    from langchain_core.tools import tool

    return tool(mail)


def openai_agents():
    from agents import function_tool

    return function_tool(mail)


def smolagents():
    from smolagents import tool

    return tool(mail)


@pytest.mark.parametrize("foreign", [pydantic_ai, langchain, openai_agents, smolagents])
def test_another_frameworks_tool_takes_labels(foreign):
    labelled = tool(foreign(), untrusted=["reply"], destinations=["to"], sensitive=["to"])
    again = tool(labelled, name="send", effect="read")
    assert (again.untrusted, again.destinations) == (("reply",), ("to",))
    with Session([tool(again, untrusted=False)]) as session:
        assert session.run("send('ann@x.org', 'Hi')['to']").value.startswith("<private:")


def test_wrappers_keep_the_labels():
    inner = tool(mail, untrusted=True, destinations=["to"])
    wrapper = functools.wraps(inner)(lambda *args, **kwargs: inner(*args, **kwargs))
    for each in (inner, wrapper, functools.partial(inner, body="Hi")):
        assert (tool(each).untrusted, tool(each).destinations) == (True, ("to",))
    assert tool(functools.partial(inner, to="ann@x.org")).destinations == ()
    assert tool(functools.partial(tool(mail), body="Hi")).destinations is None
