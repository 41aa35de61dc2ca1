"""What a misspelt name may have meant."""

from collections.abc import Collection, Iterable

_MAX_COMPARED = 100  # characters; the name may come from a model, and be of any length


def nearest(name: object, names: Iterable[str], count: int = 1, cutoff: float = 0.6) -> list[str]:
    """The `names` most like `name`, best first, ignoring case."""
    import difflib

    if not isinstance(name, str):
        return []
    spellings = {candidate.lower(): candidate for candidate in names}
    matches = difflib.get_close_matches(name[:_MAX_COMPARED].lower(), spellings, count, cutoff)
    return [spellings[match] for match in matches]


def meant_key(typed: str, keys: Collection[str], cutoff: float = 0.6) -> str | None:
    """Swapped letters come first: by similarity alone, `modle` is nearer to `mode` than `model`."""
    swapped = [key for key in keys if sorted(key.lower()) == sorted(typed.lower())]
    return next(iter(swapped or nearest(typed, keys, cutoff=cutoff)), None)
