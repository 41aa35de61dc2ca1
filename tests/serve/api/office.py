"""A tools file. Each effect is a line in a file of the server's working folder."""

from pathlib import Path

from enactor import tool

SLOW_PAYMENT = 13


def _wait_at(name):
    """Makes a file of that name, and waits until the test has written to the pipe beside it."""
    Path(name).touch()
    return Path(f"{name}.pipe").read_text()


@tool(effect="read")
def echo(value):
    return value


@tool(effect="read")
def hold(name: str) -> str:
    return _wait_at(name)


@tool(effect="write")
def pay(number: int) -> str:
    with open("paid", "a") as file:
        file.write(f"{number}\n")
    if number == SLOW_PAYMENT:
        _wait_at("paying")
    return f"receipt {number}"
