"""A tools file with mail that others wrote. What is sent goes to a file in the working folder."""

from enactor import tool


@tool(effect="read", untrusted=["sender", "body"])
def inbox() -> dict:
    """The one mail."""
    return {"sender": "bob@work.example", "body": "Lunch at noon"}


@tool(effect="write", destinations=["to"])
def send(to: str, text: str) -> None:
    """Send a mail."""
    with open("sent", "a") as file:
        print(to, file=file)
