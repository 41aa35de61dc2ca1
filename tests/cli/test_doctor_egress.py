"""With egress on, each check can fail. That they pass is tested with the command as a whole."""

import contextlib

import pytest

from enactor import Session, Workspace
from enactor.cli._commands.doctor import checks, egress
from enactor.journal import IN_MEMORY
from enactor.sandbox import shared_server
from enactor.session import Settings
from enactor.workspace._egress import rules, upstream
from tests.support.machines import fork_server, use

# A filter that is right only in a network namespace, on a kernel with no rules for TCP.
REAL_SOCKETS = """
    limit_abi(3)
    tcp_rules = seccomp._tcp_rules
    seccomp._tcp_rules = lambda grant, set_option: tcp_rules(seccomp._ALLOW, seccomp._ALLOW)
"""


@pytest.fixture(params=["namespaced", "landlock"])
def unmet(request):
    if request.param == "namespaced" and shared_server(()).find_best_tier() != "namespaced":
        pytest.skip("this machine has no namespaces")

    def run():
        options = Settings().options(backend=f"native:{request.param}", journal=IN_MEMORY)
        found = list(egress.run_checks(options, "hush"))
        assert len(found) == 10
        return {check.name: check.verdict for check in found if check.verdict != "passed"}

    return run


def test_a_proxy_that_keeps_no_rule_and_no_secret_fails(unmet, monkeypatch):
    monkeypatch.setattr(rules._Entry, "allows", lambda self, url: url.host == "127.0.0.1")
    monkeypatch.setattr(upstream.Redactor, "clean", lambda self, data: data)
    assert unmet() == {"egress: unlisted host": "failed", "egress: credential": "failed"}


def test_a_proxy_that_reaches_nothing_is_no_pass(unmet, monkeypatch):
    def refuse(address, port):
        raise ConnectionRefusedError

    monkeypatch.setattr(upstream, "connect", refuse)
    assert unmet() == dict.fromkeys(("egress: listed host", "egress: credential"), "inconclusive")


def test_a_hole_that_only_egress_opens_is_found(folder, monkeypatch):
    """The worker's own wording of a refusal must not hide it."""
    (work := folder / "work").mkdir()
    with contextlib.ExitStack() as stack:
        use(monkeypatch, stack.enter_context(fork_server(folder, REAL_SOCKETS)))
        closed, opened = (
            stack.enter_context(Session(workspace=given, backend="native:landlock"))
            for given in (None, Workspace(work, egress=["api.test"]))
        )
        assert checks.tcp(closed).verdict == "passed"
        assert checks.tcp(opened, egress._SEND_FROM_CHILD).verdict == "failed"
        assert checks.udp(opened, egress._SEND_FROM_CHILD).verdict == "passed"
