"""Anthropic's memory, text editor and bash tools. The client runs them, but sends no schema."""

from dataclasses import replace
from typing import Any

from enactor._errors import UsageError
from enactor.serve._gateway.params import ToolParam

_MEMORY = """\
Your memory: files under /memories, which outlast this conversation. View that folder before you \
start a task, and write down what you will need later, as you go."""
_EDITOR = "View, create and edit text files."
_BASH = "Run a command in a bash shell that keeps its state between calls."

# Each command, with what it does and takes.
_FILE_COMMANDS = {
    "view": "shows the file or folder `path`; of a file, only `view_range` if that is given",
    "create": "writes `file_text` to `path`",
    "str_replace": "replaces `old_str`, which must occur exactly once in `path`, with `new_str`",
}
_INSERT = "adds `{}` to `path`, after the line `insert_line` (0 for the top)"
_MOVES = {"delete": "removes `path`", "rename": "moves `old_path` to `new_path`"}
_UNDO = {"undo_edit": "takes back the last edit of `path`"}
_FIELDS: dict[str, dict[str, Any]] = {
    **{name: {"type": "string"} for name in ("path", "old_path", "new_path")},
    **{name: {"type": "string"} for name in ("file_text", "old_str", "new_str", "insert_text")},
    "insert_line": {"type": "integer"},
    "view_range": {
        "type": "array",
        "items": {"type": "integer"},
        "description": "The first and last line, from 1. A last line of -1 is the end.",
    },
}


def _files(name: str, about: str, inserted: str, more: dict[str, str]) -> ToolParam:
    """One flat object, since providers refuse a union as a tool's whole schema."""
    commands = _FILE_COMMANDS | {"insert": _INSERT.format(inserted)} | more
    description = "\n".join([about, *(f"- {key}: {does}." for key, does in commands.items())])
    fields = {key: schema for key, schema in _FIELDS.items() if f"`{key}`" in description}
    schema = {
        "type": "object",
        "properties": {"command": {"type": "string", "enum": list(commands)}, **fields},
        "required": ["command"] if "rename" in commands else ["command", "path"],
    }
    return ToolParam(name, description=description, input_schema=schema)


_SHELL = ToolParam(
    "bash",
    description=_BASH,
    input_schema={
        "type": "object",
        "properties": {
            "command": {"type": "string"},
            "restart": {"type": "boolean", "description": "True, and no command, for a new shell."},
        },
    },
)
_FIRST_EDITOR = _files("str_replace_editor", _EDITOR, "new_str", _UNDO)
_BY_TYPE = {
    "memory_20250818": _files("memory", _MEMORY, "insert_text", _MOVES),
    "text_editor_20241022": _FIRST_EDITOR,
    "text_editor_20250124": _FIRST_EDITOR,
    "text_editor_20250429": _files("str_replace_based_edit_tool", _EDITOR, "new_str", {}),
    "text_editor_20250728": _files("str_replace_based_edit_tool", _EDITOR, "insert_text", {}),
    "bash_20241022": _SHELL,
    "bash_20250124": _SHELL,
}


def spelled_out(declared: ToolParam) -> ToolParam:
    """One of these tools as an ordinary one. Any other stays as it is."""
    if (known := _BY_TYPE.get(declared.type or "")) is None:
        return declared
    if declared.name != known.name:
        raise UsageError(f"The `name` of a {declared.type} tool must be {known.name!r}.")
    return replace(
        declared, type=None, description=known.description, input_schema=known.input_schema
    )
