"""The user's address and credentials for a service, and where those may go."""

import base64
import contextlib
import re
from collections.abc import Mapping
from urllib.parse import parse_qsl

import httpx2

from enactor._errors import UsageError
from enactor.tools._headers import header_fault
from enactor.tools._openapi.document import Document, Unusable, mapping
from enactor.tools._secrets import Secrets

# By its end, since a result loses such a value: `X-Author` and `keywords` hold none.
_CREDENTIAL_NAME = re.compile(
    r"(key|token|secret|password|auth|authorization|authentication|credentials?|jwt|signature"
    r"|\bsig|sid|sess(ion)?([-_]?id)?)$",
    re.IGNORECASE,
)
# No argument sets these: they say who asks, of whom, by which method, or where the request ends.
_RESERVED = frozenset(
    {"accept", "accept-encoding", "authorization", "proxy-authorization", "cookie", "host"}
    | {"connection", "content-length", "content-type", "expect", "te", "transfer-encoding"}
    | {"upgrade", "x-http-method", "x-http-method-override", "x-method-override"}
)


def address(text: object) -> httpx2.URL | None:
    with contextlib.suppress(httpx2.InvalidURL, ValueError):
        url = httpx2.URL(str(text).strip())
        if url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) < 2**16:
            return url
    return None


def origin(url: httpx2.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def basic_auth(url: httpx2.URL) -> dict[str, str]:
    pair = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
    return {"authorization": f"Basic {pair}"} if url.userinfo else {}


class Access:
    """No message quotes a value, which may be a secret."""

    def __init__(
        self, base_url: object, headers: Mapping[str, str], spec_url: httpx2.URL | None
    ) -> None:
        self.base_url = None if base_url is None else address(base_url)
        if base_url is not None and not self.base_url:
            raise UsageError("base_url must be an address that starts with http:// or https://.")
        self.secrets, self._spec_url = Secrets(), spec_url
        self.headers = (basic_auth(self.base_url) if self.base_url else {}) | _checked(headers)
        pairs = (each.partition("=") for each in self.headers.get("cookie", "").split(";"))
        self._cookies = {name.strip(): value.strip() for name, _, value in pairs}
        self._query = dict(parse_qsl(self.base_url.query.decode()) if self.base_url else ())
        self._given = [*self.headers.items(), *self._query.items()]
        self._given += self._cookies.items()
        for value in self._cookies.values():
            self.secrets.note("cookie", value)
        for url in filter(None, (self.base_url, spec_url)):
            self._given += [("password", url.password), *basic_auth(url).items()]
            self._given += parse_qsl(url.query.decode())
        for name, value in self._given:
            self._note(name, value, is_credential=bool(_CREDENTIAL_NAME.search(name)))

    def note_schemes(self, document: Document) -> None:
        """The specification knows a key by its name, however that looks."""
        with contextlib.suppress(Unusable):
            components = mapping(document.root.get("components"), "")
            for scheme in mapping(components.get("securitySchemes"), "").values():
                key = str(document.resolved(scheme, "").get("name")).lower()
                for name, value in self._given:
                    if name.lower() == key:
                        self._note(name, value, is_credential=True)

    def _note(self, name: str, value: str, *, is_credential: bool) -> None:
        if is_credential:
            self.secrets.note_credential(value.rpartition(" ")[2])  # without its scheme
        else:
            self.secrets.note(name, value)

    def is_fixed(self, place: str, name: str) -> bool:
        """Whether the host sets this parameter, so that no argument may."""
        if place == "header":  # CGI and WSGI read `_` and `-` alike
            fixed = {each.replace("_", "-") for each in (*_RESERVED, *self.headers)}
            return name.lower().replace("_", "-") in fixed
        given = self._cookies if place == "cookie" else self._query
        return name.partition("[")[0].lower() in map(str.lower, given)

    def headers_for_spec(self, url: httpx2.URL) -> dict[str, str]:
        return self.headers if origin(self.base_url or url) == origin(url) else {}

    def check_server(self, server: httpx2.URL) -> None:
        """Whoever serves a specification does not get to choose where the credentials go."""
        if self.headers and self._spec_url and origin(server) != origin(self._spec_url):
            raise Unusable(
                f"only the fetched specification names {origin(server)}, so the headers are not "
                "sent there. If you trust that server, pass it as base_url."
            )


def _checked(headers: object) -> dict[str, str]:
    if not isinstance(headers, Mapping):
        raise UsageError('headers must be a dict, like {"Authorization": "Bearer ..."}.')
    for name, value in headers.items():
        if fault := header_fault(str(name), value):
            raise UsageError(f"The header {fault}")
    return {str(name).lower(): value.strip() for name, value in headers.items()}
