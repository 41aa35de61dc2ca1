"""A smolagents tool or managed agent as a tool. Both take Python values, and not JSON."""

import inspect
import threading
import typing
from collections.abc import Iterator
from typing import Annotated, Any

import PIL.Image
import smolagents
from pydantic import Field
from smolagents.agent_types import AgentImage, AgentType

from enactor._errors import UsageError
from enactor.guest.wire import images
from enactor.tools._adapters.common import PATIENT_SECONDS
from enactor.tools._context import is_context
from enactor.tools._tool import FunctionTool, Tool, inheriting

# Any class at all is an "object" there, so that says nothing.
_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "array": list}
_NO_DEFAULT = inspect.Parameter.empty


def adopt(source: Any) -> Iterator[Tool]:
    yield _from_tool(source) if isinstance(source, smolagents.Tool) else _from_agent(source)


def as_data(value: object) -> object:
    """An image crosses as the bytes of a PNG."""
    if isinstance(value, AgentType):
        value = value.to_raw() if isinstance(value, AgentImage) else str(value.to_string())
    return images.lossless(value) if isinstance(value, PIL.Image.Image) else value


def _from_tool(source: Any) -> Tool:
    hints = _hints(source)
    returns = _type(source.output_type, hints.get("return"))
    signature = inspect.Signature(_parameters(source, hints), return_annotation=returns)
    pictures = [n for n, spec in source.inputs.items() if _is_image(spec["type"], hints.get(n))]

    def call(*args: Any, **kwargs: Any) -> object:
        given = signature.bind(*args, **kwargs).arguments
        opened = {name: images.decode(given[name]) for name in pictures if given.get(name)}
        return as_data(source(**given | opened))

    call.__doc__ = source.description
    call.__signature__ = signature  # type: ignore[attr-defined]
    call.__annotations__ = {name: each.annotation for name, each in signature.parameters.items()}
    call.__annotations__["return"] = returns
    return inheriting(FunctionTool(call, source.name, {}), source)


def _parameters(source: Any, hints: dict[str, Any]) -> list[inspect.Parameter]:
    """As `forward` has them; or, where that takes anything, as `inputs` declares them."""
    written = inspect.signature(source.forward).parameters
    if source.inputs.keys() <= written.keys():
        wanted = {*source.inputs, *(name for name in written if is_context(hints.get(name)))}
        declared = [each for each in written.values() if each.name in wanted]
    else:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        declared = [
            inspect.Parameter(name, kind, default=None if spec.get("nullable") else _NO_DEFAULT)
            for name, spec in source.inputs.items()
        ]
        declared.sort(key=lambda each: each.default is None)
    return [
        each.replace(annotation=_annotation(source.inputs.get(each.name), hints.get(each.name)))
        for each in declared
    ]


def _annotation(spec: dict[str, Any] | None, hint: Any) -> Any:
    if spec is None or is_context(hint):
        return hint
    kind = _type(spec["type"], hint)
    if spec.get("nullable") and kind is not Any:
        kind |= None
    return Annotated[kind, Field(description=spec["description"])]


def _type(declared: object, hint: Any) -> Any:
    return bytes if _is_image(declared, hint) else hint or _TYPES.get(str(declared), Any)


def _is_image(declared: object, hint: Any) -> bool:
    return declared == "image" or hint in (PIL.Image.Image, PIL.Image.Image | None)


def _hints(source: Any) -> dict[str, Any]:
    try:
        return typing.get_type_hints(source.forward)
    except (NameError, TypeError):
        return {}


def _from_agent(agent: Any) -> Tool:
    if not (agent.name and agent.description):
        raise UsageError("To be a tool, a smolagents agent needs a name and a description.")
    one_task = threading.Lock()  # it has one memory

    def call(task: str, additional_args: dict[str, Any] | None = None) -> str:
        with one_task:
            return str(agent(task, additional_args=additional_args))

    call.__doc__ = agent.description
    return FunctionTool(call, agent.name, {"timeout": PATIENT_SECONDS})
