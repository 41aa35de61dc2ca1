"""The allow-list, the credentials, a URL's one spelling, and a request's name at the gate."""

import ipaddress
import re
import string
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from enactor._errors import UsageError

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
# They describe one connection or the framing on it, so only the proxy may set them.
OWN_HEADERS = frozenset(
    {"host", "connection", "keep-alive", "content-length", "transfer-encoding", "te", "trailer"}
    | {"upgrade", "expect", "proxy-connection", "proxy-authorization", "accept-encoding"}
)
_PORTS = {"http": 80, "https": 443}
_URL = re.compile(
    r"(?:(?P<scheme>https?)://)?(?P<host>\[[0-9a-f:.]+\]|[\w-]+(?:\.[\w-]+)*)\.?"
    r"(?::(?P<port>[0-9]{1,5}))?(?P<target>[/?][!-~]*)?",
    re.IGNORECASE | re.ASCII,
)
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_UNRESERVED = frozenset(string.ascii_letters + string.digits + "-._~")
_MAX_HOST, _MAX_URL = 253, 16_384

GET, SEND = "http_get", "http_send"
# Many servers take the method from one of these, so a GET that has one may write.
_OVERRIDES = frozenset({"x-http-method-override", "x-http-method", "x-method-override"})


class Refused(Exception):
    """A request that the rules do not allow. Nothing was sent."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"Refused by the workspace's egress rule: {reason}.")


@dataclass(frozen=True)
class Url:
    scheme: str
    host: str  # in lower case, with no brackets or final dot
    port: int
    target: str

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _PORTS[self.scheme] else f"{host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{self.target}"


@dataclass(frozen=True)
class _Entry:
    scheme: str | None
    host: str
    port: int | None

    def allows(self, url: Url) -> bool:
        port = self.port or _PORTS[url.scheme]
        return (self.scheme or url.scheme, self.host, port) == (url.scheme, url.host, url.port)

    def covers(self, url: Url) -> bool:
        """As a key of `credentials`, where a bare host stands for each of its listed ports."""
        return self.allows(url) if self.scheme or self.port else self.host == url.host

    def urls(self) -> list[Url]:
        schemes = [self.scheme] if self.scheme else _PORTS
        return [Url(scheme, self.host, self.port or _PORTS[scheme], "/") for scheme in schemes]


class Rules:
    def __init__(
        self, egress: Iterable[str], credentials: Mapping[str, Mapping[str, str]] | None = None
    ) -> None:
        self._listed = tuple(egress)
        self._entries = [_entry("egress", text) for text in self._listed]
        self._credentials: dict[_Entry, dict[str, str]] = {}
        if not isinstance(credentials, Mapping | None):
            raise UsageError("A workspace's credentials must be {host: {header: value}}.")
        for host, headers in (credentials or {}).items():
            key = _entry("credentials", host)
            if not any(key.covers(url) for entry in self._entries for url in entry.urls()):
                raise UsageError(f"There are credentials for {host}, so add it to `egress`.")
            self._credentials.setdefault(key, {}).update(_checked_headers(host, headers))

    @property
    def secrets(self) -> list[str]:
        return [value for headers in self._credentials.values() for value in headers.values()]

    def check(self, text: str) -> Url:
        """The URL as it will be requested, or `Refused`."""
        url = parse_url(text)
        if not any(entry.allows(url) for entry in self._entries):
            listed = ", ".join(self._listed)
            raise Refused(f"{url.scheme}://{url.authority} is not listed (allowed: {listed})")
        return url

    def check_address(self, url: Url, address: Address) -> None:
        """Whoever controls a name's records must not be able to point it at this network."""
        itself = Url(url.scheme, str(address), url.port, url.target)
        is_listed = any(entry.allows(itself) for entry in self._entries)
        is_meant = url.host == "localhost" and address.is_loopback
        if not (is_listed or is_meant or _is_public(address)):
            raise Refused(
                f"{url.host} resolves to the private address {itself.authority}, "
                "which is not itself listed"
            )

    def credentials_for(self, url: Url, addresses: Iterable[Address]) -> dict[str, str]:
        headers: dict[str, str] = {}
        for key in sorted(self._credentials, key=lambda key: bool(key.scheme or key.port)):
            if key.covers(url):
                headers |= self._credentials[key]
        if headers and url.scheme == "http" and not all(each.is_loopback for each in addresses):
            in_clear = (e for e in self._entries if e.scheme == "http" or e.port == _PORTS["http"])
            if not any(entry.allows(url) for entry in in_clear):
                raise Refused(
                    f"the credentials of {url.host} are not sent in clear unless "
                    f"http://{url.authority} is listed; use https"
                )
        return headers


def parse_url(text: str) -> Url:
    """Strict, so that a policy, this module and a server cannot each read another URL in it."""
    parts = _split(text.partition("#")[0])
    if parts is None or parts[0].scheme is None:
        raise Refused("only a plain http(s)://host[:port]/path, with no user name, can be reached")
    entry, target = parts
    path, mark, query = target.partition("?")
    assert entry.scheme
    port = entry.port or _PORTS[entry.scheme]
    return Url(entry.scheme, entry.host, port, _normal_path(path) + mark + query)


def as_address(host: str) -> Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _split(text: str) -> tuple[_Entry, str] | None:
    if len(text) > _MAX_URL or not (found := _URL.fullmatch(text)):
        return None
    host, port = found["host"].lower(), found["port"] and int(found["port"])
    if host.startswith("[") or _NUMBER.fullmatch(host.rpartition(".")[2]):
        if (address := as_address(host.strip("[]"))) is None:  # such as 0x7f.1
            return None
        host = str(address)
    if len(host) > _MAX_HOST or (port is not None and not 0 < int(port) < 2**16):
        return None
    scheme = found["scheme"] and found["scheme"].lower()
    return _Entry(scheme, host, int(port) if port else None), found["target"] or ""


def _normal_path(path: str) -> str:
    def unescape(escape: re.Match[str]) -> str:
        character = chr(int(escape[1], 16))
        return character if character in _UNRESERVED else escape[0]

    # A stray % is escaped first, or it could form a new escape with what is unescaped after it.
    path = re.sub(r"%(?![0-9a-fA-F]{2})", "%25", path)
    given = re.sub(r"%([0-9a-fA-F]{2})", unescape, path).split("/")[1:]
    kept: list[str] = []
    for segment in given:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    return "/" + "/".join([*kept, ""] if given and given[-1] in (".", "..") else kept)


def _entry(option: str, text: object) -> _Entry:
    parts = _split(text) if isinstance(text, str) else None
    if parts is None or parts[1] not in ("", "/"):
        shown = "an entry with a user name" if "@" in str(text) else repr(text)
        raise UsageError(
            f"A workspace's {option} cannot have {shown}. Give a host in ASCII, with no wildcard "
            'or path: "api.example.com", "127.0.0.1:8123" or "https://api.example.com".'
        )
    return parts[0]


def _checked_headers(host: str, headers: object) -> dict[str, str]:
    """No message quotes what may be a secret."""
    if not isinstance(headers, Mapping):
        raise UsageError(f"The credentials for {host} must be {{header: value}}.")
    for name, value in headers.items():
        if not isinstance(name, str) or not TOKEN.fullmatch(name):
            raise UsageError(f"The credentials for {host} have a key that is not a header's name.")
        if name.lower() in OWN_HEADERS:
            raise UsageError(f"The credentials for {host} cannot set {name}: the proxy sets it.")
        if not isinstance(value, str) or not re.fullmatch(r"[!-~]([ -~]*[!-~])?", value):
            raise UsageError(
                f"The {name} credential for {host} must be printable ASCII text, not empty, "
                "with no line break and no space at either end."
            )
    return {name.lower(): value for name, value in headers.items()}


def _is_public(address: Address) -> bool:
    if isinstance(address, ipaddress.IPv6Address):
        inner = address.ipv4_mapped or address.sixtofour
        if address in ipaddress.IPv6Network("64:ff9b::/96"):  # NAT64
            inner = ipaddress.IPv4Address(address.packed[-4:])
        if inner:
            return _is_public(inner)
        if address.is_site_local:
            return False
    return address.is_global and not (address.is_multicast or address.is_reserved)


def is_read(method: str, headers: Mapping[str, str]) -> bool:
    names = (name.replace("_", "-") for name in headers)
    return method in ("GET", "HEAD") and _OVERRIDES.isdisjoint(names)
