"""The tools of our own by which a model acts."""

from enactor.models import ToolSpec

RUN_PYTHON = ToolSpec(
    "run_python",
    "Run Python in the sandbox. Returns what it prints and the value of its last expression.",
    {
        "type": "object",
        "properties": {"code": {"type": "string"}},
        "required": ["code"],
        "additionalProperties": False,
    },
)
RUN_SHELL = ToolSpec(
    "run_shell",
    "Run a shell command in the sandbox, in the workspace. Returns its output and exit status.",
    {
        "type": "object",
        "properties": {"command": {"type": "string"}},
        "required": ["command"],
        "additionalProperties": False,
    },
)
CALL_TOOL = ToolSpec(
    "call_tool",
    "Call a tool that search_tools found, with arguments that fit its input_schema.",
    {
        "type": "object",
        "properties": {
            "name": {"type": "string"},
            "arguments": {"type": "object", "additionalProperties": True},
        },
        "required": ["name", "arguments"],
        "additionalProperties": False,
    },
)
