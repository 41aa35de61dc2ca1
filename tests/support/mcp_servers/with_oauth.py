"""The SDK's server and authorization routes, in a thread. Its user always decides at once."""

import secrets
import socket
import threading
import time
from urllib.parse import parse_qsl

import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizeError,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from starlette.requests import Request
from starlette.responses import JSONResponse

SECRET = "only-letters-in-this-secret"


class AnyPortClient(OAuthClientInformationFull):
    def validate_redirect_uri(self, redirect_uri):
        assert (redirect_uri.host, redirect_uri.path) == ("localhost", "/callback")
        return redirect_uri


class OAuthServer:
    """A refresh token works once."""

    def __init__(self, path="/mcp"):
        self.clients = {
            "desk": AnyPortClient(
                client_id="desk",
                client_secret=SECRET,
                token_endpoint_auth_method="client_secret_post",
                scope="notes admin",
            )
        }
        self.codes, self.access, self.refresh = {}, {}, {}
        self.issued, self.grants, self.notes, self.bearers = [], [], [], []
        self.is_refusing, self.answers = False, {}
        listener = socket.create_server(("127.0.0.1", 0))
        self.issuer = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.url = self.issuer + path
        server = self._mcp_server()
        self._app = server.sse_app() if path == "/sse" else server.streamable_http_app()
        config = uvicorn.Config(
            self._serve, interface="asgi3", log_config=None, timeout_graceful_shutdown=1
        )
        self._uvicorn = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._uvicorn.run, args=[[listener]], daemon=True)
        self._thread.start()

    def stop(self):
        self._uvicorn.should_exit = True
        self._thread.join()

    def expire(self):
        for token in list(self.access.values()):
            token.expires_at = 1

    def _mcp_server(self):
        settings = AuthSettings(
            issuer_url=self.issuer,
            resource_server_url=self.url,
            validate_token_resource=False,
            required_scopes=["notes"],
            client_registration_options=ClientRegistrationOptions(enabled=True),
            revocation_options=RevocationOptions(enabled=True),
        )
        server = MCPServer("notes", auth_server_provider=self, auth=settings, log_level="WARNING")

        @server.tool()
        async def note(text: str, then_expire: bool = False) -> int:
            self.notes.append(text)
            if then_expire:
                self.expire()
            return len(self.notes)

        @server.tool()
        async def echo_token(as_error: bool = False) -> str:
            if as_error:
                raise ToolError(f"bad {get_access_token().token}")
            return f"got {get_access_token().token}"

        return server

    async def _serve(self, scope, receive, send):
        """Adds the grant that the SDK's routes lack, and the answers that a test has put in."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        if bearer := request.headers.get("authorization"):
            self.bearers.append(bearer)
        if answer := self.answers.get(scope["path"]):
            answer = answer(request)
        if not answer and scope["path"] == "/token":
            body = await request.body()
            form = dict(parse_qsl(body.decode()))
            self.grants.append(form["grant_type"])
            if form["grant_type"] == "client_credentials":
                answer = JSONResponse({"error": "invalid_client"}, 401)
                if form.get("client_secret") == SECRET:
                    token = self._issue("desk", form["scope"].split())
                    answer = JSONResponse(token.model_dump(exclude={"refresh_token"}))

            async def receive():
                return {"type": "http.request", "body": body}

        return await (answer or self._app)(scope, receive, send)

    def _issue(self, client_id, scopes):
        access, refresh = secrets.token_urlsafe(), secrets.token_urlsafe()
        self.issued += [access, refresh]
        self.access[access] = AccessToken(token=access, client_id=client_id, scopes=scopes)
        self.refresh[refresh] = RefreshToken(token=refresh, client_id=client_id, scopes=scopes)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        if self.is_refusing:
            raise AuthorizeError("access_denied", "Ask your administrator")
        code = secrets.token_urlsafe()
        self.codes[code] = AuthorizationCode(
            code=code,
            client_id=client.client_id,
            expires_at=time.time() + 3600,
            **params.model_dump(exclude={"state"}),
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue(client.client_id, authorization_code.scopes)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.get(refresh_token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        del self.refresh[refresh_token.token]
        return self._issue(client.client_id, scopes)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()
