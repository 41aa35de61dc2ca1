"""The commands and their flags. Each imports its work when it runs, so that `--help` is quick."""

import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn, Protocol, runtime_checkable

import typer

from enactor._errors import UsageError
from enactor.cli import _flags as option
from enactor.cli._commands import changes, evaluate, inspect, mcp, replay, resume, serve, view
from enactor.cli._exit import Exit, guarded

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 done, 1 failed, 2 bad usage or input, 3 paused, 130 interrupted.",
)


@app.callback()
def _root(version: option.Version = False) -> None:
    """Run an LLM agent's actions: typed tool calls and sandboxed Python, behind one gate."""


@app.command("demo")
def _demo(
    model: option.Model = None,
    base_url: option.BaseUrl = None,
    backend: option.Backend = None,
    journal: option.Journal = None,
    as_json: option.Json = False,
) -> Exit:
    """Compare typed calls with code on an expense audit.

    It needs no key: without --model, the model's turns are scripted.
    """
    from enactor.cli._commands.demo import run_demo

    return guarded(as_json, lambda terminal: run_demo(terminal, model, base_url, backend, journal))


@app.command("exec")
def _exec(
    file: Annotated[str, typer.Argument(metavar="FILE", help="Python source, or - for stdin.")],
    tools: option.Tools = None,
    mcp: option.Mcp = None,
    skills: option.Skills = None,
    workspace: option.Workspace = None,
    backend: option.Backend = None,
    journal: option.Journal = None,
    config: option.Config = None,
    as_json: option.Json = False,
) -> Exit:
    """Run a Python file in the sandbox, with tools as functions."""
    from enactor.cli._exec import exec_file
    from enactor.cli._options import Flags

    flags = Flags(
        tools=tools or (),
        mcp=mcp or (),
        skills=skills,
        workspace=workspace,
        backend=backend,
        journal=journal,
        config=config,
    )
    return guarded(as_json, lambda terminal: exec_file(terminal, flags, file))


@app.command("run")
def _run(
    task: Annotated[str, typer.Argument(metavar="TASK", help="What the agent is to do.")],
    images: option.Images = None,
    tools: option.Tools = None,
    mcp: option.Mcp = None,
    skills: option.Skills = None,
    workspace: option.Workspace = None,
    model: option.Model = None,
    base_url: option.BaseUrl = None,
    mode: option.Mode = None,
    text_actions: option.TextActions = False,
    instructions: option.Instructions = None,
    max_steps: option.MaxSteps = None,
    after: option.After = None,
    backend: option.Backend = None,
    journal: option.Journal = None,
    config: option.Config = None,
    as_json: option.Json = False,
) -> Exit:
    """Give a task to a model, and print its answer."""
    from enactor.cli._options import Flags
    from enactor.cli._run import run_task

    flags = Flags(
        tools=tools or (),
        mcp=mcp or (),
        skills=skills,
        workspace=workspace,
        model=model,
        base_url=base_url,
        mode=mode,
        text_actions=text_actions,
        instructions=instructions,
        max_steps=max_steps,
        backend=backend,
        journal=journal,
        config=config,
    )
    return guarded(as_json, lambda terminal: run_task(terminal, flags, task, after, images or ()))


for _group in (resume, inspect, replay, changes, view, evaluate, mcp, serve):
    app.add_typer(_group.commands)


@app.command("doctor")
def _doctor(
    backend: option.Backend = None,
    journal: option.Journal = None,
    config: option.Config = None,
    as_json: option.Json = False,
) -> Exit:
    """Test the sandbox, and show what changed since the last run."""
    from enactor.cli._commands.doctor import run_doctor

    return guarded(as_json, lambda terminal: run_doctor(terminal, backend, config, journal))


@runtime_checkable
class _ParserError(Protocol):
    """Known by its shape, because the class has moved between releases of Typer."""

    def format_message(self) -> str: ...


def dispatch(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    try:
        return int(app(list(arguments) or ["--help"], prog_name="enactor", standalone_mode=False))
    except Exception as error:
        if not isinstance(error, _ParserError):
            raise
        command = getattr(getattr(error, "ctx", None), "command_path", "enactor")
        message = f"{error.format_message()}\nSee `{command} --help`."

    def refuse(_: object) -> NoReturn:
        raise UsageError(message)

    return guarded("--json" in arguments, refuse)


def main() -> NoReturn:
    sys.exit(dispatch(sys.argv[1:]))
