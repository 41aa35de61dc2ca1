"""What the adapters share."""

import dataclasses
import inspect
import typing
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from enactor._errors import UsageError
from enactor.tools._context import ToolContext
from enactor.tools._contract import PYTHON_TYPE, Contract, Schema
from enactor.tools._functions import contract_of
from enactor.tools._json_schema import SchemaContract
from enactor.tools._schemas import edited

PATIENT_SECONDS = 3600  # for a call that may run a whole agent, or wait for a person
_CROSS_AS = {
    "binary": "bytes",
    "date": "date",
    "date-time": "datetime",
    "duration": "timedelta",
    "time": "time",
    "uuid": "UUID",
}


def new_call_id() -> str:
    """Never one that a framework has seen, and so never one that it has approved."""
    return f"enactor_{uuid.uuid4().hex}"


def arguments_of(function: Callable[..., object]) -> dict[str, Any] | None:
    """The variables of the innermost call of `function` that this thread is in."""
    code, frame = inspect.unwrap(function).__code__, inspect.currentframe()
    while frame and frame.f_code is not code:
        frame = frame.f_back
    return dict(frame.f_locals) if frame else None


def needs_run(name: str, needs: Sequence[str], framework: str) -> str | None:
    """What to say of a tool that is used outside the framework's own agent."""
    if not needs:
        return None
    return (
        f"Tool {name!r} needs a run of its own framework for {', '.join(needs)}. "
        f"Use it through enactor.integrations.{framework}, or wrap it in a function."
    )


def refuse_our_context(name: str, schema: Schema) -> None:
    """Another framework takes a `ToolContext` for an argument, which a model could then make up."""
    fields = {field.name for field in dataclasses.fields(ToolContext)}
    pending: list[object] = [schema]
    while pending:
        if isinstance(part := pending.pop(), dict):
            if fields <= part.keys():
                raise UsageError(
                    f"Tool {name!r} takes Enactor's ToolContext, which its framework would let the "
                    "model set. Give the plain function, with no context of that framework."
                )
            pending += part.values()
        elif isinstance(part, list):
            pending += part


class PythonResults(SchemaContract):
    """Its results reach code as Python values, so its stub must not call a date a string."""

    def __init__(
        self, description: str, input_schema: object, output_schema: object, function: object = None
    ) -> None:
        super().__init__(description, input_schema, output_schema)
        if annotated := _returned_by(function):
            self.output_schema, gives = annotated.output_schema, annotated.code_schemas[1]
        else:
            gives = self.output_schema and edited(self.output_schema, _mark)
        self.code_schemas = (self.input_schema, gives)


def _mark(schema: Schema) -> None:
    if kind := _CROSS_AS.get(str(schema.get("format"))):
        schema[PYTHON_TYPE] = kind


def _returned_by(function: object) -> Contract | None:
    """From the return annotation alone, since the parameters may not all be data."""

    def returning() -> None: ...

    try:
        returning.__annotations__ = {"return": typing.get_type_hints(function)["return"]}
    except (KeyError, NameError, TypeError):
        return None
    return contract_of(returning, skip_receiver=False)
