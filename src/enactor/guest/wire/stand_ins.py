"""A private copy of a workspace has blank stand-ins for its large files, until code opens them.

The supervisor asks the host to fill one by its device and inode, over a socket beside the copy.
The answer repeats the question, followed by why the file could not be filled, if it could not.
"""

import contextlib
import os
import stat
import struct
from collections.abc import Iterator

LARGEST_COPIED = 2**20  # a git config, which is read on code's behalf, can be no larger
QUESTION = struct.Struct("QQ")
MAX_ANSWER_BYTES = 2048
SOCKET = "socket"


def may_stand_in(status: os.stat_result) -> bool:
    """Each has a second name, out of code's reach."""
    return status.st_nlink > 1 and status.st_size > LARGEST_COPIED and stat.S_ISREG(status.st_mode)


def question_about(status: os.stat_result) -> bytes:
    return QUESTION.pack(status.st_dev, status.st_ino)


@contextlib.contextmanager
def address_beside(copy: str) -> Iterator[str]:
    """A short one, since a socket's path can have only 108 bytes."""
    folder = os.open(os.path.dirname(copy), os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{SOCKET}"
    finally:
        os.close(folder)
