"""What a server is given that must not come back in an error or a result."""

import re
from typing import Any
from urllib.parse import quote

_SECRET_NAME = re.compile(r"key|token|secret|pass|auth|cred|cookie", re.IGNORECASE)
# A shorter value, such as `info` or `1`, would be found in ordinary words.
_SHORTEST, _SHORTEST_UNDER_SECRET_NAME = 8, 3
# A result is data, so only what is surely a credential is taken out of it: not a path or a word.
_CREDENTIAL = re.compile(r"(?![/~.]|\w+://)(?=.*\d)(?=.*[A-Za-z])\S{16,}")
_CREDENTIAL_NAME = re.compile(r"(key|token|secret|password|authorization|cookie)$", re.IGNORECASE)


class Secrets:
    def __init__(self) -> None:
        self._values: set[str] = set()
        self._credentials: set[str] = set()

    def note(self, name: str, value: str) -> None:
        """Any value that a server is given may be one."""
        if len(value) >= (_SHORTEST_UNDER_SECRET_NAME if is_secret_name(name) else _SHORTEST):
            self._values |= {value, quote(value, safe="", errors="replace"), repr(value)[1:-1]}
        if _CREDENTIAL_NAME.search(name) and _CREDENTIAL.fullmatch(value):
            self._credentials |= {value, quote(value, safe="", errors="replace")}

    def note_credential(self, value: str) -> None:
        """One that is known to be a credential, whatever it looks like."""
        self.note("token", value)
        if len(value) >= _SHORTEST:
            self._credentials |= {value, quote(value, safe="", errors="replace")}

    def without_credentials(self, data: Any) -> Any:
        """For a result that echoes them, such as a list of the server's variables."""
        if not self._credentials:
            return data
        if isinstance(data, dict):
            return dict(map(self.without_credentials, data.items()))
        if isinstance(data, list | tuple):
            return type(data)(map(self.without_credentials, data))
        if isinstance(data, str):
            for value in sorted(self._credentials, key=len, reverse=True):
                data = data.replace(value, "***")
        return data

    def hide(self, text: str) -> str:
        for value in sorted(self._values, key=len, reverse=True):
            text = text.replace(value, "***")
        return text


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))
