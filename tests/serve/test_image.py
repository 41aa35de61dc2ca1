"""The Dockerfile, built with Podman on an image of the system's Python. Nothing is pulled."""

import contextlib
import glob
import json
import os
import shlex
import subprocess
import sys
import sysconfig
import uuid
from pathlib import Path

import pytest
import yaml

from tests.support import containers, postgres
from tests.support.containers import podman
from tests.support.processes import eventually

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
TOOLS = """
from enactor import tool

@tool(effect="write")
def pay(number: int) -> str:
    with open("/home/enactor/paid", "a") as file:
        file.write(f"{number}\\n")
    return f"receipt {number}"
"""
CLIENT = """
import http.client, os, sys
link = http.client.HTTPConnection("127.0.0.1", 8400)
headers = {"x-api-key": os.environ["ENACTOR_API_KEY"], "content-type": "application/json"}
link.request("POST", sys.argv[1], sys.argv[2], headers)
print(link.getresponse().read().decode())
"""


def base_image():
    """With pip, and the libraries that wheels expect of any system."""
    containers.container_backend()
    places = f"{sysconfig.get_path('stdlib')}/ensurepip/_bundled", "/usr/share/python-wheels"
    pip = next(wheel for place in places for wheel in glob.glob(f"{place}/pip-*.whl"))
    names = "stdc++.so.6", "pthread.so.0", "dl.so.2", "rt.so.1", "util.so.1", "resolv.so.2"
    libraries = [file for name in names for file in glob.glob(f"/lib/*/lib{name}")]
    return containers.build_image(
        sorted({*containers._python_files(), *libraries, pip}), f"ENV PYTHONPATH={pip}"
    )


def build(tag, folder):
    """It installs as this machine does, and from uv's cache."""
    cache = subprocess.check_output([sys.executable, "-m", "uv", "cache", "dir"], text=True).strip()
    os.makedirs(cache, exist_ok=True)
    settings = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(("PIP_", "UV_")) and "INDEX" in name
    }
    bundle = os.environ.get("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt")
    settings |= {"UV_CACHE_DIR": "/cache", "SSL_CERT_FILE": "/roots", "PIP_CERT": "/roots"}
    lines = (f"{name}={shlex.quote(value)}\n" for name, value in settings.items())
    (folder / "index").write_text("".join(lines))
    podman(
        *("build", "--format=docker", "--pull-never", "--layers=false", "--network=host"),
        *(f"--volume={cache}:/cache", f"--volume={bundle}:/roots:ro"),
        *(f"--secret=id=index,src={folder}/index", f"--tag={tag}"),
        *(f"--build-arg=BASE={base_image()}", "--build-arg=COMPILE=no", ROOT),
    )


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_pause_outlives_its_container(tmp_path):
    name = f"enactor-test-{uuid.uuid4().hex[:12]}"
    (app := tmp_path / "app").mkdir()
    (app / "tools.py").write_text(TOOLS)

    def inside(*command):
        return podman("exec", name, *command)

    def post(path, **body):
        return json.loads(inside("python3", "-I", "-c", CLIENT, path, json.dumps(body)))

    def start():
        podman(
            *("run", "--detach", f"--name={name}", "--network=none", "--tmpfs=/tmp"),
            *(f"--cap-drop={each}" for each in SERVICES["enactor"]["cap_drop"]),
            *(f"--security-opt={each}" for each in SERVICES["enactor"]["security_opt"]),
            *(f"--volume={app}:/app:ro", f"--volume={database.folder}:/database"),
            *(f"--env=ENACTOR_JOURNAL={url}", "--env=ENACTOR_API_KEY=a-key", name),
            *SERVICES["enactor"]["command"],
        )
        check = ["podman", "healthcheck", "run", name]
        is_healthy = eventually(lambda: not subprocess.run(check).returncode, 180)
        assert is_healthy, subprocess.run(["podman", "logs", name], capture_output=True)

    with contextlib.ExitStack() as cleanup:
        cleanup.callback(podman, "rmi", "--force", name, check=False)
        build(name, tmp_path)
        database = cleanup.enter_context(contextlib.closing(postgres.Server()))
        database.folder.chmod(0o711)  # for its socket file: the container has no network
        journal = database.new_url()
        url = f"postgresql://enactor@/{journal.rpartition('/')[2]}"
        url += f"?host=/database&port={database.port}"
        cleanup.callback(podman, "rm", "--force", "--time=0", name, check=False)

        start()
        status = dict(line.split(":", 1) for line in inside("cat", "/proc/1/status").splitlines())
        privileges = [status[field].split()[0] for field in ("Uid", "CapEff", "Seccomp")]
        assert privileges == ["10001", "0" * 16, "2"]
        session = f"/v1/sessions/{post('/v1/sessions')['id']}"
        assert post(f"{session}/run", code="x = 6 * 7; x")["value"] == 42
        assert "PermissionError" in post(f"{session}/run", code="open('/app/tools.py')")["error"]
        paused = post(f"{session}/run", code="pay(x)")
        assert paused["status"] == "paused"
        ((sandbox,),) = database.rows(journal, "SELECT sandbox FROM runs")
        assert "landlock" in json.loads(sandbox).values()

        podman("stop", "--time=90", name)
        assert podman("inspect", "--type=container", "--format={{.State.ExitCode}}", name) == "0"
        podman("rm", name)  # so that only the database has the session
        start()
        approve = [call["id"] for call in paused["pending"]]
        assert post(f"{session}/resume", approve=approve)["value"] == "receipt 42"
        assert inside("cat", "/home/enactor/paid") == "42"
