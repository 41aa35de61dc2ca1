"""What a release promises. Names and parameters may be added here, and never removed or moved."""

import dataclasses
import importlib
import inspect
from pathlib import Path
from unittest.mock import Mock

import enactor
import enactor.evals
import enactor.models
from enactor.cli._main import COMMANDS, load_command
from enactor.serve._rest.app import create_app

PROMISED = Path(__file__).with_name("public_surface.txt")


def spell(name, function):
    marks = {"KEYWORD_ONLY": "=", "VAR_KEYWORD": "**", "VAR_POSITIONAL": "*"}
    parameters = inspect.signature(function).parameters.values()
    listed = [p.name + marks.get(p.kind.name, "") for p in parameters if p.name[0] != "_"]
    return f"{name}({', '.join(each for each in listed if each != 'self')})"


def members(name, kind):
    fields = [f.name for f in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    if "__init__" in vars(kind) and kind not in (enactor.Tool, enactor.Model):
        yield spell(name, kind)
    for member in sorted({*vars(kind), *fields}):
        if member[0] != "_":
            value = getattr(kind, member, None)
            label = f"{name}.{member}"
            yield spell(label, value) if inspect.isfunction(value) else label


def integrations():
    """What their classes inherit is for the frameworks to promise."""
    for framework in ("dspy", "langchain", "openai_agents", "pydantic_ai", "smolagents"):
        module = importlib.import_module(f"enactor.integrations.{framework}")
        for name in module.__all__:
            kind, name = getattr(module, name), f"{module.__name__}.{name}"
            yield spell(name, kind.__init__)
            for member, value in sorted(vars(kind).items()):
                if member[0] != "_" and getattr(value, "__module__", None) == module.__name__:
                    yield spell(f"{name}.{member}", value)


def command_line():
    for name in sorted(COMMANDS):
        for parameter in load_command(name).params:
            for spelling in (*parameter.opts, *parameter.secondary_opts):
                yield f"$ enactor {name} {spelling}"


def routes():
    document = create_app(Mock(), Mock(), 1).openapi()  # describing the routes calls none of them
    for path, methods in sorted(document["paths"].items()):
        for method, operation in sorted(methods.items()):
            query = [p["name"] for p in operation.get("parameters", ()) if p["in"] == "query"]
            yield f"{method.upper()} {path} {' '.join(query)}".strip()
    for name, shape in sorted(document["components"]["schemas"].items()):
        if not name.startswith("Messages"):  # those shapes are Anthropic's
            yield f"JSON {name}: {', '.join(shape.get('properties', ()))}"


def surface():
    for module in (enactor, enactor.models, enactor.evals):
        for name in module.__all__:
            value, name = getattr(module, name), f"{module.__name__}.{name}"
            yield spell(name, value) if inspect.isfunction(value) else name
            if inspect.isclass(value):
                yield from members(name, value)
    yield from integrations()
    yield from command_line()
    yield from routes()


def test_the_public_surface_is_the_promised_one():
    assert list(surface()) == PROMISED.read_text().splitlines()


if __name__ == "__main__":
    PROMISED.write_text("".join(f"{line}\n" for line in surface()))
