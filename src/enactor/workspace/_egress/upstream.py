"""The real request: one connection to an address that was checked, and no redirect followed.

Credentials are taken out of what the server sends back.
"""

import base64
import contextlib
import ipaddress
import re
import socket
import ssl
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import h11

from enactor.workspace._egress.rules import OWN_HEADERS, Address, Rules, Url, as_address

MAX_REQUEST = 8 * 2**20
MAX_RESPONSE = 32 * 2**20
SECONDS = 55  # for the whole exchange, so that it ends before the gate gives the call up
FAILED = "The egress proxy got no usable answer"
_CONNECT_SECONDS = 10
_TOO_LARGE = f"the response is larger than the limit of {MAX_RESPONSE // 2**20} MB"

_MARK = b"[redacted]"
_SHORTEST = 6  # a shorter value, such as a version number, occurs in innocent text


class Failed(Exception):
    def __init__(self, url: Url, cause: str) -> None:
        super().__init__(f"{FAILED} from {url.authority}: {cause}.")


class _Unusable(Exception):
    """A response that cannot be passed on."""


def resolve(host: str, port: int) -> list[Address]:
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(ipaddress.ip_address(each[4][0]) for each in found))


def connect(address: Address, port: int) -> socket.socket:
    return socket.create_connection((str(address), port), _CONNECT_SECONDS)


class Upstream:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._redactor = Redactor(rules.secrets)

    def request(
        self, method: str, text: str, headers: Mapping[str, str], body: bytes
    ) -> dict[str, Any]:
        """The response as plain data, free of credentials. Raises `Refused` or `Failed`."""
        url, deadline = self._rules.check(text), time.monotonic() + SECONDS
        addresses = self._addresses(url)
        sent = {"host": url.authority, "accept-encoding": "identity", "connection": "close"}
        sent |= {name: value for name, value in headers.items() if name not in OWN_HEADERS}
        sent |= self._rules.credentials_for(url, addresses)
        if body or method in ("POST", "PUT", "PATCH"):
            sent["content-length"] = str(len(body))
        fields = [(name.title().encode(), value.encode("latin-1")) for name, value in sent.items()]
        request = h11.Request(method=method, target=url.target, headers=fields)
        with self._open(url, addresses, deadline) as peer:
            try:
                return self._pass_on(method, *_exchange(peer, request, body, deadline))
            except (h11.ProtocolError, zlib.error):  # their words may quote a credential
                cause = "the response is malformed or cut short"
            except (OSError, _Unusable) as error:
                cause = str(error)
        raise Failed(url, f"{cause}; the request was sent")

    def _addresses(self, url: Url) -> list[Address]:
        try:
            literal = as_address(url.host)
            addresses = [literal] if literal else resolve(url.host, url.port)
        except (OSError, UnicodeError) as error:
            raise Failed(url, f"its name does not resolve ({error})") from None
        for address in addresses:
            self._rules.check_address(url, address)
        return addresses

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    def _open(self, url: Url, addresses: list[Address], deadline: float) -> socket.socket:
        cause = "it has no address"
        for address in addresses:
            try:
                _time_left(deadline)
                peer = connect(address, url.port)
                if url.scheme == "http":
                    return peer
                with peer:
                    return self._tls.wrap_socket(peer, server_hostname=url.host)
            except ssl.SSLCertVerificationError as error:
                cause = f"its certificate is not trusted ({error.verify_message})"
            except OSError as error:
                cause = f"cannot connect ({error})"
        raise Failed(url, cause)

    def _pass_on(self, method: str, response: h11.Response, body: bytes) -> dict[str, Any]:
        def text(data: bytes) -> str:
            return self._redactor.clean(data).decode("latin-1")

        # A credential could hide in a compressed body, so none leaves here compressed.
        codings = b",".join(v for name, v in response.headers if name == b"content-encoding")
        for coding in reversed(codings.lower().replace(b",", b" ").split()):
            body = _inflate(body, coding) if body and coding != b"identity" else body
        dropped = OWN_HEADERS | {"content-encoding"}
        dropped -= {"content-length"} if method == "HEAD" else set()
        return {
            "status": response.status_code,
            "reason": text(response.reason),
            "headers": [
                [name.decode(), text(value)]
                for name, value in response.headers.raw_items()
                if name.decode().lower() not in dropped and text(name) == name.decode()
            ],
            "body": self._redactor.clean(body),
        }


def _exchange(
    peer: socket.socket, request: h11.Request, body: bytes, deadline: float
) -> tuple[h11.Response, bytes]:
    http = h11.Connection(h11.CLIENT)
    for part in (request, h11.Data(data=body), h11.EndOfMessage()):
        peer.settimeout(_time_left(deadline))
        peer.sendall(http.send(part) or b"")
    response, content = None, bytearray()
    while not isinstance(event := http.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            peer.settimeout(_time_left(deadline))
            http.receive_data(peer.recv(1 << 16))
        elif isinstance(event, h11.Response):
            response = event
        elif isinstance(event, h11.Data):
            content += event.data
            if len(content) > MAX_RESPONSE:
                raise _Unusable(_TOO_LARGE)
        elif not isinstance(event, h11.InformationalResponse):
            raise _Unusable("the connection was closed")
    assert response
    return response, bytes(content)


def _inflate(data: bytes, coding: bytes) -> bytes:
    if coding not in (b"gzip", b"x-gzip", b"deflate"):
        raise _Unusable("the response is in an encoding that was not asked for")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # with a gzip or a zlib header
    content = inflater.decompress(data, MAX_RESPONSE + 1)
    if len(content) > MAX_RESPONSE:
        raise _Unusable(_TOO_LARGE)
    if not inflater.eof or inflater.unused_data:
        raise zlib.error
    return content


def _time_left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError("timed out")
    return left


class Redactor:
    """Finds each secret as it is, escaped for JSON, URLs or HTML, and in base64."""

    def __init__(self, values: Iterable[str]) -> None:
        secrets = {part for value in values for part in _parts(value) if len(part) >= _SHORTEST}
        self._patterns = [
            re.compile(pattern.encode())
            for secret in sorted(secrets, key=lambda secret: (-len(secret), secret))
            for pattern in ("".join(map(_spellings, secret)), *map(re.escape, _in_base64(secret)))
        ]

    def clean(self, data: bytes) -> bytes:
        for pattern in self._patterns:
            data = pattern.sub(_MARK, data)
        return data


def _parts(value: str) -> Iterator[str]:
    """A server may echo just the token of `Bearer token`, a cookie's value, or a password."""
    yield value
    scheme, _, token = value.partition(" ")
    yield token
    yield from re.findall(r"=\"?([^\s;,\"]+)", value)
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            pair = base64.b64decode(token).decode()
            user, _, password = pair.partition(":")
            yield from (pair, password or user)


def _spellings(character: str) -> str:
    if character.isalnum():
        return character
    code = ord(character)
    named = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;", " ": r"\+"}
    escapes = [f"%{code:02x}", rf"\\u{code:04x}", f"&#{code};", f"&#x{code:x};"]
    escapes += [named[character]] if character in named else []
    return rf"(?i:{'|'.join(escapes)}|\\?{re.escape(character)})"


def _in_base64(secret: str) -> set[str]:
    """At each alignment, the characters that do not depend on what surrounds the secret."""
    data = secret.encode()
    return {
        encode(bytes(shift) + data)[(shift * 8 + 5) // 6 : (shift + len(data)) * 8 // 6].decode()
        for shift in range(3)
        for encode in (base64.b64encode, base64.urlsafe_b64encode)
    }
