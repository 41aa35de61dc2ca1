"""All that Enactor uses of LangChain and LangGraph beyond their public interfaces.

Check it at each upgrade. Only `langchain_core` is sure to be installed.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from langchain_core.tools import BaseTool
from langchain_core.tools.base import _is_injected_arg_type

from enactor.tools._adapters.common import arguments_of


def is_injected(hint: Any) -> bool:
    return _is_injected_arg_type(hint)


def run_method(tool: BaseTool) -> Any:
    return tool._run


def has_async_method(tool: BaseTool) -> bool:
    return type(tool)._arun is not BaseTool._arun


def middleware_in_building() -> Sequence[Any]:
    """That of the agent which this thread is creating, if any."""
    from langchain.agents import create_agent

    building = arguments_of(create_agent)
    return building["middleware"] if building else ()


def has_checkpointer(config: Mapping[str, Any]) -> bool:
    return bool(config.get("configurable", {}).get("__pregel_checkpointer"))


def forget_last_resume(
    config: Mapping[str, Any], wait_for: Callable[[Awaitable[None]], None] | None
) -> None:
    """LangGraph keeps it, and `invoke(None)` would give it to the task's next interrupt too."""
    given, no_task = config["configurable"], "00000000-0000-0000-0000-000000000000"
    root = {
        "thread_id": given["thread_id"],
        "checkpoint_ns": "",
        "checkpoint_id": given["checkpoint_map"][""],
    }
    saver, write = given["__pregel_checkpointer"], [("__resume__", None)]
    if wait_for:
        wait_for(saver.aput_writes({"configurable": root}, write, no_task))
    else:
        saver.put_writes({"configurable": root}, write, no_task)


def resume_values(config: Mapping[str, Any]) -> list[Any]:
    """All that the task's interrupts have been answered with, whichever of its tools asked."""
    return list(config["configurable"]["__pregel_scratchpad"].resume)
