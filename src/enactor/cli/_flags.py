"""The flags, each spelled once for every command that takes it."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option, echo


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        echo(f"enactor {version('enactor')}")
        raise Exit


Version = Annotated[
    bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout.")]

Tools = Annotated[
    list[Path] | None,
    Option("--tools", metavar="FILE.py", help="A file of @tool functions. Repeat for more."),
]
Mcp = Annotated[
    list[Path] | None,
    Option("--mcp", metavar="FILE.json", help="A file of MCP servers. Repeat for more."),
]
Images = Annotated[
    list[Path] | None,
    Option("--image", metavar="FILE", help="An image for the model and its code. Repeat for more."),
]
Skills = Annotated[
    Path | None,
    Option("--skills", metavar="DIR", help="Where code finds and saves its functions."),
]
Workspace = Annotated[
    Path | None,
    Option("--workspace", metavar="DIR", help="A folder of yours for code to work in."),
]
Backend = Annotated[
    str | None, Option("--backend", metavar="NAME", help="The sandbox. Default: auto.")
]
Journal = Annotated[
    str | None,
    Option(
        "--journal",
        metavar="FILE",
        help="Where runs are recorded. Default: $ENACTOR_JOURNAL, else your state folder.",
    ),
]
Config = Annotated[
    Path | None,
    Option("--config", metavar="FILE", help="Settings. Default: ./enactor.toml, if it exists."),
]

Model = Annotated[
    str | None,
    Option(
        "--model",
        metavar="PROVIDER:NAME",
        help="The provider is anthropic, openai, gemini or ollama.",
    ),
]
BaseUrl = Annotated[
    str | None,
    Option(
        "--base-url",
        metavar="URL",
        help="Another server for the model. Its key is in $ENACTOR_MODEL_API_KEY.",
    ),
]
Mode = Annotated[
    str | None,
    Option("--mode", metavar="MODE", help="direct, code, hybrid or auto. Default: auto."),
]
TextActions = Annotated[
    bool,
    Option("--text-actions", help="Run a reply's Python blocks, for models without tool calling."),
]
Instructions = Annotated[
    str | None, Option("--instructions", metavar="TEXT", help="Standing orders for the model.")
]
MaxSteps = Annotated[
    int | None,
    Option(
        "--max-steps", metavar="N", min=1, help="Fail after this many model turns. Default: 20."
    ),
]
After = Annotated[
    str | None, Option("--after", metavar="RUN", help="Continue that run's conversation.")
]
