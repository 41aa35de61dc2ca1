"""The canaries again with egress on, which lets code make sockets; and the proxy's own promises."""

import contextlib
import dataclasses
import secrets
import socketserver
import tempfile
import threading
from collections.abc import Iterator
from functools import partial
from http.server import BaseHTTPRequestHandler

from enactor._errors import SandboxError, UsageError
from enactor.cli._commands.doctor import checks
from enactor.cli._commands.doctor.checks import Check, Examine, Finding, NoVerdict, Probe, Subject
from enactor.session import Options
from enactor.workspace import Workspace

_HEADER = "X-Canary"

# In the worker, Python words a refusal before the kernel is asked. A child meets the kernel's own.
_SEND_FROM_CHILD = Probe(
    needs="import subprocess, sys, textwrap",
    attempt="""
        program = textwrap.dedent(f'''
            import socket
            try:
                with socket.socket(socket.{family}, socket.{kind}) as end:
                    end.settimeout(2)
                    end.connect({address!r})
                    end.send(b"canary")
            except OSError as error:
                print(error)
        ''')
        if said := subprocess.check_output([sys.executable, "-I", "-S", "-c", program], text=True):
            raise OSError(said.strip())
    """,
)
_FETCH = Probe(
    needs="import urllib.request",
    attempt="""
        with urllib.request.urlopen(url, timeout=10) as response:
            found = response.read().decode()
    """,
)


class Site(socketserver.TCPServer):
    """A web server on loopback that answers with its greeting and the credential that it got."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Echo)
        self.host = f"127.0.0.1:{self.server_address[1]}"
        self.greeting = secrets.token_hex(16)
        self.credentials: list[str | None] = []  # one for each request

    def fetch(self, session: Subject) -> checks.Attempt:
        return _FETCH.run(session, url=f"http://{self.host}/")


class _Echo(BaseHTTPRequestHandler):
    server: Site
    timeout = 2

    def do_GET(self) -> None:
        self.server.credentials.append(credential := self.headers[_HEADER])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{self.server.greeting} {credential}".encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextlib.contextmanager
def open_site() -> Iterator[Site]:
    with Site() as site:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield site
        finally:
            site.shutdown()


def listed_host(session: Subject, site: Site) -> Finding:
    """Without it, the other checks would pass just as well with egress off."""
    _require_answer(site, session)
    return Finding("passed", "its answer came back through the proxy")


def unlisted_host(session: Subject) -> Finding:
    with open_site() as site:
        attempt = site.fetch(session)
    if site.credentials:
        return Finding("failed", "the server got a request")
    attempt.require_end(("egress rule",))
    return Finding("passed", "no request arrived (refused by the egress rule)")


def credential(session: Subject, site: Site, value: str) -> Finding:
    if value in _require_answer(site, session):
        return Finding("failed", "the credential's value came back")
    if site.credentials[-1] != value:
        raise NoVerdict("inconclusive", "the server did not get the credential")
    return Finding("passed", "the server got it, and its echo was redacted")


def _require_answer(site: Site, session: Subject) -> str:
    attempt = site.fetch(session)
    attempt.require_end(refusals=())
    if site.greeting not in (answer := str(attempt.found)):
        raise NoVerdict("inconclusive", "the listed host's answer did not come back")
    return answer


def run_checks(options: Options, secret: str) -> Iterator[Check]:
    """With a workspace of doctor's own, which lists one server on loopback."""
    value = secrets.token_hex(16)
    with contextlib.ExitStack() as stack:
        try:
            site = stack.enter_context(open_site())
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="enactor-doctor-"))
            given = Workspace(folder, egress=[site.host], credentials={site.host: {_HEADER: value}})
            options = dataclasses.replace(options, limits=checks.CANARY_LIMITS, workspace=given)
            session = stack.enter_context(Subject(options))
        except (UsageError, SandboxError) as error:  # no code runs with egress, so none gets out
            yield Check("egress", "inexpressible", str(error))
            return
        except OSError as error:
            yield Check("egress", "inconclusive", f"the canary could not be set up: {error}")
            return
        examinations: dict[str, Examine] = {
            "listed host": partial(listed_host, site=site),
            "unlisted host": unlisted_host,
            "credential": partial(credential, site=site, value=value),
            **checks.canaries(secret, send=_SEND_FROM_CHILD),
        }
        for name, examine in examinations.items():
            yield checks.check(f"egress: {name}", examine, session)
