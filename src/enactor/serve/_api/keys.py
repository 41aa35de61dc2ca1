"""Who is calling."""

import hashlib
import secrets
from collections.abc import Iterable

from starlette.datastructures import Headers

from enactor.serve._api.errors import ApiError

_ROUNDS = 100_000  # an owner's id is stored, so guessing a key from it should be slow


class Keys:
    def __init__(self, keys: Iterable[str]) -> None:
        raw = (key.encode(errors="surrogateescape") for key in keys)
        self._owners = {_digest(key): _owner_id(key) for key in raw}

    def owner(self, headers: Headers) -> str:
        """An id for the request's key, which is the same after a restart."""
        scheme, _, token = headers.get("authorization", "").partition(" ")
        # An SDK may send both, one of them left over in its environment.
        given = [headers.get("x-api-key", ""), token if scheme.lower() == "bearer" else ""]
        found = [
            owner
            for digest in (_digest(key.strip().encode("latin-1")) for key in given)
            for known, owner in self._owners.items()
            if secrets.compare_digest(known, digest)
        ]
        if not found:
            raise ApiError(
                401,
                f"The key is {'wrong' if any(given) else 'missing'}. Send one from the server's "
                "ENACTOR_API_KEY, as `x-api-key: KEY` or `Authorization: Bearer KEY`.",
                headers={"WWW-Authenticate": "Bearer"},
            )
        return found[0]


def _digest(key: bytes) -> bytes:
    """Of one length, so that comparing tells nothing of the key's."""
    return hashlib.sha256(key).digest()


def _owner_id(key: bytes) -> str:
    """Stored with runs, so it must never change."""
    return hashlib.pbkdf2_hmac("sha256", key, b"enactor serve", _ROUNDS, 16).hex()
