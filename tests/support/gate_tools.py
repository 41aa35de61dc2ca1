"""The tools of the gate's contract. Each that runs leaves its text in the file `box`."""

from enactor import tool


def leave(box: str, text: str) -> str:
    """Leave a text in a box."""
    with open(box, "a") as file:
        print(text, file=file)
    return f"left {text}"


free = tool(leave, name="free", effect="read")
typed_only = tool(leave, name="typed_only", effect="read", allowed_callers=["direct"])
code_only = tool(leave, name="code_only", effect="read", allowed_callers=["code"])
forbidden = tool(leave, name="forbidden", effect="read")
capped = tool(leave, name="capped", effect="read")
guarded = tool(leave, name="guarded", effect="read")
