"""From the user's tools and options to what runs them. Every front end starts here."""

import contextlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

from enactor.journal import Journal
from enactor.session import Options, Toolbox

if TYPE_CHECKING:
    from enactor.agent._runner import Runner


def toolbox_for(
    tools: Iterable[object], options: Options, journal: Journal | None = None
) -> Toolbox:
    """With `ask_model` and `delegate`, if the options have a helper model."""
    if options.helper_model is None:
        return Toolbox(tools, options, journal)
    from enactor.agent._helper import HelperModel  # a session without one loads no model

    return Toolbox(tools, options, journal, HelperModel.of(options))


def runner_for(tools: Iterable[object], options: Options, name: str | None = None) -> "Runner":
    """With a toolbox of its own, which closes with it."""
    from enactor.agent._runner import Runner

    with contextlib.closing(toolbox_for(tools, options)) as toolbox:
        return Runner(toolbox, name=name)


def description_of(toolbox: Toolbox) -> str:
    """What a model in another's loop is told of `run_python`."""
    from enactor.agent._prompts import describe, list_functions

    toolbox.refresh()
    return describe(toolbox, functions=list_functions(toolbox))
