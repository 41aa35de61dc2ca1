import subprocess
import sys
from pathlib import Path

import pytest

from tests.serve.api.helpers import flags_for, scripted_model
from tests.support.server import KEY, serving

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
    "ignored_auth",
    "use_after_free",
)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_no_request_gets_a_500_or_a_reply_that_the_document_does_not_describe(tmp_path):
    with scripted_model() as model, serving(tmp_path, *flags_for(model)) as server:
        command = [Path(sys.executable).with_name("schemathesis"), "run"]
        command += [f"{server.url}/openapi.json", "--header", f"x-api-key: {KEY}"]
        command += ["--checks", ",".join(CHECKS), "--seed", "1", "--max-examples", "25"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        counts = server.client().get("/metrics").text
    for operation in ("create_message", "run_code", "get_run"):  # it got past the checks of input
        assert f'operation="{operation}",status="200"' in counts
