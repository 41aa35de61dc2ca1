"""Text as the commands show it."""

from enactor._text import clip, counted, excerpt, one_line, visible

__all__ = ["clip", "counted", "excerpt", "one_line", "status_style", "visible"]


def status_style(status: str) -> str:
    """The colour for the status of a run, an action or a call."""
    if status in ("running", "paused", "pending", "interrupted", "unknown", "cancelled"):
        return "yellow"
    return "green" if status in ("ok", "done") else "red"
