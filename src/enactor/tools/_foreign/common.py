"""What the adapters share."""

import typing
import uuid
from collections.abc import Sequence

from enactor.tools._contract import Schema
from enactor.tools._functions import contract_of

PATIENT_SECONDS = 3600  # for a call that may run a whole agent, or wait for a person


def new_call_id() -> str:
    """Never one that a framework has seen, and so never one that it has approved."""
    return f"enactor_{uuid.uuid4().hex}"


def needs_run(name: str, needs: Sequence[str], framework: str) -> str | None:
    """What to say of a tool that is used outside the framework's own agent."""
    if not needs:
        return None
    return (
        f"Tool {name!r} needs a run of its own framework for {', '.join(needs)}. "
        f"Use it through enactor.integrations.{framework}, or wrap it in a function."
    )


def result_schema(function: object) -> Schema | None:
    """From the return annotation alone, since the parameters may not all be data."""

    def returning() -> None: ...

    try:
        returning.__annotations__ = {"return": typing.get_type_hints(function)["return"]}
    except (KeyError, NameError, TypeError):
        return None
    return contract_of(returning, skip_receiver=False).output_schema
