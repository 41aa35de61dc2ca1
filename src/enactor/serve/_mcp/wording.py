"""All that the server itself says to a model."""

import shlex

from mcp import types

from enactor.agent import describe
from enactor.journal import IN_MEMORY
from enactor.session import Toolbox
from enactor.tools import render_stubs

_MAX_LISTED_TOOLS = 20
_MAX_STUB_CHARS = 4000

INSTRUCTIONS = (
    "This server's tools are Python functions. Find them with search_tools, then call them from "
    "code with run_python."
)
_SEARCH_TOOLS = """\
Find the functions that run_python can call. Describe the job in a few words. Returns the best \
matches as typed Python stubs."""
_READ_SKILL = """\
Read a skill's instructions or, with `path`, one of its files. The description of run_python says \
which skills there are, and search_tools finds them."""
_APPROVALS = """\
A call may need a person's approval. If the result says that it is waiting, call run_python \
without `code` to keep waiting; never send the code again."""
_HANDLE = "A result names its `session`. Pass that in each later call, or you start from nothing."

RUNNING = "Running"
WAITING = "Waiting for a person's approval"
NOTHING_WAITS = "No action is waiting, so there is nothing to wait for. Pass `code` to run."
KEEP_WAITING = (
    "To keep waiting and get the result, call run_python without `code`. Do not resend the code."
)
WAS_CANCELLED = "Your previous action was cancelled."
NOT_REPEATED = "This code was not run, because it would repeat calls. To do so, send it again."
STILL_OPEN = "This code was not run, because your earlier action has not ended."
ENDED_MEANWHILE = (
    "This code was not run, because your earlier action has ended and you had not seen its result, "
    "which follows. Send the code again only if it is still needed."
)
MORE_TO_ASK = (
    "The action has more calls to put to the user. To go on, call run_python without `code`. "
    "Do not send the code again."
)
SESSION_GONE = (
    "This session is unknown or has expired, so nothing ran. Its variables are lost, and a call "
    "that was waiting for approval is now up to the user: do not repeat it unasked. To start "
    "again, call run_python with only `code`."
)
STALE_ANSWER = (
    "These answers fit no open question, so nothing was approved and nothing ran. If an action is "
    "waiting, call run_python without `code`."
)
NO_MATCH = "No function matches. Try other words."
ASKS = 'The policy asks before "{tool}", so call it from code, in run_python.'
NOT_TEXT = "This file is not text. In run_python, read_skill(name, path) gives its bytes."


def how_to_wait(run_id: str, journal: str) -> str:
    where = "Its journal is :memory:, so only a client with elicitation can ask them."
    if journal != IN_MEMORY:
        command = shlex.join(["enactor", "resume", run_id, "--journal", journal])
        where = f"Tell the user to run `{command}` in their own terminal, or to use `enactor view`."
    return (
        f"The action is waiting for a person. {where} Only they may decide: never do it for them. "
        f"{KEEP_WAITING}"
    )


def session_note(handle: str) -> str:
    return f'Pass session="{handle}" to run_python to go on with these variables.'


def search_tools() -> types.Tool:
    query = {"type": "string", "description": "What the function should do."}
    return types.Tool(
        name="search_tools",
        description=_SEARCH_TOOLS,
        input_schema=_schema({"query": query}) | {"required": ["query"]},
        annotations=types.ToolAnnotations(read_only_hint=True, open_world_hint=False),
    )


def read_skill() -> types.Tool:
    name = {"type": "string", "description": "The skill's name."}
    path = {"type": "string", "description": "A file of the skill, such as references/guide.md."}
    return types.Tool(
        name="read_skill",
        description=_READ_SKILL,
        input_schema=_schema({"name": name, "path": path}) | {"required": ["name"]},
        annotations=types.ToolAnnotations(read_only_hint=True, open_world_hint=False),
    )


def run_python(toolbox: Toolbox, *, takes_handle: bool) -> types.Tool:
    notes = (_APPROVALS, _HANDLE if takes_handle else "")
    return types.Tool(
        name="run_python",
        description=describe(toolbox, *notes, functions=_catalogue(toolbox)),
        input_schema=run_python_schema(takes_handle=takes_handle),
    )


def run_python_schema(*, takes_handle: bool) -> dict[str, object]:
    code = {"type": "string", "description": "Python. Leave it out only to keep waiting."}
    session = {"type": "string", "description": "From an earlier result."}
    return _schema({"code": code, "session": session} if takes_handle else {"code": code})


def _schema(properties: dict[str, dict[str, str]]) -> dict[str, object]:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _catalogue(toolbox: Toolbox) -> str:
    functions = [entry for entry in toolbox.tools if toolbox.finder.may_use(entry, "code")]
    if not functions:
        return "No functions are defined at present."
    search = "Get their signatures from search_tools, which is also a function in code."
    if len(functions) > _MAX_LISTED_TOOLS:
        return f"There are {len(functions):,} functions. {search}"
    if len(stubs := render_stubs(functions, toolbox.caution)) <= _MAX_STUB_CHARS:
        return f"```python\n{stubs}\n```"
    return f"The functions are {', '.join(entry.python_name for entry in functions)}. {search}"
