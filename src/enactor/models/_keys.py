"""Which key a model is given, and the checks on it and on its address."""

import os
from collections.abc import Sequence
from urllib.parse import urlsplit

from enactor._errors import UsageError

KEY_VARIABLE = "ENACTOR_MODEL_API_KEY"
NO_KEY = "no-key"  # Given none, an SDK would send the one in its provider's variable.


def checked_url(url: str, source: str) -> str:
    try:
        parts = urlsplit(url if isinstance(url, str) else "")
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or " " in url or not url.isprintable():
        # The value is left out because it may hold a password.
        raise UsageError(f"{source} is not an HTTP URL: write it like http://localhost:8000/v1.")
    return url


def is_within(url: str, *domains: str) -> bool:
    """Whether `url` is a secure address in one of these domains."""
    parts = urlsplit(url)
    return parts.scheme == "https" and any(f".{parts.hostname}".endswith(f".{d}") for d in domains)


def find_key(api_key: str | None, variables: Sequence[str]) -> tuple[str, str]:
    """The key, after the name of its source. An empty `api_key` asks for none to be sent."""
    if api_key is not None and not isinstance(api_key, str):
        raise UsageError(f"api_key must be text, not {type(api_key).__name__}.")
    sources = {name: os.environ.get(name, "") for name in variables}
    for variable, value in (sources if api_key is None else {"api_key": api_key}).items():
        if key := value.strip():
            if not (key.isascii() and key.isprintable()):
                raise UsageError(f"{variable} holds a character that no key has: set it again.")
            return variable, key
    return variables[0], ""
