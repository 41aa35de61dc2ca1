"""The list of commands. Only the one that is asked for is imported, so that starting is quick."""

import atexit
import inspect
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, Any, NoReturn, Protocol, runtime_checkable

import typer
from typer.core import TyperCommand, TyperGroup

from enactor._errors import UsageError
from enactor._loading import loading, skip_teardown
from enactor.cli._exit import guarded

# Each is the function `main` of the module with its name in `_commands`.
COMMANDS = {
    "demo": "Compare typed calls with code on an expense audit.",
    "exec": "Run a Python file in the sandbox, with tools as functions.",
    "run": "Give a task to a model, and print its answer.",
    "chat": "Talk with a model, in one sandbox whose variables last.",
    "doctor": "Test the sandbox, and show what changed since the last run.",
    "resume": "Go on with a paused or interrupted run.",
    "runs": "List the recorded runs, count their calls, or remove old ones.",
    "copy": "Copy a SQLite journal into a PostgreSQL database.",
    "trace": "Show a run's steps and calls, and who allowed each call.",
    "replay": "Run a run's code again, and report the first difference.",
    "changes": "List what a run created, changed and deleted in its workspace.",
    "undo": "Put back what a run changed in its workspace.",
    "view": "Browse runs, and approve or deny calls, on a local page.",
    "eval": "Measure which mode does best on your tasks.",
    "login": "Sign in to an MCP server that uses OAuth, or sign out.",
    "mcp": "Offer tools to any MCP client, behind search_tools and run_python.",
    "serve": "Serve programmatic tool calling, sessions and runs over HTTP.",
}


def load_command(name: str) -> Any:
    """Typer's parser for one command."""
    with loading():
        work = import_module(f"enactor.cli._commands.{name}").main
    single = typer.Typer(add_completion=False, rich_markup_mode=None)
    single.command(name, help=f"{COMMANDS[name]}\n\n{inspect.getdoc(work) or ''}".strip())(work)
    return typer.main.get_command(single)


class _LazyGroup(TyperGroup):
    """It holds only the summaries, until a command is chosen."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name, summary in COMMANDS.items():
            self.add_command(TyperCommand(name, help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, _, rest = super().resolve_command(ctx, args)
        return name, name and load_command(name), rest


app = typer.Typer(
    cls=_LazyGroup,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 done, 1 failed, 2 bad usage or input, 3 paused, 130 interrupted.",
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"enactor {version('enactor')}")
        raise typer.Exit


_Version = Annotated[
    bool,
    typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
]


@app.callback()
def _root(version: _Version = False) -> None:
    """Run an LLM agent's actions: typed tool calls and sandboxed Python, behind one gate."""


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
        from enactor.journal import without_passwords

        raise UsageError(without_passwords(message))

    return guarded("--json" in arguments, refuse)


def main() -> NoReturn:
    atexit.register(skip_teardown)
    sys.exit(dispatch(sys.argv[1:]))
