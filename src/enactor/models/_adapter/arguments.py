"""A call's arguments, in the form that every provider takes back."""

import json
from typing import Any

from enactor.guest.wire.values import is_too_deep
from enactor.models._adapter.text import encodable


def as_text(arguments: object) -> str:
    """Whatever a server put where the arguments belong, as JSON text."""
    if isinstance(arguments, str | None):
        return arguments or ""
    return json.dumps(arguments, ensure_ascii=False)


def as_object(arguments: str) -> dict[str, Any] | None:
    """The JSON object that `arguments` spells, if it spells one. No text is the empty object."""
    try:
        # As leniently as the agent reads it: a call that ran must not be shown as invalid.
        value = json.loads(arguments.strip() or "null", strict=False)
        # Writing it out again finds NaN and infinity, and exposes escaped lone surrogates.
        value = json.loads(encodable(json.dumps(value, ensure_ascii=False, allow_nan=False)))
    except (ValueError, RecursionError):
        return None
    if value is None:
        return {}
    return value if isinstance(value, dict) and not is_too_deep(value) else None


def sendable(arguments: str) -> dict[str, Any]:
    """Always an object: anything else is wrapped, so that the model still sees what it wrote."""
    value = as_object(arguments)
    return {"INVALID_JSON": encodable(arguments)} if value is None else value
