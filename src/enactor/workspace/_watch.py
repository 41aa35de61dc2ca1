"""Learning from inotify which of a folder's files were touched, so that it need not be walked."""

import ctypes
import os
import struct

_OPEN, _OVERFLOW, _IS_FOLDER = 0x20, 0x4000, 0x40000000
_CHANGES = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200 | 0x400 | 0x800
_EVENT = struct.Struct("iIII")
# ext, XFS, Btrfs, tmpfs, overlay, ZFS and F2FS. Others can change without this kernel's knowledge.
_LOCAL = {0xEF53, 0x58465342, 0x9123683E, 0x01021994, 0x794C7630, 0x2FC12FC1, 0xF2F52010}
_libc = ctypes.CDLL(None)


class Watch:
    """Where it cannot watch, such as over the user's quota of watches, any file may be touched."""

    def __init__(self) -> None:
        self._fd: int = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._prefixes: dict[int, str] = {}
        self.opened: set[str] = set()  # a write through a memory map raises no event
        self._has_overflowed = False

    @property
    def is_blind(self) -> bool:
        """`opened` may lack files."""
        return self._fd < 0 or self._has_overflowed

    def add(self, folder_fd: int, prefix: str) -> None:
        """Call before listing the folder."""
        if self._fd < 0:
            return
        facts = ctypes.create_string_buffer(256)
        _libc.fstatfs(folder_fd, facts)
        path = f"/proc/self/fd/{folder_fd}".encode()
        number = _libc.inotify_add_watch(self._fd, path, _CHANGES | _OPEN)
        if number < 0 or struct.unpack_from("I", facts)[0] not in _LOCAL:
            self.close()
        self._prefixes[number] = prefix

    def take_touched(self) -> set[str] | None:
        """The files that may have changed since the last time of asking. None if any may have."""
        touched: set[str] = set()
        is_all = self._fd < 0
        while self._fd >= 0:
            try:
                events, offset = os.read(self._fd, 1 << 16), 0
            except BlockingIOError:
                break
            while offset < len(events):
                number, mask, _, length = _EVENT.unpack_from(events, offset)
                offset += _EVENT.size + length
                name = os.fsdecode(events[offset - length : offset].rstrip(b"\0"))
                if name and not mask & _IS_FOLDER:
                    path = self._prefixes.get(number, "") + name
                    (self.opened if mask == _OPEN else touched).add(path)
                elif mask != _OPEN | _IS_FOLDER:  # a folder has changed, or events were lost
                    is_all = True
                    self._has_overflowed |= bool(mask & _OVERFLOW)
        return None if is_all else touched | self.opened

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
        self._fd = -1
