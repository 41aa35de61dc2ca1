"""`run_python` described in full, for the agents of others, whose instructions we do not write."""

from enactor.agent._prompts.instructions import (
    MONTY,
    SKILLS,
    about_workspace,
    fits,
    how_to_search,
    network,
)
from enactor.session import Toolbox
from enactor.tools import render_stubs

_RUN_PYTHON = """\
Run Python in a sandbox with {network}. Returns only what it prints and its last expression, so \
filter and aggregate in code and print little. Variables persist between calls.
The user's tools are already defined as functions: do not import them. They return plain data \
(records are dicts) and raise ToolError on failure. Run many at once with \
`await asyncio.gather(...)` after `import asyncio`."""


def describe(toolbox: Toolbox, *notes: str, functions: str) -> str:
    parts = [
        _RUN_PYTHON.format(network=network(toolbox)),
        *notes,
        toolbox.options.backend == "monty" and MONTY,
        toolbox.skills is not None and SKILLS,
        about_workspace(toolbox),
        functions,
    ]
    return "\n".join(part for part in parts if part)


def list_functions(toolbox: Toolbox) -> str:
    """Their stubs or, if those are too many, how to search for them."""
    functions = [entry for entry in toolbox.tools if toolbox.finder.may_use(entry, "code")]
    if not fits([], functions, toolbox.finder.options.budget_tokens):
        return how_to_search(toolbox, [], functions)
    return f"```python\n{render_stubs(functions)}\n```" if functions else ""
