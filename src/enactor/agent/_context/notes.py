"""What a model is told in place of the history that it no longer sees."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from enactor.gate import Call
from enactor.sandbox import shorten
from enactor.session import spell_call

_GLIMPSE_CHARS = 60
_DOUBTS = {"unknown": " (outcome unknown)", "error": " (gave an error)"}


def reference(text: str, variable: str | None) -> str:
    glimpse = " ".join(text[:_GLIMPSE_CHARS].split())
    kept = f"; the result is in the variable `{variable}`" if variable else ""
    return f"[{len(text):,} characters removed{kept}. It began: {glimpse}...]"


def excerpt(text: str, chars: int, variable: str | None) -> str:
    remedy = f"All of it is in the variable `{variable}`" if variable else "Ask for less at a time"
    return f"{shorten(text, chars)}\n[Cut to fit the context window. {remedy}.]"


def note(variables: Mapping[str, str], writes: Sequence[Call], chars: int) -> str:
    """Each of its two lists takes about `chars` at most."""
    lines = ["[Older results and turns were shortened or removed to fit the context window."]
    if variables:
        listed = _fitting((f"{name} ({kind})" for name, kind in variables.items()), chars)
        if rest := len(variables) - len(listed):
            listed.append(f"and {rest} more")
        lines.append(f"These variables are still live: {', '.join(listed)}.")
    if writes:
        lines.append(
            f"These calls have already run, so do not repeat them: {_runs(writes, chars)}."
        )
    return "\n".join(lines) + "]"


def _runs(writes: Sequence[Call], chars: int) -> str:
    spelled = (
        spell_call(c.tool, (), c.arguments) + _DOUBTS.get(c.status, "") for c in writes[::-1]
    )
    latest = _fitting(spelled, chars)[::-1]
    earlier = Counter(call.tool for call in writes[: len(writes) - len(latest)])
    return "; ".join([*(f"{count} earlier of {tool}" for tool, count in earlier.items()), *latest])


def _fitting(items: Iterable[str], chars: int) -> list[str]:
    texts = list(items)
    totals = accumulate(len(text) + 2 for text in texts)
    return [text for text, total in zip(texts, totals, strict=True) if total <= chars]
