"""All that Enactor uses of smolagents beyond its public interface. Check it at each upgrade."""

from typing import Any

from smolagents import MultiStepAgent

from enactor.tools._adapters.common import arguments_of


def run_in_progress() -> tuple[Any, dict[str, Any], bool] | None:
    """Its agent, `additional_args` and `reset`, of which an executor is not told."""
    run = arguments_of(MultiStepAgent.run)
    return (run["self"], run["additional_args"] or {}, run["reset"]) if run else None
