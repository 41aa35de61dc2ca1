"""What the text of a reply says to the user, and whether it holds code that was meant to run."""

import re
from collections.abc import Iterable

from enactor.models import find_actions, without_thoughts


def visible_text(text: str) -> str:
    return without_thoughts(text).strip()


def has_unrun_calls(text: str, functions: Iterable[str]) -> bool:
    """Whether a reply that was taken as the answer holds code which calls one of `functions`."""
    code = "\n".join(find_actions(text, cut_off=False).blocks)
    called = set(re.findall(r"(?<![\w.])(\w++)\(", code))
    return not called.isdisjoint([*functions, "final_answer"])
