"""What a person types in a chat: line editing, and a history that only they can read."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.application import create_app_session
from prompt_toolkit.history import FileHistory, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.output import create_output

from enactor._state_folder import state_folder
from enactor._text import encodable
from enactor.cli._terminal import Terminal

_HISTORY_FILE = "chat_history"


@contextlib.contextmanager
def typed_lines(terminal: Terminal, *, keep_history: bool) -> Iterator[Iterator[str]]:
    """Until Ctrl-D. A paste is one of them, however many lines it has."""
    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    # Stdout is for the answers, and `sys.stderr` would escape the editor's own drawing.
    with create_app_session(output=create_output(sys.__stderr__)):
        editor: PromptSession[str] = PromptSession(
            [("bold", "> ")],
            prompt_continuation="  ",
            history=_PrivateHistory(terminal) if keep_history else InMemoryHistory(),
            key_bindings=keys,
            enable_suspend=True,
        )
        yield _lines(editor)


def _lines(editor: PromptSession[str]) -> Iterator[str]:
    with contextlib.suppress(EOFError):
        while True:
            try:
                line = editor.prompt(handle_sigint=False)
            except KeyboardInterrupt:  # it clears the line
                continue
            yield encodable(line)


class _PrivateHistory(FileHistory):
    """A chat goes on without its history file, if that cannot be used."""

    def __init__(self, terminal: Terminal) -> None:
        self._path = Path(state_folder(), _HISTORY_FILE).expanduser().absolute()
        super().__init__(self._path)
        self._is_usable = True
        try:
            self._make_private()
        except OSError as error:
            self._is_usable = False
            terminal.warn(f"What you type is not kept in {self._path}: {error.strerror}.")

    def load_history_strings(self) -> Iterable[str]:
        return super().load_history_strings() if self._is_usable else ()

    def store_string(self, string: str) -> None:
        if self._is_usable:
            with contextlib.suppress(OSError):  # such as on a full disk, which the turn reports
                self._make_private()  # it may have been deleted since
                super().store_string(string)

    def _make_private(self) -> None:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600))
        self._path.chmod(0o600)
