"""What the OpenAPI document says that FastAPI cannot read from the routes."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI

from enactor.serve._api import shapes

OPTIONS: dict[str, Any] = {
    "title": "Enactor",
    "version": version("enactor"),
    "generate_unique_id_function": lambda route: route.name,
    "responses": {
        "4XX": {"model": shapes.Error, "description": "Refused. The message says why."},
        "5XX": {
            "model": shapes.Error,
            "description": "The model, a sandbox or the journal failed.",
        },
    },
}
METRICS: dict[str, Any] = {"responses": {"200": {"content": {"text/plain": {}}}}}

_TEXT = {"type": "string"}


def _record(*required: str, **properties: object) -> dict[str, Any]:
    return {"type": "object", "required": list(required), "properties": properties}


def _list(item: object) -> dict[str, Any]:
    return {"type": "array", "items": item}


_BLOCKS = {"anyOf": [_TEXT, _list(_record("type", type=_TEXT, text=_TEXT, tool_use_id=_TEXT))]}
_MESSAGE = _record("role", "content", role={"enum": ["user", "assistant"]}, content=_BLOCKS)
_TOOL = _record(
    "name",
    name=_TEXT,
    type=_TEXT,
    description=_TEXT,
    input_schema={"type": "object"},
    allowed_callers=_list(_TEXT),
)
# An outline: the protocol is Anthropic's, and the gateway checks it.
_REQUEST = _record(
    "model",
    "max_tokens",
    "messages",
    model=_TEXT,
    max_tokens={"type": "integer", "minimum": 1},
    messages=_list(_MESSAGE) | {"minItems": 1},
    system=_BLOCKS,
    tools=_list(_TOOL),
    container=_TEXT,
    stream={"type": "boolean"},
)
MESSAGES = {
    "requestBody": {"required": True, "content": {"application/json": {"schema": _REQUEST}}},
    "responses": {"200": {"content": {"text/event-stream": {}}}},
}


def describe_keys(app: FastAPI) -> None:
    """The guard checks them, before any route. Call it once all routes are added."""
    document = app.openapi()
    document["security"] = [{"key": []}, {"bearer": []}]
    document["components"]["securitySchemes"] = {
        "key": {"type": "apiKey", "in": "header", "name": "x-api-key"},
        "bearer": {"type": "http", "scheme": "bearer"},
    }
