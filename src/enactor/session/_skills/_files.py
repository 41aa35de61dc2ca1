"""Reading and writing the files of skills. No link is followed, and no text is lost."""

import contextlib
import os
import secrets
import stat
import sys
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from enactor._user_text import NotText, decode_python
from enactor.session._skills._source import SkillError

MAX_BYTES = 200_000
_MARK = "# A skill saved by Enactor."
_HEADER = f"{_MARK} A model wrote it: run it only in the sandbox.\n\n"
# Not blocking, in case a pipe takes the file's place after it was looked at.
_CAREFULLY = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


def read(path: Path) -> str:
    try:
        return decode_python(_read_bytes(path))
    except OSError as error:
        raise SkillError(f"it cannot be read: {error.strerror}") from None
    except NotText as error:
        raise SkillError(f"it {error}. Save it as UTF-8") from None


def write(path: Path, source: str) -> Path | None:
    """Returns where the earlier version is kept, if there was another."""
    text = _HEADER + source
    data = text.encode()
    if len(data) > MAX_BYTES:
        raise SkillError(f"it is larger than {MAX_BYTES:,} bytes")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(path.parent):
            earlier = read(path) if os.path.lexists(path) else None
            if earlier == text:
                return None
            if earlier is not None and not earlier.startswith(_MARK):
                raise SkillError(f"{path.name} is a file of the user's. Choose another name")
            backup = None if earlier is None else _free_backup(path)
            if backup:
                _replace(backup, _read_bytes(path))
            _replace(path, data)
            return backup
    except OSError as error:
        raise SkillError(f"the skills folder cannot be written: {error.strerror}") from None


def _read_bytes(path: Path) -> bytes:
    if not stat.S_ISREG(path.lstat().st_mode):
        raise SkillError(f"{path.name} is a link, or not a regular file")
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | _CAREFULLY)) as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise SkillError(f"it is larger than {MAX_BYTES:,} bytes")
    return data


def _free_backup(path: Path) -> Path:
    names = (path.with_name(f"{path.name}.{number}.bak") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def _replace(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Of two sessions that save one name at once, the second must see the first's version."""
    with contextlib.ExitStack() as held:
        if sys.platform != "win32":
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            held.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
