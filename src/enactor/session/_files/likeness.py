"""When a file that a replay wrote holds the same as the recorded one, though its bytes differ."""

import io
import struct
import zipfile

from enactor.workspace import is_database_log, is_in_repository

_LOG_HEADER, _FRAME_HEADER = 32, 24


def is_alike(path: str, then: bytes | None, now: bytes | None) -> bool:
    """None is a file that is missing, or cannot be read."""
    if is_in_repository(path):  # it has inodes and times in it, and the files beside it are checked
        return True
    if then is None or now is None:
        return False
    if is_database_log(path):  # the other two logs only describe the database and this one
        return not path.endswith("-wal") or _pages(then) == _pages(now)
    return then == now or ((members := _members(then)) is not None and members == _members(now))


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


def _members(archive: bytes) -> list[tuple[str, int, int]] | None:
    """Of a zip file, as a spreadsheet is, without their times. Nothing is unpacked."""
    if not archive.startswith(b"PK"):
        return None
    try:
        listed = zipfile.ZipFile(io.BytesIO(archive)).infolist()
    except (zipfile.BadZipFile, NotImplementedError, OverflowError, ValueError):
        return None
    return [(member.filename, member.file_size, member.CRC) for member in listed]
