"""`unseal`: the one call by which code asks for the real value of a sealed token."""

import functools
from typing import Any

from enactor.tools import UNSEAL, FunctionTool, Provenance, Tool


def _unseal(value: Any) -> Any:
    """The real value of each sealed token in `value`."""
    return value  # the gate has opened it, and notes the exposure


@functools.cache
def unseal_tool() -> Tool:
    provenance = Provenance(opens=("value",), exposes=True)
    return FunctionTool(
        _unseal, UNSEAL, {"effect": "read", "allowed_callers": ["code"]}, provenance
    )
