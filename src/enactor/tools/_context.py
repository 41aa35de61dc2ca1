"""`ToolContext`: what a tool can know of the call that it serves. No model sees or sets it."""

import typing
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, Generic

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Deps = TypeVar("Deps", default=Any)
else:  # only a type checker needs the default, and that import would slow each start
    Deps = typing.TypeVar("Deps")


@dataclass(frozen=True, kw_only=True)
class ToolContext(Generic[Deps]):
    """Give a tool a parameter of this type, and Enactor fills it in. It is in no schema.

    Attributes:
        deps: What the run, or its resume, was given as `deps`. `ToolContext[Bank]` types it.
        metadata: The metadata that the run was given, whoever resumes it.
        run_id: The run's id, or the session's.
        call_id: The call's id.
        idempotency_key: A key that is unique to this call, and the same if the call is run again.
        approved_by: Who approved the call. None if it ran unasked.

    Example:
        ```python
        from enactor import Session, ToolContext

        def greet(ctx: ToolContext, greeting: str) -> str:
            return f"{greeting}, {ctx.deps[ctx.metadata['user']]}"

        with Session([greet], deps={"u17": "Ada"}, metadata={"user": "u17"}) as session:
            print(session.run("greet('Hello')").value)  # Hello, Ada
        ```
    """

    deps: Deps = field(default=typing.cast(Any, None), repr=False)
    metadata: Mapping[str, Any] = field(default_factory=dict)
    run_id: str = ""
    call_id: str = ""
    idempotency_key: str = ""
    approved_by: str | None = None


current_context: ContextVar[ToolContext] = ContextVar("enactor_context")
# It stands among a call's arguments until the call runs, since only then is its approver known.
CONTEXT_TO_COME = object()


def is_context(hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        return is_context(arguments[0])
    if origin in (typing.Union, UnionType):
        return all(each is NoneType or is_context(each) for each in arguments)
    return (origin or hint) is ToolContext


# What other frameworks fill in, by package and class: a type, a mark in `Annotated`, or a default.
_INJECTED = {
    "agents": ("RunContextWrapper",),
    "autogen_core": ("CancellationToken",),
    "fastapi": ("Depends",),
    "fastmcp": ("Context",),
    "google": ("ReadonlyContext", "ToolContext"),
    "langchain_core": (
        *("InjectedToolArg", "_DirectlyInjectedToolArg", "RunnableConfig"),
        *("BaseCallbackManager", "BaseRunManager"),
    ),
    "langgraph": ("Runtime", "ToolRuntime"),
    "llama_index": ("Context",),
    "mcp": ("BaseContext", "Context", "RequestContext", "ServerRequestContext"),
    "pydantic_ai": ("RunContext",),
    "strands": ("ToolContext",),
    "workflows": ("Context",),
}


def injected_by(hint: Any) -> str | None:
    """The class, if any, by which another framework knows a parameter as its own to fill in."""
    origin = typing.get_origin(hint)
    if origin in (typing.Annotated, typing.Union, UnionType):
        return next(filter(None, map(injected_by, typing.get_args(hint))), None)
    kind = origin or hint
    for base in (kind if isinstance(kind, type) else type(kind)).__mro__:
        package = str(base.__module__).partition(".")[0]
        if base.__name__ in _INJECTED.get(package, ()):
            return f"{package}'s {base.__name__}"
    return None


def with_context(function: Callable[..., Any]) -> Callable[..., Any]:
    def filled(value: Any) -> Any:
        return current_context.get() if value is CONTEXT_TO_COME else value

    return lambda *args, **kwargs: function(
        *map(filled, args), **{name: filled(value) for name, value in kwargs.items()}
    )
