"""One connection from the code, which may send anything: one request in, one response out."""

import contextlib
import socket
from collections.abc import Callable
from typing import Any

import h11

from enactor.sandbox._contract import CallRequest
from enactor.sandbox._proxy.certificates import authority
from enactor.workspace import FAILED, GET, MAX_REQUEST, OWN_HEADERS, SEND, Refused, Rules, is_read

# Takes a call, and a function that shows the client a sign of life. Gives a response or an error.
Ask = Callable[[CallRequest, Callable[[], None]], dict[str, Any] | str]
_CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
_MAX_REASON = 500


class Client:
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
