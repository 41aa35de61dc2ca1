"""Output that redraws itself, as a progress bar does, is reduced to each line's last state.

Unlike on a terminal, what is written replaces the rest of its line: "9" over "100" is not "900".
The result does not depend on how the text is split, so a replay gets the same.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

_ROWS = 100  # that the cursor can still reach
_COLUMNS = 4096  # a longer line goes on in the next row

# The carriage returns of a line's ending are text.
MOVE = re.compile(r"\r(?!\r?\n)|\x08|\x1b\[(?:(\d{0,4})([A-GK])|0?J|\?25[hl])")
_UNFINISHED = re.compile(r"(?:\r\r?|\x1b(?:\[\??\d{0,4})?)\Z")
_LONGEST_MOVE = 8
_STYLE = re.compile(r"\x1b\[[\d;]*m")


@dataclass(slots=True)
class _Row:
    text: str = ""
    ending: str = ""
    is_redrawn: bool = False

    def __str__(self) -> str:
        if self.is_redrawn:
            return _STYLE.sub("", self.text).rstrip(" ") + self.ending.lstrip("\r")
        return self.text + self.ending


class Screen:
    """Passes text on to `settle` once nothing can change it. Memory is bounded."""

    def __init__(self, settle: Callable[[str], object]) -> None:
        self._settle = settle
        self._rows = [_Row()]
        self._row = self._column = 0
        self._held = ""

    def write(self, text: str) -> None:
        text, self._held = self._held + text, ""
        if unfinished := _UNFINISHED.search(text, max(len(text) - _LONGEST_MOVE, 0)):
            text, self._held = text[: unfinished.start()], unfinished[0]
        self._draw(text)

    def flush(self) -> None:
        """Settle all that is left, and start again."""
        self._draw(self._held)
        while len(self._rows) > 1 and self._rows[-1].is_redrawn and not str(self._rows[-1]).strip():
            self._rows.pop()
        self._settle(self.unsettled())
        self._rows, self._row, self._column, self._held = [_Row()], 0, 0, ""

    def unsettled(self) -> str:
        return "".join(map(str, self._rows))

    def _draw(self, text: str) -> None:
        done = 0
        if "\r" in text or "\x1b" in text or "\x08" in text:
            for move in MOVE.finditer(text):
                if move.start() > done:
                    self._print(text[done : move.start()])
                self._move(move)
                done = move.end()
        self._print(text[done:])

    def _print(self, text: str) -> None:
        *lines, rest = text.split("\n")
        for count, line in enumerate(lines):
            if (
                len(lines) - count > _ROWS
                and self._rows[self._row :] == [_Row()]
                and not self._column
            ):
                # These lines would only scroll by.
                self._settle("".join(map(str, self._rows)) + "\n".join(lines[count:-_ROWS]) + "\n")
                self._rows, self._row = [_Row()], 0
                self._print("\n".join([*lines[-_ROWS:], rest]))
                return
            content = line.rstrip("\r")
            self._put(content)
            self._next_row(f"{line[len(content) :]}\n")
        self._put(rest)

    def _put(self, text: str) -> None:
        done = 0
        while done < len(text):
            if self._column == _COLUMNS:
                self._next_row("")
            row, piece = self._rows[self._row], text[done : done + _COLUMNS - self._column]
            row.text = row.text[: self._column].ljust(self._column) + piece
            self._column, done = len(row.text), done + len(piece)

    def _next_row(self, ending: str) -> None:
        if self._row == len(self._rows) - 1:
            self._rows[-1].ending = ending
            self._rows.append(_Row())
        self._row, self._column = self._row + 1, 0
        if len(self._rows) > _ROWS:
            self._settle(str(self._rows.pop(0)))
            self._row -= 1

    def _move(self, move: re.Match[str]) -> None:
        letter = move[2] or {"\r": "G", "\x08": "D"}.get(move[0], move[0][-1])
        number = int(move[1] or 0)
        count, row = number or 1, self._rows[self._row]
        if letter in "AF":
            self._row = max(self._row - count, 0)
        elif letter in "BE":
            self._row = min(self._row + count, len(self._rows) - 1)
        elif letter in "CD":
            self._column += count if letter == "C" else -count
        elif letter == "K":
            row.text = ("", row.text[: self._column])[number == 0]
        elif letter == "J":
            row.text, row.ending = row.text[: self._column], ""
            del self._rows[self._row + 1 :]
        if letter in "EFG":
            self._column = count - 1 if letter == "G" else 0
        self._column = min(max(self._column, 0), _COLUMNS)
        # `grep --color` erases to the end of each line, and so redraws nothing.
        self._rows[self._row].is_redrawn |= letter not in "hlK" or number > 0


def last_states(text: str) -> str:
    settled: list[str] = []
    screen = Screen(settled.append)
    screen.write(text)
    screen.flush()
    return "".join(settled)
