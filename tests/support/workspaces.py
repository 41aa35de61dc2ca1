"""Sessions in a workspace in each tier, as this user and, under root, as an ordinary one."""

import contextlib

import pytest

from enactor import Limits, Session, Workspace
from tests.support.machines import MACHINES, fork_server, use

_MACHINES = {
    "best": MACHINES["this"],
    "best-unprivileged": "limit_capabilities(1 << 31)",  # SETFCAP lets root map itself
    "landlock": MACHINES["docker"],
    "landlock-unprivileged": MACHINES["ubuntu-24.04"],
}
BOTH_TIERS = pytest.mark.parametrize("server", ["best", "landlock"], indirect=True)
ONE_TIER = pytest.mark.parametrize("server", ["best"], indirect=True)


@pytest.fixture(scope="module", params=_MACHINES)
def server(request, tmp_path_factory):
    with fork_server(tmp_path_factory.mktemp("boot"), _MACHINES[request.param]) as server:
        yield server


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "my données").mkdir()
    return path


@pytest.fixture
def work(server, folder, monkeypatch):
    """Opens a session in `folder`."""
    use(monkeypatch, server)
    with contextlib.ExitStack() as stack:

        def start(read_only=False, skills=None, expose=(), **limits):
            workspace = Workspace(folder, read_only=read_only, expose=expose)
            session = Session(workspace=workspace, limits=Limits(**limits), skills=skills)
            return stack.enter_context(session)

        yield start


def value(session, code):
    result = session.run(code)
    assert result.status == "ok", str(result)
    return result.value
