"""The pages of the manual that are made from the source, so that they cannot drift from it.

`pages` gives their Markdown, and `on_files` is the hook by which MkDocs gets them.
"""

import dataclasses
import importlib
import inspect
import json
import pkgutil
import re
import typing
from collections.abc import Mapping
from pathlib import Path
from types import NoneType, UnionType
from unittest.mock import Mock

import docstring_parser

import enactor
import enactor.integrations
from enactor.cli._config import Config, _types
from enactor.cli._main import COMMANDS, load_command
from enactor.serve._rest.app import create_app

ROOT = Path(__file__).parents[1]
# The pages on which the names of `enactor` stand, by the package that defines each.
TOPICS = {
    "agent": ("Agents", ["agent"]),
    "session": ("Sessions", ["_session", "session", "sandbox", "workspace"]),
    "tools": ("Tools", ["tools"]),
    "gate": ("Policy and approvals", ["gate"]),
    "errors": ("Errors", ["_errors"]),
    "models": ("Models", ["models"]),
    "evals": ("Evals", ["evals"]),
    "integrations": ("Integrations", ["integrations"]),
}
FIRST = {"Agent", "Session", "tool", "Policy", "EnactorError", "Model", "evaluate"}


def on_files(files, config):
    from mkdocs.structure.files import File

    for path, markdown in pages().items():
        files.append(File.generated(config, path, content=markdown))


def pages():
    return {
        "changelog.md": (ROOT / "CHANGELOG.md").read_text().replace("](docs/", "]("),
        "reference/api.md": _joined(api_index()),
        **{f"reference/api/{topic}.md": _joined(api_page(topic)) for topic in TOPICS},
        "reference/cli.md": _joined(cli_page()),
        "reference/config.md": _joined(config_page()),
        "reference/rest.md": _joined(rest_page()),
    }


def described(value):
    """What the docstring of a class or function says of each field or parameter."""
    parsed = docstring_parser.parse(value.__doc__ or "", docstring_parser.Style.GOOGLE)
    under_fields = re.findall(r'^    (\w+): .*\n    """([^"]*)"""', inspect.getsource(value), re.M)
    return dict(under_fields) | {p.arg_name.lstrip("*"): p.description for p in parsed.params}


def _joined(parts):
    return "\n\n".join(parts) + "\n"


def _table(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join(f"| {' | '.join(' '.join(c.split()) for c in line)} |" for line in lines)


# Python


def public_names():
    """Each public name's full path, with its value. One that two modules offer is there once."""
    frameworks = [each.name for each in pkgutil.iter_modules(enactor.integrations.__path__)]
    modules = ["", ".models", ".evals", *(f".integrations.{n}" for n in frameworks if n[0] != "_")]
    return {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in (importlib.import_module(f"enactor{each}") for each in modules)
        for name in module.__all__
        if module is enactor or name not in enactor.__all__
    }


def _names_under(topic):
    topic_of = {package: key for key, (_, packages) in TOPICS.items() for package in packages}
    for path, value in sorted(public_names().items(), key=lambda item: _order(item[0])):
        home = value.__module__ if path.count(".") == 1 else path
        if topic_of[home.split(".")[1]] == topic:
            yield path, value


def _order(path):
    return path.rpartition(".")[2] not in FIRST, path.lower()


def api_index():
    yield "# Python API"
    yield (
        "These are all the public names, described by their docstrings. "
        "Any other name may change from one release to the next."
    )
    for topic, (title, _) in TOPICS.items():
        yield f"## [{title}](api/{topic}.md)"
        yield _table(
            ["Name", "What it is"],
            [[f"[`{path}`][{path}]", _summary(value)] for path, value in _names_under(topic)],
        )


def _summary(value):
    if isinstance(value, UnionType):
        return f"One of {', '.join(f'`{kind.__name__}`' for kind in typing.get_args(value))}."
    return value.__doc__.partition("\n")[0]


def api_page(topic):
    yield f"# Python API: {TOPICS[topic][0]}"
    for path, value in _names_under(topic):
        options = {"show_attribute_values": isinstance(value, UnionType)}
        if topic == "integrations":  # two of them have one name
            options["toc_label"] = path.removeprefix("enactor.integrations.")
        if inspect.isclass(value) and _is_made_by_enactor(value):
            options["merge_init_into_class"] = False
        yield f"::: {path}\n    options: {json.dumps(options)}"


def _is_made_by_enactor(kind):
    """Its constructor is no part of the public interface."""
    parameters = inspect.signature(kind.__init__).parameters
    return kind in (enactor.Tool, enactor.Model) or any(name[0] == "_" for name in parameters)


# The command line


def cli_page():
    yield "# Commands and flags"
    yield (
        "This is the help of every command, as `enactor COMMAND --help` prints it. "
        "`enactor --version` prints the version. [Using the command line](command-line.md) "
        "explains output, exit statuses and resuming."
    )
    yield _table(
        ["Command", "What it does"],
        [[f"[`{name}`](#enactor-{name})", _prose(summary)] for name, summary in COMMANDS.items()],
    )
    for name in COMMANDS:
        command = load_command(name)
        arguments = [each.metavar for each in command.params if not _is_flag(each)]
        yield f"## enactor {name}"
        yield f"```text\n{' '.join(['enactor', name, *arguments, '[FLAGS]'])}\n```"
        yield _prose(command.help)
        yield _table(["Argument or flag", "Meaning"], map(_parameter_row, command.params))


def _is_flag(parameter):
    return parameter.opts[0].startswith("-")


def _parameter_row(parameter):
    words = [*parameter.opts * _is_flag(parameter), parameter.metavar or ""]
    has_default = parameter.default and "Default" not in parameter.help
    default = f" Default: `{parameter.default}`." if has_default else ""
    return [f"`{' '.join(words).strip()}`", _prose(parameter.help) + default]


def _prose(text):
    """Help is plain text, so flags, variables and functions get their code font here."""
    return re.sub(r"--[a-z-]+|\$[A-Z_]+|\b[a-z]+_[a-z_]+|:memory:|postgresql://", r"`\g<0>`", text)


# enactor.toml

EXAMPLE = """\
model = "anthropic:claude-sonnet-4-6"

[policy]
ask = ["get_salary"]
deny = ["delete_*"]

[budget]
cost = 0.50
calls = { send_notice = 5 }

[tools."get_*"]
timeout = 10
"""


@dataclasses.dataclass(frozen=True)
class Setting:
    table: str  # empty above the first table
    key: str
    kind: object
    default: object
    meaning: str


def settings():
    kinds, defaults = _types(Config), Config()
    for (*table, key), kind in kinds.items():
        owner = getattr(defaults, table[0]) if table else defaults
        source = enactor.Workspace if table == ["workspace"] else type(owner)
        yield Setting(
            "".join(table), key, kind, getattr(owner, key), described(source).get(key, "")
        )
    for key, kind in typing.get_type_hints(_tool_options()).items():
        yield Setting("tools", key, kind, None, described(enactor.tool).get(key, ""))


def _tool_options():
    (options,) = typing.get_args(typing.get_type_hints(enactor.tool)["options"])
    return options


def config_page():
    every = list(settings())
    top = [each for each in every if not each.table]
    tables = [each for each in top if _toml_type(each.kind) == "table"]
    yield "# enactor.toml"
    yield (
        "The commands read `enactor.toml` in the working folder, or the file that `--config` "
        "names. Every key is optional, and a flag wins over its key. An unknown key or a wrong "
        "type is an error. A Python program does not read this file."
    )
    yield f"```toml\n{EXAMPLE}```"
    yield "## Top-level keys"
    yield "In TOML, these must stand above the first table."
    yield _settings_table(each for each in top if each not in tables)
    for table in tables:
        suffix = {"servers": ".NAME", "tools": ".GLOB"}.get(table.key, "")
        yield f"## `[{table.key}{suffix}]`"
        yield table.meaning
        if keys := [each for each in every if each.table == table.key]:
            yield _settings_table(keys)
        else:
            links = {"servers": "[MCP servers](mcp.md)", "model_settings": "[models](models.md)"}
            yield f"The page on {links[table.key]} describes the keys."


def _settings_table(rows):
    return _table(
        ["Key", "Type", "Default", "Meaning"],
        [
            [f"`{row.key}`", _toml_type(row.kind), _default(row.default), row.meaning]
            for row in rows
        ],
    )


def _default(value):
    return "" if value in (None, (), [], {}) else f"`{json.dumps(value)}`"


def _toml_type(kind):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, UnionType):
        return " or ".join(dict.fromkeys(_toml_type(k) for k in arguments if k is not NoneType))
    if origin is typing.Literal:
        return "text"
    if origin and not issubclass(origin, Mapping):
        return "list"
    return {str: "text", Path: "path", bool: "boolean", int: "number", float: "number"}.get(
        kind, "table"
    )


# The server


def rest_page():
    document = create_app(Mock(), Mock(), 1).openapi()  # describing the routes calls none of them
    routes = [
        (f"{method.upper()} {path}", operation)
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    ]
    yield "# HTTP routes"
    yield (
        "These are the routes of `enactor serve`, from the document that it gives at "
        "`/openapi.json`. Send a key as `x-api-key: KEY` or as `Authorization: Bearer KEY`. A "
        "refusal or a failure has an [Error](#error) as its body. [The server's page](server.md) "
        "explains keys, limits and statuses."
    )
    for tag in ("sessions", "runs", "approvals", "other routes"):
        yield f"## {tag.capitalize()}"
        for route, operation in routes:
            if tag in operation.get("tags", ["other routes"]):
                yield from _operation(route, operation)
    yield "## Bodies"
    for name, shape in document["components"]["schemas"].items():
        if not name.startswith("Messages"):  # those shapes are Anthropic's
            yield from _shape(name, shape)


def _operation(route, operation):
    yield f"### `{route}`"
    yield operation["description"]
    status, reply = next(iter(operation["responses"].items()))
    takes, gives = _body(operation.get("requestBody", {})), _body(reply)
    facts = [f"**Body:** {takes}." * bool(takes), f"**Reply:** {status}{gives and f', {gives}'}."]
    yield " ".join(facts).strip()
    if query := [each for each in operation.get("parameters", ()) if each["in"] == "query"]:
        yield _table(
            ["Query", "Type", "Default", "Meaning"],
            [_field_row(each["name"], each["schema"], each["description"]) for each in query],
        )


def _body(part):
    schema = part.get("content", {}).get("application/json", {}).get("schema", {})
    return _json_type(schema) if "$ref" in str(schema) and "properties" not in schema else ""


def _shape(name, shape):
    meanings = described(getattr(enactor, name)) if name in enactor.__all__ else {}
    yield f"### {name}"
    yield _table(
        ["Field", "Type", "Default", "Meaning"],
        [
            _field_row(field, schema, schema.get("description") or meanings.get(field, ""))
            for field, schema in shape["properties"].items()
        ],
    )


def _field_row(name, schema, meaning):
    return [f"`{name}`", _json_type(schema), _default(schema.get("default")), meaning]


def _json_type(schema):
    if name := schema.get("$ref", "").rpartition("/")[2]:
        return f"[{name}](#{name.lower()})"
    if "anyOf" in schema:
        return " or ".join(map(_json_type, schema["anyOf"]))
    if values := schema.get("enum", [schema["const"]] if "const" in schema else []):
        return ", ".join(f"`{value}`" for value in values)
    if "items" in schema:
        return f"list of {_json_type(schema['items'])}"
    return schema.get("type", "any")
