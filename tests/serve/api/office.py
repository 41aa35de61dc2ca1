"""A tools file. Each effect is a line in a file beside the server's journal."""

import os
from pathlib import Path

from enactor import tool

SLOW_PAYMENT = 13
FOLDER = Path(os.environ["ENACTOR_JOURNAL"]).parent


def _wait_at(name):
    """Makes a file of that name, and waits until the test has written to the pipe beside it."""
    (FOLDER / name).touch()
    return (FOLDER / f"{name}.pipe").read_text()


@tool(effect="read")
def echo(value):
    return value


@tool(effect="read")
def hold(name: str) -> str:
    return _wait_at(name)


@tool(effect="write")
def pay(number: int) -> str:
    with open(FOLDER / "paid", "a") as file:
        file.write(f"{number}\n")
    if number == SLOW_PAYMENT:
        _wait_at("paying")
    return f"receipt {number}"
