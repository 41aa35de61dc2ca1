"""Cutting bytes where their content says, and compressing the pieces.

An edit or an insertion moves no cut but those near it, so most pieces of a new version are those
of the old one. Where the cuts fall is no part of the journal's format.
"""

import hashlib
import re
import sys
from collections.abc import Iterator

Bytes = bytes | memoryview

# To multiply a block by this, as one integer, hashes each window of it at the speed of C.
_MIXER = 0x9E3779B97F4A7C15F39CC0605CEDC9
_WINDOW = 24  # the bytes that a mark depends on: the mixer's, the mark's own, and carries
_SCANNED_AT_ONCE = 2**14


def digest(data: Bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def cut(data: Bytes, size: int) -> Iterator[memoryview]:
    """Pieces of about `size` bytes, a power of two: at least half that, at most four times."""
    rest, bits = memoryview(data), size.bit_length() - 2
    fixed, spare = b"\xa5\x5a"[: bits // 8], bits % 8
    mark = re.compile(re.escape(fixed) + b"[\\x00-\\x%02x]" % (255 >> spare))
    while rest:
        end = _first_mark(rest[: 4 * size], size // 2, mark)
        yield rest[:end]
        rest = rest[end:]


def _first_mark(data: memoryview, least: int, mark: re.Pattern[bytes]) -> int:
    step = min(least, _SCANNED_AT_ONCE)
    for start in range(least, len(data), step):
        block = data[start - _WINDOW : start + step + 2]
        mixed = (int.from_bytes(block, "little") * _MIXER).to_bytes(len(block) + 16, "little")
        if found := mark.search(mixed, _WINDOW, len(block)):
            return start - _WINDOW + found.start()
    return len(data)


def compress(data: Bytes, level: int = 1) -> bytes:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        import zstandard as zstd
    return zstd.compress(data, level)


def decompress(data: bytes) -> bytes:
    """Raises `ValueError` for damaged data. Only a digest tells that the rest is sound."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        import zstandard as zstd
    try:
        return zstd.decompress(data)
    except (zstd.ZstdError, MemoryError, OverflowError, TypeError) as error:
        raise ValueError(error) from None
