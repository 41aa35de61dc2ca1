"""A person's sign-in to a server, and its end."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from urllib.parse import urlsplit

import httpx2
from mcp.client.oauth import AuthorizationFailedError, Challenge, OAuthError, authorize_in_browser

from enactor._errors import EnactorError, UsageError
from enactor.tools._mcp.config import Endpoint, ServerConfig
from enactor.tools._mcp.oauth import OAuth
from enactor.tools._mcp.oauth_settings import is_plain_loopback
from enactor.tools._mcp.tokens import DAMAGED

_WAIT_SECONDS = 600


class Login:
    def __init__(self, config: ServerConfig) -> None:
        if not (oauth := OAuth.of(config)):
            why = "it is a program, with no `url`"
            if isinstance(config.address, Endpoint):
                why = "its entry turns `oauth` off, or has an Authorization header or a password"
            raise UsageError(f"The MCP server {config.name!r} has no sign-in: {why}.")
        self._config, self._oauth = config, oauth
        self.is_service = oauth.settings.is_service

    async def check_credentials(self) -> None:
        with self._explained("sign in to"):
            await self._oauth.user.get_access_token()

    async def sign_in(
        self,
        show: Callable[[str], None],
        pasted: AsyncIterator[str],
        on_wrong_paste: Callable[[], None],
        scopes: Sequence[str] = (),
    ) -> None:
        """`show` gets the address to open. `pasted` gives the one that the browser ended at."""

        async def attend(start_url: str) -> None:
            # The SDK's listener checks a pasted address just as it does the browser's request.
            async with httpx2.AsyncClient(trust_env=False, timeout=None) as listener:
                show((await listener.get(start_url)).headers["location"])
                async for line in pasted:
                    with contextlib.suppress(ValueError, httpx2.InvalidURL):
                        address = line.strip("'\"<>")
                        given = urlsplit(address if address.startswith("http") else f"//{address}")
                        own = urlsplit(start_url)._replace(path=given.path, query=given.query)
                        if (await listener.get(own.geturl())).is_success:
                            return
                    on_wrong_paste()

        oauth, challenge = self._oauth, None
        with self._explained("sign in to"):
            redirect_uri = self._redirect_uri()
            await self._discard_if_damaged()
            issuer = oauth.issuer
            if not issuer and oauth.settings.client_id:
                issuer = (await oauth.unconfigured.discover()).authorization_server.issuer
            user = oauth.auth({oauth.url: oauth.server_settings(issuer, redirect_uri)})
            if scopes:
                usual = (await user.discover()).scopes if oauth.settings.scopes is None else ()
                wanted = {"error": "insufficient_scope", "scope": " ".join([*usual, *scopes])}
                challenge = Challenge(server_url=oauth.url, params=wanted)
            was_absent = oauth.store.is_absent
            oauth.store.create()
            try:
                await authorize_in_browser(user, challenge, open_url=attend, timeout=_WAIT_SECONDS)
            except (OAuthError, asyncio.CancelledError):
                if was_absent and not await user.get_tokens():
                    oauth.store.remove()
                raise

    async def sign_out(self) -> bool | None:
        """Whether the server revoked the tokens too. None if there were none."""
        with self._explained("sign out of"):
            await self._discard_if_damaged()
            if not await self._oauth.unconfigured.get_tokens():
                return None
            is_revoked = await self._oauth.user.delete_tokens()
            self._oauth.store.remove()
            return is_revoked

    def _redirect_uri(self) -> str:
        uri = self._oauth.settings.redirect_uri
        with contextlib.suppress(ValueError):
            if is_plain_loopback(uri) and urlsplit(uri).port is not None:
                return uri
        raise OAuthError("its `oauth.redirectUri` must be like http://localhost:PORT/callback")

    async def _discard_if_damaged(self) -> None:
        try:
            await self._oauth.unconfigured.get_tokens()
        except OAuthError as error:
            if error.reason != DAMAGED:
                raise
            self._oauth.store.remove()

    @contextlib.contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except OAuthError as error:
            cause = self._oauth.explain(error)
            if isinstance(error, AuthorizationFailedError) and error.reason == "access_denied":
                cause = f"it was refused. {cause}"
            cause = self._config.secrets.hide(cause)
            message = f"Could not {action} the MCP server {self._config.name!r}: {cause}"
            raise EnactorError(message) from None
