"""The flags that commands share, each declared once, and the decorator that hands them over."""

import dataclasses
import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from enactor.cli._exit import Exit, guarded

Command = Callable[..., Exit]
RunId = Annotated[str, Argument(metavar="RUN", help="A run's id, or the start of it.")]
After = Annotated[
    str | None,
    Option("--after", metavar="RUN", help="Continue that run's conversation, with its settings."),
]
Images = Annotated[
    list[Path] | None,
    Option("--image", metavar="FILE", help="An image for the model and its code. Repeat for more."),
]


@dataclass(frozen=True, kw_only=True)
class ToolFlags:
    tools: Annotated[
        list[Path],
        Option("--tools", metavar="FILE.py", help="A file of @tool functions. Repeat for more."),
    ] = field(default_factory=list)
    mcp: Annotated[
        list[Path],
        Option("--mcp", metavar="FILE.json", help="A file of MCP servers. Repeat for more."),
    ] = field(default_factory=list)
    skills: Annotated[
        Path | None,
        Option(
            "--skills",
            metavar="DIR",
            help="A folder of Agent Skills, where code also saves functions.",
        ),
    ] = None
    workspace: Annotated[
        Path | None,
        Option("--workspace", metavar="DIR", help="A folder of yours for code to work in."),
    ] = None


@dataclass(frozen=True, kw_only=True)
class ModelFlags:
    model: Annotated[
        str | None,
        Option(
            "--model",
            metavar="PROVIDER:NAME",
            help="The model, such as anthropic:claude-sonnet-4-6. Any provider of Pydantic AI's "
            "will do: openai, gemini, ollama, vllm, openrouter, azure, bedrock and others.",
        ),
    ] = None
    base_url: Annotated[
        str | None,
        Option(
            "--base-url",
            metavar="URL",
            help="The model's server, if it is not the provider's own. Its key is in "
            "$ENACTOR_MODEL_API_KEY. Where the only model is the helper, this is the "
            "helper's server.",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class HelperFlags:
    helper_model: Annotated[
        str | None,
        Option(
            "--helper-model",
            metavar="PROVIDER:NAME",
            help="A model that code can call, with ask_model and delegate. It shares --base-url "
            "and its key with a model of the same provider.",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class AgentFlags:
    """Each is named as its field of `Options`."""

    model_settings: Annotated[
        list[str],
        Option(
            "--model-setting",
            metavar="KEY=VALUE",
            help="One of the model's settings, such as temperature=0. The value is read as JSON, "
            "or else as text. Repeat for more.",
        ),
    ] = field(default_factory=list, repr=False)
    mode: Annotated[
        str | None,
        Option(
            "--mode",
            metavar="MODE",
            help="How the model acts: direct (typed calls), code, hybrid (both) or auto. "
            "Default: auto.",
        ),
    ] = None
    text_actions: Annotated[
        bool,
        Option(
            "--text-actions", help="Run a reply's Python blocks, for models without tool calling."
        ),
    ] = False
    instructions: Annotated[
        str | None, Option("--instructions", metavar="TEXT", help="Standing orders for the model.")
    ] = None
    max_steps: Annotated[
        int | None,
        Option(
            "--max-steps", metavar="N", min=1, help="Fail after this many model turns. Default: 20."
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class CommonFlags:
    backend: Annotated[
        str | None,
        Option(
            "--backend",
            metavar="NAME",
            help="The kind of sandbox: auto, native, container, monty or ray. Default: auto.",
        ),
    ] = None
    journal: Annotated[
        str | None,
        Option(
            "--journal",
            metavar="FILE|URL",
            help="The SQLite file or postgresql:// URL where runs are recorded. :memory: keeps "
            "nothing. Default: $ENACTOR_JOURNAL, else a file in your state folder.",
        ),
    ] = None
    config: Annotated[
        Path | None,
        Option(
            "--config",
            metavar="FILE",
            help="The file of settings. Default: ./enactor.toml, if it exists.",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class Flags(ToolFlags, ModelFlags, HelperFlags, AgentFlags, CommonFlags):
    """What the command line said. None leaves the choice to the config file."""

    as_json: Annotated[bool, Option("--json", help="Print one JSON object on stdout.")] = False
    folder: Path | None = None  # where the run began, if that was earlier; servers start there

    def __post_init__(self) -> None:
        self._make_absolute("skills", "workspace")

    def _make_absolute(self, *names: str) -> None:
        """Before any tools file runs, since it may change the working folder."""
        for name in names:
            if path := getattr(self, name):
                object.__setattr__(self, name, Path(os.path.expanduser(path)).absolute())


def command(*offered: type | str) -> Callable[[Command], Command]:
    """Make a function that Typer can call of `work(terminal, flags, its own parameters...)`.

    `offered` are the fields of `flags` that the command takes, in the order of its help: a name,
    or a class for the fields that it declares. Its own parameters come first, unless they are
    named there too. Its docstring follows its summary in the help. One that takes no `terminal`
    calls `guarded` itself.
    """

    def decorate(work: Command) -> Command:
        own = dict(inspect.signature(work).parameters)
        takes_terminal = own.pop("terminal", None)
        flags_class = own.pop("flags").annotation
        known = {each.name: _parameter(each) for each in dataclasses.fields(flags_class)} | own
        placed = list(_names(offered))

        def invoke(**given: Any) -> Exit:
            arguments = {name: given.pop(name) for name in own}
            flags = flags_class(**{name: each for name, each in given.items() if each is not None})
            if not takes_terminal:
                return work(flags, **arguments)
            return guarded(
                flags.as_json, lambda terminal: work(terminal, _concealed(flags), **arguments)
            )

        names = [*(name for name in own if name not in placed), *placed]
        parameters = [known[name].replace(kind=Parameter.KEYWORD_ONLY) for name in names]
        invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        invoke.__annotations__ = {each.name: each.annotation for each in parameters}
        invoke.__doc__ = work.__doc__
        return invoke

    return decorate


def _concealed(flags: Any) -> Any:
    """So that no command can print the password of `--journal`."""
    from enactor.journal import concealed

    return dataclasses.replace(flags, journal=concealed(flags.journal))


def _names(offered: Sequence[type | str]) -> Iterator[str]:
    for each in offered:
        yield from [each] if isinstance(each, str) else inspect.get_annotations(each)


def _parameter(flag: "dataclasses.Field[Any]") -> Parameter:
    default: object = flag.default
    if default is dataclasses.MISSING:
        default = Parameter.empty if flag.default_factory is dataclasses.MISSING else None
    return Parameter(flag.name, Parameter.KEYWORD_ONLY, default=default, annotation=flag.type)
