"""The flags of `enactor eval`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from enactor.cli import _flags as option
from enactor.cli._exit import Exit, guarded

commands = typer.Typer()

_Suite = Annotated[
    str,
    typer.Argument(metavar="SUITE", help="A JSONL, CSV, YAML or Python file of tasks, or builtin."),
]
_Modes = Annotated[str, Option("--modes", metavar="MODE,MODE", help="The modes to compare.")]
_Only = Annotated[
    str | None, Option("--only", metavar="ID,ID", help="Run only these tasks. Globs work.")
]
_Seed = Annotated[
    int | None, Option("--seed", metavar="N", help="For the built-in suite's data. Default: 0.")
]
_Repeats = Annotated[
    int, Option("--repeats", metavar="N", min=1, help="Trials of each task in each mode.")
]
_Concurrency = Annotated[
    int, Option("--concurrency", metavar="N", min=1, help="Trials that run at once.")
]
_MaxCost = Annotated[
    float | None,
    Option("--max-cost", metavar="DOLLARS", help="Start no trial once the eval has cost this."),
]
_Temperature = Annotated[
    float | None,
    Option("--temperature", metavar="T", help="For every mode. Default: the provider's."),
]
_MaxTokens = Annotated[
    int | None, Option("--max-tokens", metavar="N", min=1, help="The longest reply.")
]
_ApproveWrites = Annotated[
    bool, Option("--approve-writes", help="Approve the calls that ask. Else they are denied.")
]
_Out = Annotated[
    Path | None,
    Option("--out", metavar="PATH", help="The result's folder or file. Default: by the journal."),
]
_Html = Annotated[Path | None, Option("--html", metavar="FILE", help="Copy the report here.")]
_Csv = Annotated[Path | None, Option("--csv", metavar="FILE", help="Export the trials.")]
_Compare = Annotated[
    Path | None,
    Option("--compare", metavar="EARLIER", help="A stored result, or saved --json output."),
]
_AllowedDrop = Annotated[
    float,
    Option("--allowed-drop", metavar="SHARE", help="The fall in success that --compare accepts."),
]


@commands.command("eval")
def _eval(
    suite: _Suite,
    tools: option.Tools = None,
    mcp: option.Mcp = None,
    workspace: option.Workspace = None,
    model: option.Model = None,
    base_url: option.BaseUrl = None,
    modes: _Modes = "direct,code,hybrid,auto",
    text_actions: option.TextActions = False,
    only: _Only = None,
    seed: _Seed = None,
    repeats: _Repeats = 1,
    concurrency: _Concurrency = 1,
    max_cost: _MaxCost = None,
    max_steps: option.MaxSteps = None,
    temperature: _Temperature = None,
    max_tokens: _MaxTokens = None,
    approve_writes: _ApproveWrites = False,
    out: _Out = None,
    html: _Html = None,
    csv: _Csv = None,
    compare: _Compare = None,
    allowed_drop: _AllowedDrop = 0.0,
    backend: option.Backend = None,
    journal: option.Journal = None,
    config: option.Config = None,
    as_json: option.Json = False,
) -> Exit:
    """Measure which mode does best on your tasks.

    The same command resumes an eval that was interrupted. The exit status is 0 even if tasks
    fail, and 1 if the eval could not finish or did worse than --compare.
    """
    from enactor.cli._commands.eval import run_eval
    from enactor.cli._commands.eval.plan import EvalFlags

    flags = EvalFlags(
        suite=suite,
        tools=tools or (),
        mcp=mcp or (),
        workspace=workspace,
        model=model,
        base_url=base_url,
        modes=modes,
        text_actions=text_actions,
        only=only,
        seed=seed,
        repeats=repeats,
        concurrency=concurrency,
        max_cost=max_cost,
        max_steps=max_steps,
        temperature=temperature,
        max_tokens=max_tokens,
        approve_writes=approve_writes,
        out=out,
        html=html,
        csv=csv,
        compare=compare,
        allowed_drop=allowed_drop,
        backend=backend,
        journal=journal,
        config=config,
    )
    return guarded(as_json, lambda terminal: run_eval(terminal, flags))
