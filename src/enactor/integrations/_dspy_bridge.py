"""DSPy's functions as tools, and its bridge to a `dspy` in the sandbox, which has side doors.

As DSPy builds it, one host function calls any tool by name, and a sub-agent's interpreter is handed
the host's tools under names that code chooses. Both are led back through the gate here.
"""

import functools
import inspect
import threading
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

import dspy
from dspy.predict.rlm import _crosses_wire
from dspy.primitives.sandbox_guest import CALL_TOOL, INTERPRETER_TOOL, LM_TOOL, TRACE_TOOL

from enactor.tools import (
    PATIENT_SECONDS,
    FunctionTool,
    Tool,
    as_tool,
    holds_tool,
    is_async,
    tool,
)

Function = Callable[..., Any]

# Whether an interpreter is running the code of a sub-agent, which other code has built.
is_nested: ContextVar[bool] = ContextVar("enactor_dspy_nested", default=False)

_ASKS_MODEL = ("llm_query", "llm_query_batched", LM_TOOL, TRACE_TOOL)
# In place of the host's function of this name. The gate sees the tool and its plain arguments.
_CALL_BY_NAME = f"""\
def {CALL_TOOL}(tool, arguments=None):
    from dspy.primitives.sandbox_guest import Wire

    class Fields(Wire):
        def find_class(self, node):
            return None

    result = _dspy_tools[tool](**Fields().decode(arguments or {{}}))
    if type(result) is dict and result.get("session") == __dspy_guest_spec["session"]:
        return result["wire"]
    return __dspy_values.encode(result)"""


class Bridge:
    """What DSPy has put in an interpreter's `tools`, by the names that code has for it."""

    def __init__(self, functions: Mapping[str, Function]) -> None:
        self.functions = dict(functions)
        self.tools: dict[str, Tool] = {}
        self._session: Any = None
        others = dict(functions)
        if serve := others.pop(INTERPRETER_TOOL, None):
            self.tools[INTERPRETER_TOOL] = self._nesting(serve)
        if is_nested.get():
            turn = threading.Lock()  # DSPy carries one call at a time to the parent
            self.tools |= {name: _relay(name, each, turn) for name, each in others.items()}
            return
        if by_name := others.pop(CALL_TOOL, None):
            self._session = by_name.__self__  # type: ignore[attr-defined]
        provided = self._session._tools if self._session else {}  # a Flex has its tools only there
        for name, each in (provided | others).items():
            if name in _ASKS_MODEL:
                self.tools[name] = _untyped(name, each, each)
            else:
                self.tools[name] = self._users(name, provided.get(name, each), each)

    def definitions(self, spellings: Mapping[str, str]) -> list[str]:
        """Code that defines DSPy's names. `spellings` has each tool's own name in code."""
        stubs = {name: spellings[each.name] for name, each in self.tools.items()}
        code = [f"{name} = {stub}" for name, stub in stubs.items() if name != stub]
        if self._session:
            table = ", ".join(f"{name!r}: {stub}" for name, stub in stubs.items())
            code += [f"_dspy_tools = {{{table}}}", _CALL_BY_NAME]
        return code

    def _users(self, name: str, provided: Function, call: Function) -> Tool:
        source = provided.func if isinstance(provided, dspy.Tool) else provided
        if holds_tool(source):  # it keeps its options, and the name that a policy knows
            source = call = ours = as_tool(source)
            name = ours.name
            if not isinstance(ours, FunctionTool):
                return ours

        @functools.wraps(source, updated=())
        def calling(*args: Any, **kwargs: Any) -> Any:
            return self._crossing(call(*args, **kwargs))

        @functools.wraps(source, updated=())
        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            start = call.acall if isinstance(call, dspy.Tool) else call
            return self._crossing(await start(*args, **kwargs))

        return tool(awaiting if is_async(as_tool(source)) else calling, name=name)

    def _crossing(self, result: object) -> object:
        """DSPy's own types, such as images, cross in its form. All else is left to the gate."""
        if self._session and _crosses_wire(result):
            return {"session": self._session.id, "wire": self._session.encode(result)}
        return result

    def _nesting(self, serve: Function) -> Tool:
        def interpreter(**request: Any) -> Any:
            """Run the code of a sub-agent, in another sandbox."""
            if functions := request.get("tools"):
                request["tools"] = {name: self._relayed(each) for name, each in functions.items()}
            token = is_nested.set(True)
            try:
                return serve(**request)
            finally:
                is_nested.reset(token)

        return tool(interpreter, name=INTERPRETER_TOOL, effect="read", timeout=PATIENT_SECONDS)

    def _relayed(self, function: dict[str, Any]) -> dict[str, Any]:
        """A function with no `host` is called by way of this sandbox, and so of its gate."""
        if "host" not in function:
            return function
        known = self.tools.get(function["host"])
        schema = known.input_schema if known else {}
        required, kind = schema.get("required", ()), inspect.Parameter.POSITIONAL_OR_KEYWORD.name
        optional = [name for name in schema.get("properties", ()) if name not in required]
        return {
            "parameters": [
                *({"name": name, "kind": kind} for name in required),
                *({"name": name, "kind": kind, "default": None} for name in optional),
                {"name": "_others", "kind": inspect.Parameter.VAR_KEYWORD.name},
            ]
        }


def _relay(name: str, function: Function, turn: threading.Lock) -> Tool:
    def call(*args: Any, **kwargs: Any) -> Any:
        with turn:
            return function(*args, **kwargs)

    return _untyped(name, function, call)


def _untyped(name: str, like: Function, call: Function) -> Tool:
    """Its arguments may be in DSPy's wire form, which its annotations do not allow for."""

    def untyped(*args: Any, **kwargs: Any) -> Any:
        return call(*args, **kwargs)

    parameters = inspect.signature(like).parameters.values()
    signature = inspect.Signature([each.replace(annotation=Any) for each in parameters])
    untyped.__signature__ = signature  # type: ignore[attr-defined]
    untyped.__doc__ = like.__doc__
    return tool(untyped, name=name, effect="read", timeout=PATIENT_SECONDS)
