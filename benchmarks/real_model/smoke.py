"""One easy task on a real model, by a typed call and by code. It fails unless both pass."""

import json
import subprocess
import sys
from contextlib import nullcontext
from tempfile import TemporaryDirectory

from benchmarks.real_model import server


def main(base_url: str | None = None) -> int:
    serving = nullcontext(base_url) if base_url else server.serving()
    with serving as url, TemporaryDirectory() as scratch:
        command = [
            *(sys.executable, "-m", "enactor", "eval", "builtin", "--only", "staff-city", "--json"),
            *("--model", f"openai:{server.NAME}", "--base-url", url, "--temperature", "0"),
            *("--modes", "direct,code", "--text-actions", "--max-steps", "3"),
            *("--max-tokens", "200", "--journal", f"{scratch}/journal.db"),
        ]
        trials = json.loads(subprocess.check_output(command))["trials"]
    failed = [trial for trial in trials if not trial["passed"]]
    for trial in failed:
        print(f"{trial['mode']}: {trial['reason']}", file=sys.stderr)
    return 1 if failed or len(trials) != 2 else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
