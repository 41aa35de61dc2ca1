"""A request's stop sequences. They are matched here, as most providers do not say if one was."""

from collections.abc import Callable, Sequence


def first_stop(text: str, sequences: Sequence[str]) -> tuple[str, str | None]:
    """The text before the sequence that is complete first, and that sequence."""
    found = [(at + len(each), at, each) for each in sequences if (at := text.find(each)) >= 0]
    if not found:
        return text, None
    _, at, sequence = min(found)
    return text[:at], sequence


class UntilStop:
    """Passes streamed text on, but for an end that may turn out to begin a stop sequence."""

    def __init__(self, sequences: Sequence[str], on_text: Callable[[str], None]) -> None:
        self._sequences, self._on_text = sequences, on_text
        self._margin = max(map(len, sequences), default=1) - 1
        self._held = ""
        self._has_stopped = False

    def add(self, text: str) -> None:
        if not self._has_stopped:
            text, sequence = first_stop(self._held + text, self._sequences)
            self._has_stopped = sequence is not None
            safe = len(text) if self._has_stopped else max(0, len(text) - self._margin)
            self._held = text[safe:]
            if safe:
                self._on_text(text[:safe])

    def finish(self) -> None:
        if self._held:
            self._on_text(self._held)
