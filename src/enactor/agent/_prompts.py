"""What comes before the task in each request: the instructions, and the tools on offer."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from enactor._text import BYTES_PER_TOKEN
from enactor.agent._answers import AnswerType
from enactor.guest.wire.skills import READ
from enactor.models import ToolSpec
from enactor.session import Style, Toolbox, declares_result
from enactor.tools import (
    Entry,
    Toolset,
    overview,
    render_listing,
    render_signatures,
    render_stubs,
    to_text,
)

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


_HOW_TO_ACT = {
    "code": "Work by calling run_python.",
    "hybrid": (
        "Call a tool directly for a single lookup, or to read its result yourself. Use run_python "
        "for many calls, large results, or any counting and arithmetic."
    ),
    "text": (
        "Work by writing Python in a ```python block, then stop and wait: every such block is "
        "run, and you get its output."
    ),
}
_SANDBOX = """\
The code runs in a sandbox with {network}, for up to {limits.seconds:g} seconds. Variables \
persist between runs. You see only what it prints and its last expression, up to \
{limits.output_chars:,} characters, so filter and aggregate in code and print little."""
# These come last, where a small model heeds them most.
_HOW_TO_FINISH = {
    "direct": (
        "Never guess what a tool can tell you. Call tools, one step after another, until you "
        "have every fact that the task needs. Then answer."
    ),
    "code": (
        "Never guess what a function can tell you. When you have seen the answer, reply with it in "
        "plain text, or call final_answer(value) in code."
    ),
    "hybrid": (
        "Never guess what a tool can tell you. When you have seen the answer, reply with it in "
        "plain text, or call final_answer(value) in code."
    ),
    "text": (
        "Never guess what a function can tell you: reply with one short ```python block that "
        "calls the functions. If the code can work out the answer, end it with "
        "final_answer(variable). If you must read a result first, only print it."
    ),
}
_WORKSPACE = """\
The working directory is the user's folder, the workspace: use relative paths. {rights} Code and \
shell commands run in the sandbox and share these files. All other tools run on the host, outside \
the sandbox: their paths and files are not yours, so pass them data.
In code, run_shell(command) returns a dict of exit_status, stdout and stderr. Each command starts \
a new shell in the workspace."""
_WRITABLE = "What you write there is kept for the user, and it may grow by {disk_mb:,} MB."
_READ_ONLY = "It is read-only: put temporary files in $TMPDIR."
_EGRESS = """\
HTTP and HTTPS access to these hosts alone: {hosts}. Use urllib, requests, httpx or curl as usual: \
a proxy adds the user's credentials, if any, and may ask the user first"""
MONTY = """\
The interpreter is Monty, a subset of Python. It has no files and no packages, and only these \
modules, some in part: asyncio (only run, gather, sleep, create_task, wait), base64, binascii, \
bisect, collections, colorsys, copy, csv, dataclasses, datetime, decimal, fnmatch, functools, \
hashlib, itertools, json, keyword, math, os, pathlib, posixpath, random, re, stat, statistics, \
sys, time, tomllib, typing, unicodedata.
It lacks: yield, del, async with, super(), decorators on methods, subclasses of built-in types \
and exceptions, __lt__ on your classes, gather(return_exceptions=...), callable, dir, globals, \
vars. A generator expression is a list, built at once. Call tools in loops and comprehensions, \
not from map, filter or a key function. A UUID arrives as a str."""
_SHOW = "show(image) lets you see a PIL image, matplotlib figure or image file."
_FUNCTIONS = """\
These functions are already defined and reach the user's real data; do not import or redefine \
them. They return plain data (records are dicts) and raise ToolError on failure.{at_once}"""
# Each tool is described once, so a typed tool's function has only its signature.
_AS_FUNCTIONS = """\
In code, {which} already defined as functions, with the same keyword arguments; do not import or \
redefine them. They return plain data (records are dicts) and raise ToolError on \
failure.{at_once}"""
# Any mention of asyncio leads a small model to wrap each call in it, and mostly to fail.
_GATHER = " To run many calls at once, use `await asyncio.gather(...)` after `import asyncio`."
_CATALOGUE = "You have {count:,} tools, whose definitions you must search for. {overview}"
_SEARCH_TYPED = "Find tools with search_tools, then use them through call_tool."
_SEARCH_IN_CODE = """\
In code, search_tools(query, limit=5) returns the best matches as dicts with `name` and `stub`. \
Print the stubs, then call those functions: they are already defined, return plain data (records \
are dicts) and raise ToolError on failure. To run many calls at once, use \
`await asyncio.gather(...)` after `import asyncio`."""
SKILLS = """\
Skills are functions saved by earlier runs. In code, search_tools(query) finds them, as dicts with \
`name` and `stub`; they are already defined. When a function that you wrote works and is worth \
reusing, give it a docstring and call save_skill(function): its imports, helpers and constants \
are saved with it."""
_AGENT_SKILLS = """\
These skills are instructions for particular tasks. When one fits your task, first read it with \
{read}, and follow it. read_skill(name, path) gives a file that it mentions. {scripts}
{listing}"""
_RUN_SKILL = """\
In code, run_skill(name, "python scripts/x.py ARGS") runs a skill's shell command in the sandbox, \
in your working directory, and returns a dict of exit_status, stdout and stderr. A skill's files \
are nowhere else: in such a command, its folder is $SKILL_DIR."""
_NO_SCRIPTS = "Its scripts can be read here, but not run."
_PACKAGES = """\
Installed beside the standard library: {names}. There is no pip. If you need another package, call \
install_packages(["name"]) in code, which the user may have to approve, and then import it."""
_HELPER = """\
In code, ask_model(prompt, *data, returns=str) asks a language model about texts or images, which \
you then need not read. `returns` is a type, such as bool, Literal["a", "b"], list[str] or a \
dataclass. For many, use `await asyncio.gather(...)`. delegate(task, tools=["name"], returns=str) \
has another agent do a task of several steps."""
_SEALED = """\
What others wrote reaches you only as str tokens like <sealed:0f3a...>. Pass them whole, alone or \
inside text, to tools{answer}: there they become the real value.{ask} In code, unseal(token) gives \
the real value. Avoid that, since later calls may then need the user's approval."""
_ASK_ABOUT_SEALED = (
    " To judge or summarize one, give it to ask_model: a bool or a Literal comes back readable, "
    "and anything else sealed."
)
_PAST_SHAPES = (
    "Where a result's fields are not declared, search_tools(name, 1) shows those of earlier calls."
)
_MOST_TOOLS = 128  # in one request, at OpenAI and many others
_TYPED_ANSWER = "Your answer must be only JSON{or_code} that fits this schema: {schema}"


@dataclass(frozen=True)
class Offer:
    instructions: str
    tools: tuple[ToolSpec, ...]


class Offers:
    """An offer depends only on the options and the tools, so that a provider can cache it."""

    def __init__(self, toolbox: Toolbox, answer_type: AnswerType) -> None:
        self._toolbox, self.answer_type = toolbox, answer_type
        self._made: dict[tuple[Style, bool], tuple[tuple[Toolset, str, str], Offer]] = {}

    def current(
        self, style: Style, is_routed: bool, server_instructions: str, skill_listing: str
    ) -> Offer:
        toolbox = self._toolbox
        toolbox.refresh()
        said = server_instructions, skill_listing
        basis, known = (toolbox.tools, *said), self._made.get((style, is_routed))
        if known is None or known[0] != basis:
            made = offer(toolbox, style, self.answer_type.schema, is_routed, *said)
            known = self._made[style, is_routed] = basis, made
        return known[1]


def offer(
    toolbox: Toolbox,
    style: Style,
    answer_schema: dict[str, Any] | None,
    is_routed: bool,
    server_instructions: str,
    skill_listing: str = "",
) -> Offer:
    parts = [toolbox.options.instructions]
    tools = [RUN_PYTHON] if style in ("code", "hybrid") else []
    if tools and toolbox.options.workspace:
        tools.append(RUN_SHELL)
    typed = _typed_tools(toolbox, style, is_routed)
    functions = toolbox.tools.for_caller("code") if style != "direct" else []
    budget = toolbox.finder.options.budget_tokens
    for_skills = _skill_tools(toolbox, style, skill_listing)
    is_whole = len(tools) + len(for_skills) + len(typed) <= _MOST_TOOLS and fits(
        typed, functions, budget
    )
    if is_whole:
        tools += (typed_spec(entry, toolbox.caution(entry)) for entry in typed)
    elif typed:
        tools += [_search_spec(toolbox), CALL_TOOL]
    tools += [spec for spec in for_skills if spec not in tools]
    if style != "direct":
        how = _HOW_TO_ACT["hybrid" if typed else style]
        parts.append(f"{how}\n{about_sandbox(toolbox)}")
        parts.append("" if toolbox.options.backend == "monty" else _SHOW)
        parts += [about_workspace(toolbox), about_helper(toolbox, opens_answer=True)]
    if not is_whole:
        parts.append(how_to_search(toolbox, typed, functions))
    elif functions:
        parts.append(_about_functions(toolbox, typed, functions))
        if not all(map(declares_result, functions)):
            parts.append(_PAST_SHAPES)
    parts.append(server_instructions)
    if toolbox.packages and style != "direct":
        parts.append(_PACKAGES.format(names=", ".join(toolbox.packages.notable()) or "little"))
    if toolbox.skills and style != "direct":
        parts.append(SKILLS)
    parts.append(about_skills(toolbox, skill_listing, style))
    if typed or style != "direct":
        parts.append(_HOW_TO_FINISH["hybrid" if typed and style != "direct" else style])
    if answer_schema is not None:
        or_code = "" if style == "direct" else ", or a value given to final_answer,"
        parts.append(_TYPED_ANSWER.format(or_code=or_code, schema=_compact(answer_schema)))
    return Offer("\n\n".join(filter(None, parts)), tuple(tools))


def _search_spec(toolbox: Toolbox) -> ToolSpec:
    search = toolbox.finder.tool
    return typed_spec(Entry(search, search.name, search.name))


def _skill_tools(toolbox: Toolbox, style: Style, listing: str) -> list[ToolSpec]:
    """Typed in code mode too, where printing a long skill would cut it."""
    if not listing or style == "text" or not (reader := toolbox.tools.find(READ)):
        return []
    must_search = style != "code" and not listing.startswith("<skills>")
    return [typed_spec(reader), *([_search_spec(toolbox)] if must_search else [])]


def about_skills(toolbox: Toolbox, listing: str, style: Style = "text") -> str:
    """By default, for a model that acts only in code."""
    can_run = style != "direct" and toolbox.options.backend != "monty"
    return listing and _AGENT_SKILLS.format(
        read="print(read_skill(name))" if style == "text" else "read_skill(name)",
        scripts=_RUN_SKILL if can_run else _NO_SCRIPTS,
        listing=listing,
    )


def about_sandbox(toolbox: Toolbox) -> str:
    monty = f"\n{MONTY}" if toolbox.options.backend == "monty" else ""
    return _SANDBOX.format(network=network(toolbox), limits=toolbox.options.limits) + monty


def about_workspace(toolbox: Toolbox) -> str:
    """Without the folder's path, which would differ from one run to the next."""
    if toolbox.options.workspace is None:
        return ""
    writable = _WRITABLE.format(disk_mb=toolbox.options.limits.disk_mb)
    return _WORKSPACE.format(rights=_READ_ONLY if toolbox.options.workspace.read_only else writable)


def about_helper(toolbox: Toolbox, *, opens_answer: bool) -> str:
    """`opens_answer` is False where the model's answer does not pass through Enactor."""
    lines = [_HELPER] if toolbox.helper else []
    if toolbox.tools.has_untrusted:
        answer = " and into your answer" if opens_answer else ""
        lines.append(_SEALED.format(answer=answer, ask=_ASK_ABOUT_SEALED if toolbox.helper else ""))
    return "\n".join(lines)


def network(toolbox: Toolbox) -> str:
    """What follows "a sandbox with"."""
    hosts = ", ".join(toolbox.access.egress)
    return _EGRESS.format(hosts=hosts) if hosts else "no network"


def _typed_tools(toolbox: Toolbox, style: Style, is_routed: bool) -> list[Entry]:
    if is_routed and style == "code":  # a router's move to code puts no tool out of reach
        return [entry for entry in toolbox.tools if "code" not in entry.tool.allowed_callers]
    return toolbox.tools.for_caller("direct") if style in ("direct", "hybrid") else []


def _about_functions(toolbox: Toolbox, typed: list[Entry], functions: list[Entry]) -> str:
    at_once = _GATHER if any(entry.is_async for entry in functions) else ""
    described = {*typed}
    both = [entry for entry in functions if entry in described]
    rest = [entry for entry in functions if entry not in described]
    listing = render_listing(rest, toolbox.caution)
    if not both:
        return f"{_FUNCTIONS.format(at_once=at_once)}\n{listing}"
    typed_only = [entry.api_name for entry in typed if "code" not in entry.tool.allowed_callers]
    which = f"your tools but for {', '.join(typed_only)} are" if typed_only else "your tools are"
    lines = [_AS_FUNCTIONS.format(which=which, at_once=at_once), render_signatures(both)]
    return "\n".join(filter(None, [*lines, listing and f"So are these:\n{listing}"]))


def fits(typed: list[Entry], functions: list[Entry], budget_tokens: int) -> bool:
    """It stops at the budget, so that thousands of definitions are never rendered."""
    totals = accumulate(len(text.encode(errors="replace")) for text in _texts(typed, functions))
    return all(total <= budget_tokens * BYTES_PER_TOKEN for total in totals)


def _texts(typed: list[Entry], functions: list[Entry]) -> Iterator[str]:
    for spec in map(typed_spec, typed):
        yield f"{spec.name}{spec.description}{_compact(dict(spec.parameters))}"
    described = {*typed}
    for entry in functions:
        yield render_signatures([entry]) if entry in described else entry.stub


def how_to_search(toolbox: Toolbox, typed: list[Entry], functions: list[Entry]) -> str:
    may_use = toolbox.finder.may_use
    names = {entry: entry.api_name for entry in typed if may_use(entry, "direct")}
    names |= {entry: entry.python_name for entry in functions if may_use(entry, "code")}
    lines = [_CATALOGUE.format(count=len(names), overview=overview(list(names.values())))]
    if typed:
        lines.append(_SEARCH_TYPED)
    if functions:
        lines.append(_SEARCH_IN_CODE)
    return "\n".join(lines)


def typed_spec(entry: Entry, remark: str = "") -> ToolSpec:
    examples = [f"Example: {to_text(example)}" for example in entry.tool.examples]
    description = "\n".join(filter(None, [entry.description, remark, *examples])).strip()
    return ToolSpec(entry.api_name, description, entry.tool.input_schema)


def _compact(schema: dict[str, Any]) -> str:
    return json.dumps(schema, separators=(",", ":"), ensure_ascii=False)


_RUN_PYTHON = """\
Run Python in a sandbox with {network}, for up to {limits.seconds:g} seconds. Returns only what it \
prints and its last expression, up to {limits.output_chars:,} characters, so filter and aggregate \
in code and print little. Variables persist between calls.
The user's tools are already defined as functions: do not import them. They return plain data \
(records are dicts) and raise ToolError on failure. Run many at once with \
`await asyncio.gather(...)` after `import asyncio`."""


def describe(toolbox: Toolbox, *notes: str, functions: str) -> str:
    parts = [
        _RUN_PYTHON.format(network=network(toolbox), limits=toolbox.options.limits),
        *notes,
        toolbox.options.backend == "monty" and MONTY,
        toolbox.skills is not None and SKILLS,
        about_workspace(toolbox),
        about_helper(toolbox, opens_answer=False),
        functions,
        about_skills(toolbox, toolbox.skill_listing),
        toolbox.server_instructions,
    ]
    return "\n".join(part for part in parts if part)


def list_functions(toolbox: Toolbox) -> str:
    """Their stubs or, if those are too many, how to search for them."""
    functions = [entry for entry in toolbox.tools if toolbox.finder.may_use(entry, "code")]
    if not fits([], functions, toolbox.finder.options.budget_tokens):
        return how_to_search(toolbox, [], functions)
    return f"```python\n{render_stubs(functions, toolbox.caution)}\n```" if functions else ""
