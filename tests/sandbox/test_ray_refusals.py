"""What the Ray backend refuses before it has a cluster."""

import os
import socket
import subprocess
import sys

import pytest

from enactor import Agent, Session, UsageError
from enactor.models import ScriptedModel


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("enactor.sandbox._backends.find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r'pip install "\.\[ray\]"'):
        Session(backend="ray")


def test_a_workspace_is_refused_before_the_model_is_asked(tmp_path):
    with pytest.raises(UsageError, match="does not see the driver's folders"):
        Agent(ScriptedModel([]), backend="ray", workspace=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("", "No Ray cluster is running on this machine"),
        ("local", "must be `auto` or the head's host:port"),
        ("127.0.0.1:{port}", "Connection refused"),
    ],
)
def test_without_a_cluster_none_is_started(tmp_path, address, cause):
    # The search is blinded, since the machine may be running someone else's cluster.
    program = (
        "import enactor, functools, ray._private.services as services\n"
        "services._cached_find_gcs_addresses = functools.cache(frozenset)\n"
        "try: enactor.Session(backend='ray')\n"
        "except enactor.SandboxError as error: print(error)"
    )
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        environment = os.environ | {
            "RAY_ADDRESS": address.format(port=deaf.getsockname()[1]),
            "RAY_TMPDIR": str(tmp_path),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        printed = subprocess.check_output([sys.executable, "-c", program], env=environment)
    assert cause in printed.decode()
    assert "ray start --head" in printed.decode()


@pytest.mark.slow
@pytest.mark.parametrize("is_asked_for", [False, True])
def test_under_uv_run_the_working_folder_is_uploaded_only_on_request(monkeypatch, is_asked_for):
    from ray._private import worker
    from ray._private.runtime_env import uv_runtime_env_hook

    from enactor.sandbox._ray import cluster

    monkeypatch.setattr(uv_runtime_env_hook, "_get_uv_run_cmdline", lambda: ["uv", "run", "a.py"])
    monkeypatch.setattr(worker.ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", True)
    monkeypatch.delenv("RAY_ENABLE_UV_RUN_RUNTIME_ENV", raising=False)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    if is_asked_for:
        monkeypatch.setenv("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "1")
    environment = {}

    def init(*arguments, **options):  # only the step of `ray.init` that chooses what to upload
        environment.update(worker._maybe_modify_runtime_env({}, False))

    monkeypatch.setattr("ray.init", init)
    cluster._connect()
    assert ("working_dir" in environment) == is_asked_for
