"""A request's `tools`: checked, compiled, and offered to the model."""

import dataclasses
import re
from collections.abc import Collection, Sequence
from typing import Any, NoReturn

from enactor._errors import UsageError
from enactor._text import clip
from enactor.agent import RUN_PYTHON, Offer, about_sandbox, typed_spec
from enactor.models import Message, Request
from enactor.serve._gateway.blocks import CODE_TOOL
from enactor.serve._gateway.client_tools import spelled_out
from enactor.serve._gateway.params import Prompt, ToolChoice, ToolParam
from enactor.serve._http.errors import ApiError
from enactor.session import Options, Toolbox
from enactor.tools import (
    Caller,
    Provenance,
    Tool,
    overview,
    referent,
    render_stubs,
    schema_tool,
    subschemas,
)

# What the gateway says to the model, beside the client's own words.
_WITH_TOOL = "You can run Python with your run_python tool. Code in a reply does not run."
_WITH_BLOCKS = (
    "You can run Python: write it in a ```python block, then stop and wait. Every such block is "
    "run, and you get its output."
)
_CALLING = """\
The code has functions that reach the user's real data; do not import or redefine them. Each \
returns a str (parse JSON with json.loads) and raises ToolError on failure. To run many calls at \
once, use `await asyncio.gather(...)` after `import asyncio`. Never guess what a function can tell \
you."""
_DEFERRED = """\
There are {count:,} functions that are not shown. {overview}
In code, search_tools(query, limit=5) returns the best matches as dicts with `name` and `stub`. \
Print the stubs, then call those functions."""


def _offer(
    toolbox: Toolbox, deferred: Collection[str], runs_code: bool, text_actions: bool
) -> Offer:
    """A deferred tool is held back only if code can call it, since the search is in code."""
    functions = toolbox.tools.for_caller("code")
    hidden = [entry for entry in functions if entry.name in deferred]
    shown = [entry for entry in functions if entry.name not in deferred]
    typed = [
        typed_spec(entry) for entry in toolbox.tools.for_caller("direct") if entry not in hidden
    ]
    if not runs_code:
        return Offer("", tuple(typed))
    parts = [f"{_WITH_BLOCKS if text_actions else _WITH_TOOL}\n{about_sandbox(toolbox)}"]
    if functions:
        parts.append(_CALLING)
    if shown:
        parts.append(f"```python\n{render_stubs(shown)}\n```")
    if hidden:
        names = [entry.python_name for entry in hidden]
        parts.append(_DEFERRED.format(count=len(names), overview=overview(names)))
    return Offer("\n\n".join(parts), () if text_actions else (RUN_PYTHON, *typed))


# Each version of the code tool, with the `caller` type of its calls.
_CODE_TOOLS = {
    "code_execution_20250522": "code_execution_20250825",
    "code_execution_20250825": "code_execution_20250825",
    "code_execution_20260120": "code_execution_20260120",
    "code_execution_20260521": "code_execution_20260120",
}
_CALLERS: dict[str, Caller] = {"direct": "direct"}
_CALLERS |= dict.fromkeys(_CODE_TOOLS, "code")
_NAME = re.compile(r"[A-Za-z0-9_-]{1,128}")
_WITH_CODE = "is not allowed with programmatic tool calling"


class Catalogue:
    """Shared by all requests with the same tools, so it holds nothing of any one."""

    def __init__(self, declared: Sequence[ToolParam], server: Toolbox) -> None:
        versions = (_CODE_TOOLS[each.type] for each in declared if each.type in _CODE_TOOLS)
        self.caller_type = next(versions, "")
        self.runs_code = bool(self.caller_type)
        if declared and all(each.defer_loading for each in declared):
            raise ApiError(400, "Every tool has `defer_loading`. At least one must be without.")
        tools = []
        for place, each in enumerate(declared):
            try:
                if not _is_server_tool(plain := spelled_out(each)):
                    tools.append(self._client_tool(plain, server.options))
            except UsageError as error:
                raise ApiError(400, f"tools.{place}: {error}") from None
        # The server's folder and helper model, like its tools, are for its REST routes.
        options = dataclasses.replace(
            server.options, workspace=None, helper_model=None, launch=None, plans=False
        )
        try:
            self.toolbox = Toolbox(tools, options, server.journal)
        except UsageError as error:
            raise ApiError(400, f"tools: {error}") from None
        deferred = {each.name for each in declared if each.defer_loading}
        self.offer = _offer(self.toolbox, deferred, self.runs_code, options.text_actions)

    def allows(self, name: str, caller: Caller) -> bool:
        entry = self.toolbox.tools.find(name)
        return entry is not None and entry.name == name and caller in entry.tool.allowed_callers

    def api_name(self, name: str) -> str:
        """What the model calls the tool."""
        entry = self.toolbox.tools.find(name)
        return entry.api_name if entry else name

    def request(self, prompt: Prompt, messages: Sequence[Message]) -> Request:
        instructions = "\n\n".join(filter(None, (prompt.system_text, self.offer.instructions)))
        return Request(instructions, messages, self.offer.tools)

    def check_choice(self, choice: ToolChoice) -> None:
        if choice.disable_parallel_tool_use and self.toolbox.tools.for_caller("code"):
            raise ApiError(400, f"tool_choice: `disable_parallel_tool_use` {_WITH_CODE}.")
        offered = [spec.name for spec in self.offer.tools]
        if choice.type == "any" and not offered:
            raise ApiError(400, "tool_choice: the model has no tool to call directly.")
        if choice.type == "tool" and self.forced_name(choice) not in offered:
            raise ApiError(
                400,
                f"tool_choice: {clip(choice.name, 80)!r} is not a tool that the model can call "
                'directly. It must be in `tools`, not deferred, with "direct" in allowed_callers.',
            )

    def forced_name(self, choice: ToolChoice) -> str:
        is_code = choice.name == CODE_TOOL and self.runs_code
        return RUN_PYTHON.name if is_code else self.api_name(choice.name)

    def _client_tool(self, declared: ToolParam, options: Options) -> Tool:
        name, schema = declared.name, declared.input_schema
        if not _NAME.fullmatch(name):
            raise UsageError("`name` must be 1 to 128 letters, digits, `_` or `-`.")
        if name == CODE_TOOL and self.runs_code:
            raise UsageError(f"The name {name!r} is the code tool's. Rename this tool.")
        if schema is None:
            raise UsageError(f"The tool {name!r} needs an `input_schema`.")
        callers = _callers(declared)
        if "code" in callers and not self.runs_code:
            raise UsageError(
                f"allowed_callers lets code call {name!r}, but `tools` has no code tool. Add "
                '{"type": "code_execution_20260120", "name": "code_execution"}.'
            )
        if "code" in callers and declared.strict:
            raise UsageError(f"`strict` {_WITH_CODE}.")
        if "code" not in callers and options.text_actions:
            raise UsageError(f"This server's model calls tools only from code. Let it call {name}.")
        if not any("properties" in part for part in subschemas(schema)):
            schema = {"additionalProperties": True} | schema  # else it could be given nothing
        tool = _compiled(declared, schema, callers)
        if "code" in callers and _is_recursive(tool.input_schema):
            raise UsageError(f"A recursive `$ref` in input_schema {_WITH_CODE}.")
        return tool


def _is_server_tool(declared: ToolParam) -> bool:
    if declared.type in (None, "custom"):
        return False
    kind = clip(declared.type or "", 80)
    if kind not in _CODE_TOOLS and not kind.startswith("tool_search_tool_"):
        raise UsageError(
            f"The tool type {kind!r} is not supported. This server has only code execution "
            f"({', '.join(_CODE_TOOLS)}) and tool search, and passes on the client's own tools, "
            "among them memory, the text editor and bash."
        )
    if kind in _CODE_TOOLS and declared.name != CODE_TOOL:
        raise UsageError(f"The code tool's `name` must be {CODE_TOOL!r}.")
    if declared.input_examples:
        raise UsageError("`input_examples` is only for the client's own tools.")
    return True


def _callers(declared: ToolParam) -> set[Caller]:
    given = ["direct"] if declared.allowed_callers is None else declared.allowed_callers
    if not given or not _CALLERS.keys() >= set(given):
        raise UsageError(f"allowed_callers must be one or more of {', '.join(_CALLERS)}.")
    return {_CALLERS[caller] for caller in given}


def _compiled(declared: ToolParam, schema: dict[str, Any], callers: set[Caller]) -> Tool:
    try:
        return schema_tool(
            declared.name,
            declared.description or "",
            schema,
            _runs_on_the_client,
            output_schema={"type": "string"},
            options={"allowed_callers": callers, "examples": declared.input_examples or ()},
            provenance=Provenance(is_delegated=True),
        )
    except UsageError as error:
        raise UsageError(
            str(error).replace(": example ", ": in input_examples, example ")
        ) from None


def _runs_on_the_client(_: object) -> NoReturn:
    raise AssertionError("The gate never runs a delegated tool.")


def _is_recursive(root: dict[str, Any]) -> bool:
    def references(schema: object) -> set[str]:
        return {str(part["$ref"]) for part in subschemas(schema) if "$ref" in part}

    leads_to = {each: references(referent(each, root)) for each in references(root)}
    while ends := [each for each, onward in leads_to.items() if onward.isdisjoint(leads_to)]:
        for each in ends:
            del leads_to[each]
    return bool(leads_to)
