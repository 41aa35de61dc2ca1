"""When a file that a replay wrote holds the same as the recorded one, though its bytes differ."""

import bz2
import gzip
import hashlib
import io
import lzma
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from itertools import islice
from typing import Any

from enactor.workspace import is_database_log, is_in_repository

_LOG_HEADER, _FRAME_HEADER, _BYTECODE_HEADER = 32, 24, 16
_PACKINGS: dict[bytes, Callable[[io.BytesIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_MOST_UNPACKED, _MOST_MEMBERS = 256 * 2**20, 100_000  # code chose these bytes


def is_alike(path: str, then: bytes | None, now: bytes | None) -> bool:
    """None is a file that is missing, or cannot be read."""
    if is_in_repository(path):  # it has inodes and times in it, and the files beside it are checked
        return True
    if then is None or now is None:
        return False
    if path.endswith(".pyc"):  # its header has the time of its source
        return then[_BYTECODE_HEADER:] == now[_BYTECODE_HEADER:]
    if is_database_log(path):  # the other two logs only describe the database and this one
        return not path.endswith("-wal") or _pages(then) == _pages(now)
    return then == now or (
        (gist := _without_times(then)) is not None and gist == _without_times(now)
    )


def is_on_the_way(path: str, then: bytes, now: bytes) -> bool:
    """Alike, or the same as far as both have been written."""
    return then.startswith(now) or now.startswith(then) or is_alike(path, then, now)


def _pages(log: bytes) -> list[bytes]:
    """The frames of SQLite's write-ahead log, without their salts and checksums."""
    if len(log) < _LOG_HEADER:
        return []
    size = _FRAME_HEADER + struct.unpack_from(">I", log, 8)[0]
    frames = (log[at : at + size] for at in range(_LOG_HEADER, len(log), size))
    return [frame[:8] + frame[_FRAME_HEADER:] for frame in frames]


def _without_times(archive: bytes) -> object:
    """What a zip, tar or gzip file holds. None for any other."""
    if archive.startswith(b"PK"):
        return _members(archive)
    unpack = next((way for magic, way in _PACKINGS.items() if archive.startswith(magic)), None)
    try:
        if unpack:
            with unpack(io.BytesIO(archive)) as file:
                archive = file.read(_MOST_UNPACKED + 1)
        if len(archive) > _MOST_UNPACKED:
            return None
        if archive[257:262] == b"ustar":
            return _tar_members(archive)
    except (
        OSError,
        EOFError,
        ValueError,
        RecursionError,
        zlib.error,
        lzma.LZMAError,
        tarfile.TarError,
    ):
        return None
    return hashlib.sha256(archive).digest() if unpack else None


def _tar_members(archive: bytes) -> list[tuple[object, ...]] | None:
    """By name, since `tar` takes them in the file system's order."""
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as tar:
        members = sorted(islice(tar, _MOST_MEMBERS), key=lambda member: member.name)
    sizes = sum(abs(member.size) for member in members)
    if len(members) == _MOST_MEMBERS or sizes > len(archive) or any(m.issparse() for m in members):
        return None
    data = memoryview(archive)
    digests = (hashlib.sha256(data[m.offset_data :][: m.size]).digest() for m in members)
    return [(m.name, m.type, m.mode, m.linkname, d) for m, d in zip(members, digests, strict=True)]


def _members(archive: bytes) -> list[tuple[str, int, int]] | None:
    """Of a zip file, as a spreadsheet is, without their times. Nothing is unpacked."""
    try:
        listed = zipfile.ZipFile(io.BytesIO(archive)).infolist()
    except (zipfile.BadZipFile, NotImplementedError, OverflowError, ValueError):
        return None
    return [(member.filename, member.file_size, member.CRC) for member in listed]
