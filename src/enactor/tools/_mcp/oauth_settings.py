"""An entry's `oauth`, in the spellings of other clients. No message quotes a value."""

import ipaddress
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from enactor._errors import UsageError
from enactor._text import meant_key

_SPELLINGS = {
    "clientId": (),
    "clientSecret": (),
    "grantType": ("grant",),
    "scopes": ("scope",),
    "issuer": ("issuerUrl",),
    "resource": (),
    "authorizationUrl": ("authorizationEndpoint",),
    "tokenUrl": ("tokenEndpoint",),
    "redirectUri": ("redirectUrl", "callbackUrl"),
    "callbackPort": ("redirectPort",),
    "enabled": (),
}


@dataclass(frozen=True, repr=False)
class OAuthSettings:
    client_id: str | None = None
    client_secret: str | None = None
    is_service: bool = False  # it has client credentials, and no person signs in
    scopes: list[str] | None = None  # None for those that the server suggests
    issuer: str | None = None
    resource: str | None = None
    authorization_url: str | None = None
    token_url: str | None = None
    redirect_uri: str = "http://127.0.0.1:0/{issuer_hash}/callback"  # port 0 is any free one


def read_oauth(
    entry: Mapping[str, Any], text: Callable[[str, object], str]
) -> OAuthSettings | None:
    """None if it is turned off. `text` expands the variables in a key's value."""
    table = entry.get("oauth", True)
    auth = entry.get("auth")  # Cursor's name; elsewhere it means other things
    if "oauth" not in entry and isinstance(auth, Mapping) and "clientid" in map(_plain, auth):
        table = auth
    if table is None or isinstance(table, bool):
        return None if table is False else OAuthSettings()
    if not isinstance(table, Mapping):
        raise UsageError("its `oauth` must be an object, or false.")
    given = _by_our_names(table)
    if not isinstance(is_enabled := given.pop("enabled", True), bool):
        raise UsageError("its `oauth.enabled` must be true or false.")
    if not is_enabled:
        return None
    scopes = given.pop("scopes", None)
    if scopes is not None:
        listed = scopes if isinstance(scopes, list | tuple) else [scopes]
        scopes = [word for each in listed for word in text("oauth.scopes", each).split()]
    texts = {key: text(f"oauth.{key}", value).strip() for key, value in given.items()}
    texts = {key: value for key, value in texts.items() if value}
    for key in ("issuer", "authorizationUrl", "tokenUrl"):
        if key in texts and not (_is_https(texts[key]) or is_plain_loopback(texts[key])):
            raise UsageError(f"its `oauth.{key}` must be an address that starts with https.")
    return OAuthSettings(
        client_id=texts.get("clientId"),
        client_secret=texts.get("clientSecret"),
        is_service=_is_service(texts),
        scopes=scopes,
        issuer=texts.get("issuer"),
        resource=texts.get("resource"),
        authorization_url=texts.get("authorizationUrl"),
        token_url=texts.get("tokenUrl"),
        redirect_uri=_redirect_uri(texts),
    )


def is_plain_loopback(url: str) -> bool:
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").rstrip(".")
        is_named = host.rpartition(".")[2] == "localhost"
        return parts.scheme == "http" and (is_named or ipaddress.ip_address(host).is_loopback)
    except ValueError:
        return False


def _is_https(url: str) -> bool:
    return bool(re.match(r"https://[\w\[]", url))


def _plain(key: object) -> str:
    return re.sub("[-_]", "", str(key)).lower()


def _by_our_names(table: Mapping[str, Any]) -> dict[str, Any]:
    names = {_plain(each): name for name, others in _SPELLINGS.items() for each in (name, *others)}
    given: dict[str, Any] = {}
    for key, value in table.items():
        if name := names.get(_plain(key)):
            if value is not None and given.setdefault(name, value) != value:
                raise UsageError(f"its `oauth` gives `{name}` twice, in two spellings. Remove one.")
        elif meant := meant_key(_plain(key), list(names), 0.85):
            raise UsageError(f"its `oauth.{key}` is not read. Did you mean `{names[meant]}`?")
    return given


def _is_service(texts: Mapping[str, str]) -> bool:
    grant = _plain(texts.get("grantType", "authorization_code"))
    if grant not in ("authorizationcode", "clientcredentials"):
        raise UsageError(
            'its `oauth.grantType` must be "authorization_code" or "client_credentials".'
        )
    is_service = grant == "clientcredentials"
    if is_service and not texts.keys() >= {"clientId", "clientSecret"}:
        raise UsageError("client credentials need `oauth.clientId` and `oauth.clientSecret`.")
    if "clientSecret" in texts and "clientId" not in texts:
        raise UsageError("its `oauth.clientSecret` needs an `oauth.clientId`.")
    return is_service


def _redirect_uri(texts: Mapping[str, str]) -> str:
    if uri := texts.get("redirectUri"):
        return uri  # checked at a sign-in, since a run has no use for it
    port = texts.get("callbackPort", "0")
    if not (re.fullmatch("[0-9]{1,5}", port) and int(port) < 2**16):
        raise UsageError("its `oauth.callbackPort` must be a port's number.")
    if "clientId" in texts:  # the form that people register
        return f"http://localhost:{port}/callback"
    return f"http://127.0.0.1:{port}/{{issuer_hash}}/callback"
