"""`enactor replay`: a run's code against its record."""

import contextlib
from typing import Annotated

from typer import Option

from enactor._errors import UsageError
from enactor._text import counted, visible
from enactor.cli._exit import Exit
from enactor.cli._flags import CommonFlags, Flags, RunId, command
from enactor.cli._options import UserFiles, options_for
from enactor.cli._recall import in_own_folder, recall_config, recall_files
from enactor.cli._terminal import Terminal
from enactor.journal import find_run, reading
from enactor.session import Findings, LiveReads, Rerun, RunSpec, Toolbox
from enactor.tools import public_fields

_Live = Annotated[bool, Option("--live", help="Issue the reads again, and compare their results.")]


@command("tools", "mcp", CommonFlags, "as_json")
def main(terminal: Terminal, flags: Flags, run: RunId, live: _Live = False) -> Exit:
    """It gets the recorded results: no model is asked and, without --live, no tool runs. The exit
    status is 0 if all is the same, and 1 if not.
    """
    if (flags.tools or flags.mcp) and not live:
        flag = "--tools" if flags.tools else "--mcp"
        raise UsageError(f"A replay runs no tool, so {flag} has no use without --live.")
    with contextlib.ExitStack() as cleanup:
        journal = cleanup.enter_context(reading(flags.journal))
        run_id = find_run(journal, run)
        spec = RunSpec.of(journal.run(run_id))
        config = recall_config(terminal, spec, flags).model_copy(update={"limits": spec.limits})
        options = options_for(Flags(backend=flags.backend), config)
        # With no tools, so that no file of the user's is run on the host.
        rerun = Rerun(run_id, Toolbox((), options, journal))
        if not live:
            return _report(terminal, run_id, rerun.compare(), None)
        flags = cleanup.enter_context(in_own_folder(recall_files(spec, flags), config))
        if not (spec.launch or flags.tools or flags.mcp or config.mcp or config.servers):
            raise UsageError(
                f"The run {run_id} was started from Python, so its tools are not known. "
                "Pass --tools FILE.py or --mcp FILE.json."
            )
        toolbox = Toolbox(UserFiles.of(flags, config).load_tools(), options, journal)
        cleanup.callback(toolbox.close)
        reads = LiveReads(run_id, toolbox)
        cleanup.callback(reads.close)
        findings = rerun.compare(reads.check)
        findings.notes += reads.notes
        return _report(terminal, run_id, findings, reads.issued)


def _report(terminal: Terminal, run_id: str, findings: Findings, reads: int | None) -> Exit:
    difference = findings.difference
    if terminal.as_json:
        status = "different" if difference else "same"
        fields = public_fields(findings)
        terminal.output_json({"run": run_id, "status": status, "reads": reads, **fields})
    else:
        totals = f"{counted(findings.actions, 'action')}, {counted(findings.calls, 'call')}"
        if reads is not None:
            totals += f", {counted(reads, 'read')} issued again"
        verdict = f"{run_id} replays the same: {totals}."
        if difference:
            verdict = f"{difference.run} differs in its {difference.kind}. {difference.message}"
        terminal.output(visible("\n".join([*findings.notes, verdict])))
    return Exit.FAILED if difference else Exit.DONE
