"""Where sign-ins are kept: one of the SDK's stores for each URL, so that damage costs only one."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from mcp.client.oauth import FileOAuthStore, InMemoryOAuthStore, OAuthError, StoreKey

from enactor._state_folder import state_folder
from enactor.guest.wire.protection import TOKEN_FOLDER
from enactor.tools._secrets import Secrets

DAMAGED = "damaged_token_file"


class TokenStore:
    """An `OAuthStore`. Each token passes through it before its use, so here it becomes a secret."""

    def __init__(self, url: str, secrets: Secrets, *, on_disk: bool) -> None:
        name = hashlib.sha256(url.encode(errors="replace")).hexdigest()[:32]
        state = os.path.expanduser(state_folder())  # `Path` would raise for a user with no home
        self.folder = Path(state).absolute() / TOKEN_FOLDER / name
        self._secrets, self._on_disk = secrets, on_disk
        self._store = (
            FileOAuthStore(self.folder, encryption_key=None) if on_disk else InMemoryOAuthStore()
        )

    @property
    def is_absent(self) -> bool:
        """Only a sign-in makes the folder: a server that needs none needs no writable home."""
        try:
            return self._on_disk and not self.folder.exists()
        except OSError:
            return True

    def create(self) -> None:
        with self._explained():
            for folder in (self.folder.parent, self.folder):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                folder.chmod(0o700)
            for file in self.folder.iterdir():
                file.chmod(0o600)

    def remove(self) -> None:
        with self._explained(), contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self.folder)

    async def get(self, key: StoreKey, /) -> str | None:
        if self.is_absent:
            return None
        with self._explained():
            value = await self._store.get(key)
            self._note(value)
        return value

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        with self._explained():
            self._note(value)
            return await self._store.compare_and_set(key, expected, value, ttl)

    def _note(self, value: str | None) -> None:
        def note_each(fields: dict[str, object]) -> None:
            for name in ("access_token", "refresh_token", "id_token", "client_secret"):
                if isinstance(secret := fields.get(name), str):
                    self._secrets.note_credential(secret)

        if value is not None:
            json.loads(value, object_hook=note_each)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            code = getattr(error, "sqlite_errorname", "")
            if isinstance(error, ValueError) or code in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
                message = f"its token file in {self.folder} is damaged"
                raise OAuthError(message, reason=DAMAGED) from None
            cause = getattr(error, "strerror", None) or error
            raise OAuthError(f"its tokens cannot be kept in {self.folder}: {cause}") from None
