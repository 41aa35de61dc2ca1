"""`enactor replay`: a run's code against its record."""

import contextlib
import dataclasses
import json

from enactor._errors import UsageError
from enactor._text import counted, visible
from enactor.cli._config import Config
from enactor.cli._exit import Exit
from enactor.cli._remembered import in_own_folder, recall_config, recall_files
from enactor.cli._settings import Flags, setup_for
from enactor.cli._terminal import Terminal
from enactor.journal import RunRecord, find_run, reading
from enactor.sandbox import Limits
from enactor.session import Findings, LiveReads, Rerun, Setup
from enactor.tools import public_fields


def replay_run(terminal: Terminal, flags: Flags, run_id: str, live: bool) -> Exit:
    if (flags.tools or flags.mcp) and not live:
        flag = "--tools" if flags.tools else "--mcp"
        raise UsageError(f"A replay runs no tool, so {flag} has no use without --live.")
    with contextlib.ExitStack() as cleanup:
        journal = cleanup.enter_context(reading(flags.journal))
        run_id = find_run(journal, run_id)
        run = journal.run(run_id)
        limits = Limits(**json.loads(run.options)["limits"])
        config = dataclasses.replace(recall_config(terminal, run, flags), limits=limits)
        # With no tools, so that no file of the user's is run on the host.
        bare = dataclasses.replace(config, mcp=[], servers={})
        rerun = Rerun(journal, run_id, setup_for(Flags(backend=flags.backend), bare, None))
        if not live:
            return _report(terminal, run_id, rerun.compare(), None)
        flags = cleanup.enter_context(in_own_folder(recall_files(run, flags), config))
        setup = cleanup.enter_context(contextlib.closing(_with_tools(run, flags, config)))
        reads = LiveReads(journal, run_id, setup)
        cleanup.callback(reads.close)
        findings = rerun.compare(reads.check)
        findings.notes += reads.notes
        return _report(terminal, run_id, findings, reads.issued)


def _with_tools(run: RunRecord, flags: Flags, config: Config) -> Setup:
    is_told = flags.tools or flags.mcp or config.mcp or config.servers
    if not is_told and "cli" not in json.loads(run.options):
        raise UsageError(
            f"The run {run.id} was started from Python, so its tools are not known. "
            "Pass --tools FILE.py or --mcp FILE.json."
        )
    return setup_for(flags, config, None)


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
