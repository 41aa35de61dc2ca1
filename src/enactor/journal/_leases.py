"""The leases of a SQLite journal. Each locks one byte of a file, so it dies with its holder."""

import hashlib
import os
import sys
import threading

from enactor._errors import JournalError

# Wide enough that two runs never share a byte, yet a seek there is within a file's size limit.
_OFFSET_BYTES = 5


class FileLeases:
    """One per journal file in a process: closing any descriptor of a file drops all its locks."""

    def __init__(self, path: str | None) -> None:
        self._fd = None if path is None else os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._held: set[str] = set()  # the system's locks do not exclude a process from itself
        self._lock = threading.Lock()

    def acquire(self, run: str) -> bool:
        with self._lock:
            if run in self._held or not self._set(run, locked=True):
                return False
            self._held.add(run)
            return True

    def release(self, run: str) -> bool:
        with self._lock:
            if run in self._held:
                self._held.remove(run)
                self._set(run, locked=False)
        return True

    def fence(self, run: str, *, is_holder: bool) -> None:
        """A process cannot lose a file's lock."""

    def is_held(self, run: str) -> bool:
        """Asks without taking the lease, so it never makes a resume fail."""
        with self._lock:
            return run in self._held or self._is_locked(_offset(run), 1)

    def is_any_held(self) -> bool:
        with self._lock:
            return bool(self._held) or (sys.platform != "win32" and self._is_locked(0, 0))

    def _is_locked(self, offset: int, length: int) -> bool:
        """By another process. A length of 0 has no end."""
        if self._fd is None:
            return False
        if sys.platform == "win32":
            return True  # there is no way to ask
        os.lseek(self._fd, offset, os.SEEK_SET)
        try:
            os.lockf(self._fd, os.F_TEST, length)
        except (BlockingIOError, PermissionError):
            return True
        return False

    def close(self) -> None:
        with self._lock:
            if self._fd is not None:
                os.close(self._fd)
                self._fd = None

    def _set(self, run: str, *, locked: bool) -> bool:
        if self._fd is None:
            return True
        offset = _offset(run)
        try:
            if sys.platform == "win32":
                import msvcrt

                os.lseek(self._fd, offset, os.SEEK_SET)
                msvcrt.locking(self._fd, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)
            else:
                import fcntl

                mode = fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN
                fcntl.lockf(self._fd, mode, 1, offset)
        except (BlockingIOError, PermissionError):
            return False
        except OSError as error:
            raise JournalError(
                f"Cannot lock the run {run}: {error.strerror}. Keep the journal on a local disk."
            ) from None
        return True


def _offset(run: str) -> int:
    return int.from_bytes(hashlib.sha256(run.encode()).digest()[:_OFFSET_BYTES])
