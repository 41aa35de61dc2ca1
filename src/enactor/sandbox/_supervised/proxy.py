"""The proxy that code talks to. It turns requests into calls, and knows no credential.

It listens inside the sandbox's network or, where there is none, is handed each connection by the
supervisor. It ends TLS with a throwaway authority that only this process's sandboxes trust.
"""

import contextlib
import datetime
import os
import select
import socket
import ssl
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import h11
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    PrivateFormat,
)

from enactor.guest.wire import control
from enactor.guest.wire.values import decode
from enactor.sandbox._contract import CallRequest
from enactor.workspace import (
    FAILED,
    GET,
    MAX_REQUEST,
    OWN_HEADERS,
    SEND,
    Refused,
    Rules,
    as_address,
    is_read,
)

_LIFE = datetime.timedelta(days=3650)  # a paused session may wait for long; the key dies with us

_CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
_MAX_REASON = 500

_MAX_CLIENTS = 32  # each has a thread; further ones wait in the listener's backlog
_BEAT = 0.5  # seconds between signs of life
_BEATS_AT_REST = 6  # frozen code needs only one unread, and may stay frozen for days


class CertificateAuthority:
    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name("Enactor egress proxy")
        self._contexts: dict[str, ssl.SSLContext] = {}
        signs_only = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        is_authority = x509.BasicConstraints(ca=True, path_length=0)
        self.pem = self._issue(self._name, self._key, [is_authority, signs_only]).decode()

    def context_for(self, host: str) -> ssl.SSLContext:
        """For the server's side of a connection to `host`."""
        if host not in self._contexts:
            key, address = ec.generate_private_key(ec.SECP256R1()), as_address(host)
            name = x509.IPAddress(address) if address else x509.DNSName(host)
            pem = self._issue(_name(host[-64:]), key, [x509.SubjectAlternativeName([name])])
            # `ssl` loads only from a path, and some builds of CPython lack `os.memfd_create`.
            password = os.urandom(32).hex().encode()
            encryption = BestAvailableEncryption(password)
            pem += key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, encryption)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            with tempfile.NamedTemporaryFile(buffering=0) as file:
                file.write(pem)
                context.load_cert_chain(file.name, password=password)
            self._contexts[host] = context
        return self._contexts[host]

    def _issue(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, facts: list[x509.ExtensionType]
    ) -> bytes:
        now, public = datetime.datetime.now(datetime.UTC), key.public_key()
        builder = x509.CertificateBuilder(
            self._name, subject, public, x509.random_serial_number(), now - _LIFE, now + _LIFE
        )
        for fact in facts:
            builder = builder.add_extension(fact, critical=key is self._key)
        for identifier in (
            x509.SubjectKeyIdentifier.from_public_key(public),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            builder = builder.add_extension(identifier, critical=False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)


@cache
def authority() -> CertificateAuthority:
    return CertificateAuthority()


def _name(common: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common)])


# Takes a call, and a function that shows the client a sign of life. Gives a response or an error.
Ask = Callable[[CallRequest, Callable[[], None]], dict[str, Any] | str]


class ProxyConnection:
    def __init__(self, peer: socket.socket, rules: Rules, ask: Ask) -> None:
        self._peer, self._rules, self._ask = peer, rules, ask
        self._http = h11.Connection(h11.SERVER)

    def serve(self) -> None:
        try:
            with contextlib.suppress(OSError, h11.LocalProtocolError):  # it left
                try:
                    self._respond(self._answer())
                except h11.RemoteProtocolError:
                    self._respond(str(Refused("the proxy takes only well-formed HTTP/1.1")))
        finally:
            self._peer.close()

    def _answer(self) -> dict[str, Any] | str:
        request, body = self._read()
        origin = ""
        if request.method == b"CONNECT":
            origin = f"https://{request.target.decode()}"
            try:
                host = self._rules.check(origin).host
            except Refused:  # the gate refuses it too, and keeps a record
                return self._ask(_call("GET", origin, {}, b""), lambda: None)
            self._peer.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            self._peer = authority().context_for(host).wrap_socket(self._peer, server_side=True)
            self._http = h11.Connection(h11.SERVER)
            request, body = self._read()
            if not request.target.startswith(b"/"):
                return str(Refused("a request in a tunnel must be for a path"))
        if body is None:
            return str(Refused(f"the body is larger than {MAX_REQUEST // 2**20} MB"))
        url = origin + request.target.decode()
        call = _call(request.method.decode(), url, _headers(request), body)
        return self._ask(call, self._keep_waiting)

    def _keep_waiting(self) -> None:
        """Or the client's own timeout would end its wait for a write that then goes ahead."""
        if self._http.their_http_version == b"1.1":
            self._peer.sendall(_CONTINUE)

    def _read(self) -> tuple[h11.Request, bytes | None]:
        """A body that is too large is read and dropped, so that the client hears why."""
        request, body, size = None, bytearray(), 0
        while not isinstance(event := self._http.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                self._http.receive_data(self._peer.recv(1 << 16))
            elif isinstance(event, h11.Request):
                request = event
                if self._http.they_are_waiting_for_100_continue:
                    self._peer.sendall(_CONTINUE)
            elif isinstance(event, h11.Data):
                size += len(event.data)
                body += event.data if size <= MAX_REQUEST else b""
            else:
                raise ConnectionAbortedError
        assert request
        return request, bytes(body) if size <= MAX_REQUEST else None

    def _respond(self, answer: dict[str, Any] | str) -> None:
        response = _failure(answer) if isinstance(answer, str) else answer
        fields = [(name, value.encode("latin-1")) for name, value in response["headers"]]
        fields.append(("Connection", b"close"))  # a checkpoint must not inherit a live connection
        if not any(name.lower() == "content-length" for name, _ in fields):
            fields.append(("Content-Length", b"%d" % len(response["body"])))
        reason = response["reason"].encode("latin-1", "replace")
        head = h11.Response(status_code=response["status"], reason=reason, headers=fields)
        self._peer.sendall(self._http.send(head) or b"")
        self._peer.sendall(self._http.send(h11.Data(data=response["body"])) or b"")


def _headers(request: h11.Request) -> dict[str, str]:
    headers: dict[str, str] = {}
    for key, data in request.headers:
        name, value = key.decode(), data.decode("latin-1")
        if name not in OWN_HEADERS:
            joint = "; " if name == "cookie" else ", "
            headers[name] = headers[name] + joint + value if name in headers else value
    return headers


def _call(method: str, url: str, headers: dict[str, str], body: bytes) -> CallRequest:
    arguments: dict[str, Any] = {"method": method, "url": url, "headers": headers}
    size = len(url) + len(str(headers)) + len(body)
    if is_read(method, headers) and not body:
        return CallRequest(GET, [], arguments, 0, size)
    try:
        arguments["body"] = body.decode()  # so that an approver can read it
    except UnicodeDecodeError:
        arguments["body"] = body
    return CallRequest(SEND, [], arguments, 0, size)


def _failure(error: str) -> dict[str, Any]:
    """The words go in the status line too, which is all that most clients' exceptions show."""
    return {
        "status": 502 if FAILED in error else 403,
        "reason": "".join(c if " " <= c <= "~" else " " for c in error[:_MAX_REASON]),
        "headers": [["Content-Type", "text/plain; charset=utf-8"]],
        "body": f"{error}\n".encode(errors="replace"),
    }


@dataclass
class _Waiter:
    peer: socket.socket
    answered: threading.Event = field(default_factory=threading.Event)
    body: bytes | None = None


class Proxy:
    def __init__(
        self,
        listener: int,
        egress: Iterable[str],
        wake: Callable[[], None],
        is_frozen: Callable[[], bool],
    ) -> None:
        self._listener = socket.socket(fileno=listener)
        self._listener.set_inheritable(False)
        self._listener.setblocking(True)
        self._rules, self._wake, self._is_frozen = Rules(egress), wake, is_frozen
        self._changed = threading.Condition()  # guards all below
        self._peers: set[socket.socket] = set()
        self._waiters: dict[CallRequest, _Waiter] = {}
        self._queue: deque[CallRequest] = deque()
        self._is_closed = False
        _start(self._accept)

    def take(self) -> CallRequest | None:
        """The next request that somebody still waits for."""
        with self._changed:
            while self._queue:
                waiter = self._waiters.get(request := self._queue.popleft())
                if waiter and not _has_left(waiter.peer):
                    return request
                self.reply(request, None)
        return None

    def reply(self, request: CallRequest, body: bytes | None) -> None:
        with self._changed:
            if waiter := self._waiters.pop(request, None):
                waiter.body = body
                waiter.answered.set()

    def hang_up(self) -> None:
        """The code was killed, so nothing that it had begun to ask may go ahead."""
        with self._changed:
            for peer in self._peers:
                with contextlib.suppress(OSError):
                    peer.shutdown(socket.SHUT_RDWR)
            for request in list(self._waiters):
                self.reply(request, None)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self.hang_up()
            self._changed.notify()
            with contextlib.suppress(OSError):
                self._listener.shutdown(socket.SHUT_RDWR)  # ends a waiting `accept`

    def _accept(self) -> None:
        with self._listener:
            while not self._is_closed:
                try:
                    self._admit(self._next_peer())
                except OSError:  # closed, or out of descriptors for now
                    with self._changed:
                        self._changed.wait_for(lambda: self._is_closed, _BEAT)

    def _next_peer(self) -> socket.socket:
        if self._listener.family == socket.AF_INET:
            return self._listener.accept()[0]
        if not (fds := control.receive(self._listener, max_fds=1).get("fds")):
            raise ConnectionAbortedError
        os.set_inheritable(fds[0], False)
        return socket.socket(fileno=fds[0])

    def _admit(self, peer: socket.socket) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._is_closed or len(self._peers) < _MAX_CLIENTS)
            if self._is_closed:
                peer.close()
            else:
                self._peers.add(peer)
                _start(partial(self._serve, peer))

    def _serve(self, peer: socket.socket) -> None:
        try:
            with contextlib.suppress(OSError):
                peer.setblocking(True)
                if peer.family == socket.AF_INET:
                    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                # A duplicate, since TLS takes over the socket that it is given.
                ProxyConnection(peer.dup(), self._rules, partial(self._ask, peer)).serve()
        finally:
            with self._changed:
                self._peers.remove(peer)
                peer.close()
                self._changed.notify()

    def _ask(self, peer: socket.socket, request: CallRequest, beat: Callable[[], None]) -> Any:
        with self._changed:
            if self._is_closed:
                raise ConnectionAbortedError
            waiter = self._waiters[request] = _Waiter(peer)
            self._queue.append(request)
        self._wake()
        unheard = 0
        while not waiter.answered.wait(_BEAT):
            unheard = unheard + 1 if self._is_frozen() else 0
            if unheard <= _BEATS_AT_REST:
                # Even if it has left, it keeps its place, which bounds the calls in flight.
                with contextlib.suppress(OSError):
                    beat()
        if waiter.body is None:
            raise ConnectionAbortedError
        return decode(waiter.body)


def _has_left(peer: socket.socket) -> bool:
    poller = select.poll()
    # A container's relay closes a connection whole, which shows on a Mac too.
    poller.register(peer, getattr(select, "POLLRDHUP", select.POLLHUP))
    return bool(poller.poll(0))


def _start(work: Callable[[], None]) -> None:
    threading.Thread(target=work, name="enactor-egress", daemon=True).start()
