"""How to go on with a run once its calls are decided. That depends on what began it."""

import shlex
from typing import Any

from enactor.journal import Journal, RunRecord, is_container
from enactor.session import RunSpec, is_kept


def ways_to_resume(journal: Journal, run: RunRecord) -> list[dict[str, Any]]:
    """Each has a `text`, and the `code` that it introduces, if any."""
    if is_container(journal, run.id):
        return [{"text": "The gateway's client goes on with this run."}]
    if is_kept(journal, run.id):
        return [{"text": "The server that holds this run acts on each decision at once."}]
    spec = RunSpec.of(run)
    # Always with the path: another shell may have another ENACTOR_JOURNAL, or none.
    command = shlex.join(["enactor", "resume", run.id, "--journal", journal.path])
    if spec.launch and not spec.had_deps:
        return [{"text": "Nothing runs until you resume:", "code": command}]
    begun = "Nothing runs until you resume. It was begun in Python"
    if run.kind == "agent":
        text = f"{begun}, so use an Agent with the same options and the journal {journal.path}:"
        deps = ", deps=deps" if spec.had_deps else ""
        return [{"text": text, "code": f'agent.resume("{run.id}"{deps})'}]
    ways = [{"text": f"{begun}. While its Session is open:", "code": "session.resume()"}]
    if not spec.had_deps:
        text = "Or from a shell, where tools.py defines its tools:"
        ways.append({"text": text, "code": f"{command} --tools tools.py"})
    return ways
