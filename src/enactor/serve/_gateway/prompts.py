"""What the gateway says to the model, beside the client's own words."""

from collections.abc import Collection

from enactor.agent import RUN_PYTHON, Offer, about_sandbox, typed_spec
from enactor.session import Toolbox
from enactor.tools import overview, render_stubs

__all__ = ["RUN_PYTHON", "offer"]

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


def offer(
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
