"""What the OpenAPI document says that FastAPI cannot read from the routes."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from pydantic import TypeAdapter

from enactor.serve._api import shapes
from enactor.serve._gateway.params import Params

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

# The gateway reads its own body. The prefix keeps its names apart from those of `shapes`.
_REQUEST = TypeAdapter(Params).json_schema(ref_template="#/components/schemas/Messages{model}")
_PARTS = {f"Messages{name}": schema for name, schema in _REQUEST.pop("$defs").items()}
_EXAMPLE = {
    "model": "openai:NAME",
    "max_tokens": 1024,
    "messages": [{"role": "user", "content": "Who is over budget?"}],
    "tools": [
        {"type": "code_execution_20260120", "name": "code_execution"},
        {
            "name": "get_expenses",
            "input_schema": {"type": "object", "properties": {"employee_id": {"type": "string"}}},
            "allowed_callers": ["code_execution_20260120"],
        },
    ],
}
_BODY = {"application/json": {"schema": _REQUEST, "example": _EXAMPLE}}
MESSAGES = {
    "requestBody": {"required": True, "content": _BODY},
    "responses": {"200": {"content": {"text/event-stream": {}}}},
}


def complete(app: FastAPI) -> None:
    """Call it once all routes are added."""
    document = app.openapi()
    document["components"]["schemas"] |= _PARTS
    document["security"] = [{"key": []}, {"bearer": []}]
    document["components"]["securitySchemes"] = {
        "key": {"type": "apiKey", "in": "header", "name": "x-api-key"},
        "bearer": {"type": "http", "scheme": "bearer"},
    }
