"""A real Ray cluster that stays on loopback: a head that runs no code, and nodes that do.

Each node is this file run as a program, and not `ray start`. That always starts the dashboard's
process, which asks cloud metadata addresses who it is even with the dashboard and usage stats off.
"""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

LOOPBACK = "127.0.0.1"
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # On any system, this has Ray take loopback for its address, in place of finding a route out.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AUTH_MODE": "token",
}
_SYSTEM_CONFIG = {
    # A killed node refuses at once, so it is soon found dead. A slow one still gets 10 s a check.
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 300,
    "enable_worker_prestart": False,
    "enable_metrics_collection": False,
    "memory_monitor_refresh_ms": 0,
}


class Node:
    def __init__(self, folder, environment, address):
        with open(folder / "nodes.log", "ab") as log:
            self._popen = subprocess.Popen(
                [sys.executable, "-P", __file__, str(folder), address],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
                start_new_session=True,
            )
        self._log = folder / "nodes.log"

    def wait_until_up(self):
        line = self._popen.stdout.readline()
        assert line, self._log.read_text()
        self.id, self.address, self.sockets = json.loads(line)

    def processes(self):
        root = psutil.Process(self._popen.pid)
        return [root, *root.children(recursive=True)]

    def kill(self):
        """Parents first, so that none lives to report the death of a child."""
        if self._popen.poll() is None:
            for process in self.processes():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        self._popen.stdin.close()
        self._popen.stdout.close()
        self._popen.wait()


class Cluster:
    """While it is open, this process's environment leads to it."""

    def __init__(self, size=2):
        self.size, self.nodes, self._started = size, {}, []

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            # Short, since the paths of Ray's sockets may have only 107 bytes.
            self.folder = Path(tempfile.mkdtemp(prefix="er", dir="/tmp"))
            stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
            self.folder.chmod(0o711)
            self.scratch = self.folder / "t"
            self.scratch.mkdir()
            self.token = self.folder / "token"
            self.token.write_text(secrets.token_hex(32))
            stack.callback(_set_environment, dict(os.environ))
            os.environ.update(_SETTINGS, RAY_AUTH_TOKEN_PATH=str(self.token))
            for name in ("RAY_ADDRESS", "RAY_AUTH_TOKEN", "RAY_REDIS_ADDRESS"):
                os.environ.pop(name, None)
            self._environment = os.environ | {"TMPDIR": str(self.scratch)}
            self.head = Node(self.folder, self._environment, "")
            stack.callback(self.head.kill)
            stack.callback(lambda: [node.kill() for node in self._started])
            self.head.wait_until_up()
            os.environ["RAY_ADDRESS"] = self.head.address
            self.refill()
            import ray  # only now, since it reads the environment as it loads

            stack.callback(ray.shutdown)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def refill(self):
        missing = range(self.size - len(self.nodes))
        started = [Node(self.folder, self._environment, self.head.address) for _ in missing]
        self._started += started
        for node in started:
            node.wait_until_up()
            self.nodes[node.id] = node

    def kill(self, node_id):
        self.nodes.pop(node_id).kill()


def _set_environment(variables):
    for name in [name for name in os.environ | variables if name.startswith("RAY_")]:
        os.environ.pop(name, None)
        if name in variables:
            os.environ[name] = variables[name]


def _be_a_node(folder, address):
    """Until its input ends, as it does when the process that started it dies."""
    from ray._private.node import Node as RayNode
    from ray._private.parameter import RayParams

    class WithoutDashboard(RayNode):
        def start_api_server(self, **options):
            pass

    report, is_head = os.fdopen(os.dup(1), "w"), not address
    os.dup2(2, 1)
    parameters = RayParams(
        node_ip_address=LOOPBACK,
        gcs_address=address or None,
        temp_dir=folder,
        # Nodes that start together would pick the same names.
        raylet_socket_name=f"{folder}/raylet{os.getpid()}",
        plasma_store_socket_name=f"{folder}/plasma{os.getpid()}",
        num_cpus=0 if is_head else 1,
        num_gpus=0,
        resources={"TPU": 0},  # a TPU, if found, is looked up at a metadata address
        object_store_memory=80 * 2**20,
        plasma_directory=folder,
        min_worker_port=0,
        max_worker_port=0,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        _system_config=_SYSTEM_CONFIG if is_head else None,
    )
    node = WithoutDashboard(parameters, head=is_head)
    sockets = [node.raylet_socket_name, node.plasma_store_socket_name]
    print(json.dumps([node.node_id, node.gcs_address, sockets]), file=report, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _be_a_node(*sys.argv[1:])
