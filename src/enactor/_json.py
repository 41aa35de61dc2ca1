"""Reading JSON with no key lost."""

from typing import Any


class RepeatedKey(ValueError):
    def __init__(self, key: str) -> None:
        super().__init__(f"the key {key[:100]!r} appears twice")
        self.key = key


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook`. By itself, `json` keeps a key's last value in silence."""
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise RepeatedKey(key)
        mapping[key] = value
    return mapping
