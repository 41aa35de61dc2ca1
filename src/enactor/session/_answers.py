"""An answer as the user gets it, with the real value for each sealed token."""

import dataclasses
from typing import Any

from enactor.gate import CannotOpen, Vault
from enactor.guest.wire.tables import as_native
from enactor.guest.wire.values import CannotCross, plain
from enactor.session._result import Result


def unsealed(value: Any, vault: Vault) -> Any:
    if not vault.has_sealed:
        return value
    try:
        data = plain(value)  # it may have tables of a library's own type
    except CannotCross:  # a model's JSON, nested more deeply than a value may be
        data = value
    return value if (real := vault.open(data)) == data else as_native(real)


def answered(result: Result, vault: Vault) -> Result:
    """What code gives `final_answer` is for the user. Its text, for a model, stays sealed."""
    if not result._final:
        return result
    try:
        return dataclasses.replace(result, value=unsealed(result.value, vault))
    except CannotOpen as error:
        cause = f"The answer cannot be given: {error}."
        return dataclasses.replace(result, status="error", error=cause, _final=False)
