"""Who is calling."""

import hashlib
import secrets
from collections.abc import Iterable

from starlette.datastructures import Headers

from enactor.serve._api.errors import ApiError
from enactor.serve._web import bearer_key, digest_of_header, digest_of_key

_ROUNDS = 100_000  # an owner's id is stored, so guessing a key from it should be slow


class Keys:
    def __init__(self, keys: Iterable[str]) -> None:
        self._owners = {digest_of_key(key): _owner_id(key) for key in keys}

    def owner(self, headers: Headers) -> str:
        """An id for the request's key, which is the same after a restart."""
        # An SDK may send both, one of them left over in its environment.
        given = [headers.get("x-api-key", ""), bearer_key(headers)]
        found = [
            owner
            for digest in map(digest_of_header, given)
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


def _owner_id(key: str) -> str:
    """Stored with runs, so it must never change."""
    raw = key.encode(errors="surrogateescape")
    return hashlib.pbkdf2_hmac("sha256", raw, b"enactor serve", _ROUNDS, 16).hex()
