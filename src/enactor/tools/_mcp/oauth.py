"""A server's OAuth. The SDK gets and refreshes tokens, under a lock that processes share."""

import logging
import shlex
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import cached_property, partial
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp.client.oauth import (
    AuthContext,
    AuthorizationRequiredError,
    AuthorizationServerMetadata,
    Challenge,
    OAuthApp,
    OAuthError,
    OAuthUnavailableError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    UserAuth,
    client_credentials,
)

from enactor._text import visible
from enactor.tools._contract import clip
from enactor.tools._mcp.config import Endpoint, ServerConfig
from enactor.tools._mcp.oauth_settings import OAuthSettings
from enactor.tools._mcp.tokens import DAMAGED, TokenStore

# Plain HTTP carries a token only to loopback, so it must not go by way of a proxy.
NO_PLAIN_PROXY: dict[str, Any] = {"http://": None}
_HAS_OAUTH = "enactor.oauth"  # marks a request whose 401 the SDK deals with
# For the faults whose own message speaks of the SDK's arguments.
_REWORDED = {
    "insecure_server_url": "OAuth needs a `url` that starts with https, except on this machine",
    "issuer_not_listed": "the server does not name the issuer of this client. Set `oauth.issuer`",
    "resource_mismatch": (
        "the server says that it has another address than its `url`. "
        "Correct that, or set `oauth.resource`"
    ),
    "pkce_not_advertised": "its authorization server does not offer PKCE with S256",
    "scope_excluded": "the server wants a scope that `oauth.scopes` does not list",
}

# Its failures reach the user as our errors. With no handler, Python would print them as well.
logging.getLogger("mcp.client.oauth").addHandler(logging.NullHandler())


class OAuth:
    """It never asks a person. One serves all the connections to a server."""

    def __init__(self, config: ServerConfig, endpoint: Endpoint, settings: OAuthSettings) -> None:
        self.url, self.settings, self._config = endpoint.url, settings, config
        self._has_headers = bool(endpoint.headers)
        # A service can always ask again, so its tokens need not be on any disk.
        self.store = TokenStore(self.url, config.secrets, on_disk=not settings.is_service)
        self.issuer = settings.issuer or (settings.token_url and _origin(settings.token_url))

    @classmethod
    def of(cls, config: ServerConfig) -> "OAuth | None":
        address = config.address
        if isinstance(address, Endpoint) and address.oauth:
            return cls(config, address, address.oauth)
        return None

    @cached_property
    def user(self) -> UserAuth:
        return self.auth(self._server_settings)

    @cached_property
    def unconfigured(self) -> UserAuth:
        """For what must be known before the entry's client can be used."""
        return self.auth({self.url: ServerSettings(resource=self.settings.resource)})

    def auth(self, server_settings: Any) -> UserAuth:
        app = OAuthApp(
            "Enactor",
            store=self.store,
            server_settings=server_settings,
            http_client_factory=partial(httpx2.AsyncClient, mounts=NO_PLAIN_PROXY),
        )
        return app.auth(self.url, user_id="local")

    def server_settings(self, issuer: str | None, redirect_uri: str | None) -> ServerSettings:
        given = self.settings
        try:
            return ServerSettings(
                client=self._client(issuer) if issuer else None,
                issuer=self.issuer,
                resource=given.resource,
                grant=client_credentials if given.is_service else None,
                scopes=(given.scopes or []) if given.is_service else given.scopes,
                redirect_uri=redirect_uri,
                allow_fixed_redirect_uri=True,
            )
        except ValueError as error:
            raise OAuthError(f"its `oauth` cannot be used: {error}") from None

    async def _server_settings(self, _: AuthContext) -> ServerSettings:
        """Only the entry, or a person's sign-in, says who may be sent the client's secret."""
        issuer = self.issuer
        if not issuer and self.settings.is_service:
            named = (await self.unconfigured.discover()).authorization_server.issuer
            raise OAuthError(
                "client credentials need `oauth.issuer`, so that the secret goes nowhere else. "
                f"The server names {named}. Set it to that, if you trust it"
            )
        if not issuer and self.settings.client_id:
            tokens = await self.unconfigured.get_tokens()
            issuer = tokens.authorization_server.issuer if tokens else None
        return self.server_settings(issuer, None)

    def _client(self, issuer: str) -> RegisteredClient | None:
        given, metadata = self.settings, None
        if not given.client_id:
            return None
        if given.token_url and (given.is_service or given.authorization_url):
            metadata = AuthorizationServerMetadata(
                issuer=issuer,
                token_endpoint=given.token_url,
                authorization_endpoint=given.authorization_url,
                code_challenge_methods_supported=("S256",),
            )
        return RegisteredClient(
            issuer=issuer,
            client_id=given.client_id,
            client_secret=given.client_secret,
            metadata=metadata,
        )

    def explain(self, error: OAuthError) -> str:
        """The cause, and the remedy."""
        if isinstance(error, AuthorizationRequiredError):
            if (challenge := error.challenge) and challenge.insufficient_scope:
                scopes = "".join(f" --scope {shlex.quote(each)}" for each in challenge.scopes)
                return f"its sign-in does not allow this. {self._advice(visible(scopes))}."
            if error.reason == "no_tokens":
                return self.explain_401()
            return f"its sign-in has expired or was revoked. {self._advice()}."
        if error.reason == DAMAGED:
            return f"{error}. {self._advice()}."
        if isinstance(error, PreRegistrationRequiredError):
            return (
                f"{error.issuer} does not register clients by itself. Register one there with the "
                "redirect http://localhost:PORT/callback, and set `oauth.clientId` and "
                "`oauth.callbackPort`."
            )
        text = _REWORDED.get(error.reason, str(error))
        if error.description:
            text += f" ({visible(clip(self._config.secrets.hide(error.description), 300))})"
        if isinstance(error, OAuthUnavailableError):
            return f"no token can be had now: {text}. Try again later."
        if error.reason == "client_rejected":
            return (
                f"its client was refused: {text}. Check `oauth.clientId` and `oauth.clientSecret`."
            )
        return f"{text}."

    def explain_401(self) -> str:
        other = ", or check its `headers`" if self._has_headers else ""
        return f"it needs a sign-in (HTTP status 401). {self._advice()}{other}."

    def _advice(self, flags: str = "") -> str:
        source = self._config.source
        command = shlex.join(
            ["enactor", "login", self._config.name, *(source or ("--mcp", "FILE"))]
        )
        return f"Run `{command}{flags}`{'' if source else ' with this entry in FILE'}"


class TokenSender(httpx2.Auth):
    """`on_unsent` hears of each message that the server did not take, for want of a token."""

    def __init__(self, oauth: OAuth, on_unsent: Callable[[], None]) -> None:
        self._oauth, self._on_unsent = oauth, on_unsent

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        if self._oauth.store.is_absent:  # asked each time, so a sign-in serves a live session
            yield request
            return
        request.extensions[_HAS_OAUTH] = True
        try:
            async with aclosing(self._oauth.user.async_auth_flow(request)) as flow:
                attempt = await anext(flow)
                while True:
                    attempt = await flow.asend((yield attempt))
        except StopAsyncIteration:
            return
        except OAuthError:
            if request.method == "POST":
                self._on_unsent()
            raise


def is_challenge(response: httpx2.Response) -> bool:
    """Whether it is not the last word: the message is sent again, or an `OAuthError` follows."""
    request = response.request
    return _HAS_OAUTH in request.extensions and bool(Challenge.from_response(response, ""))


def _origin(url: str) -> str:
    return "{}://{}".format(*urlsplit(url))
