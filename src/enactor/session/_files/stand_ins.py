"""The large files of a private copy, which are blank until somebody is about to read them.

A stand-in has the size, mode and time of its file, and takes no room. It is a file of the copy's
own, so nothing that is written to it can reach the user's.
"""

import contextlib
import os
import socket
import stat
import threading
import time
from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

from enactor._errors import EnactorError, SandboxError
from enactor.guest.wire.stand_ins import LARGEST_COPIED, QUESTION, address_beside, question_about
from enactor.workspace import Entry, FileRefused, draft_name, parent_of, put, status_of

Source = Callable[[], Iterable[bytes]]  # raises `FileRefused` if that version is gone


class _StandIn(NamedTuple):
    path: str  # as it was given; code may have moved it since
    entry: Entry
    witness: str
    source: Source


def put_blank(folder: str, path: str, entry: Entry) -> str:
    """Returns its second name, which is out of code's reach. Raises `FileRefused`."""
    put(folder, path, entry, ())  # makes its folders, and way for it
    witness, draft = f"{folder}-{os.urandom(8).hex()}", draft_name()
    with parent_of(folder, path) as (parent, name), open(witness, "xb") as file:
        file.truncate(entry.size)
        with contextlib.suppress(OSError):  # only root can give a file away
            os.fchown(file.fileno(), entry.uid, entry.gid)
        os.link(witness, draft, dst_dir_fd=parent)
        os.fchmod(file.fileno(), entry.mode)
        os.utime(file.fileno(), ns=(entry.modified_ns, entry.modified_ns))
        os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
    return witness


class StandIns:
    """Fills them on a thread of its own, as the sandbox's supervisor asks."""

    def __init__(self, folder: str) -> None:
        self._folder, self._owner = folder, os.getpid()
        self.lock = threading.RLock()  # whoever holds it sees no file half filled
        self.missed: dict[str, Exception] = {}  # those that could not be filled
        self._blank: dict[bytes, _StandIn] = {}
        self._asked: set[bytes] = set()
        self._clock: tuple[float, float | None] = 0.0, None  # the seconds so far, and since when
        self._is_closed = False
        self._listener: socket.socket | None = None

    def listen(self) -> None:
        listener = self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with address_beside(self._folder) as address:
            listener.bind(address)
            os.chmod(address, 0o666)  # its folder is closed, but a container may be given it
        listener.listen()
        threading.Thread(
            target=self._serve, args=[listener], name="enactor-stand-ins", daemon=True
        ).start()

    def put(self, path: str, entry: Entry, source: Source) -> None:
        witness = put_blank(self._folder, path, entry)
        self._blank[question_about(os.stat(witness))] = _StandIn(path, entry, witness, source)

    def remove(self, path: str) -> None:
        """If there is one at this path."""
        status = status_of(self._folder, path) if self._blank else None
        if status and (blank := self._blank.get(question_about(status))):
            put(self._folder, path, None)
            del self._blank[question_about(status)]
            os.unlink(blank.witness)

    def was_asked_for(self, status: os.stat_result) -> bool:
        return question_about(status) in self._asked

    def stands_for(self, status: os.stat_result) -> Entry | None:
        """For a scan. None if the file is to be read."""
        blank = self._blank.get(question := question_about(status))
        if blank and not blank.entry.identity and status.st_mtime_ns != blank.entry.modified_ns:
            return blank.entry if self._fill(question) else None  # its time was all we knew it by
        return blank.entry if blank else None

    def fill(self, path: str) -> None:
        """Call before the host reads a file of the copy. Raises `FileRefused`."""
        status = status_of(self._folder, path) if self._blank else None
        if status and (reason := self._fill(question_about(status))):
            raise FileRefused(reason)

    def fill_moved(self, sizes: Container[int]) -> None:
        """Call before the user's folder loses files of these sizes. Raises `FileRefused`.

        One may be the only source of a stand-in that code has moved, even out of the copy.
        """
        with self.lock:
            for question, blank in list(self._blank.items()):
                if blank.entry.is_kept or blank.entry.size not in sizes:
                    continue
                status, here = os.stat(blank.witness), status_of(self._folder, blank.path)
                is_moved = status.st_nlink > 1 and not (here and os.path.samestat(here, status))
                if is_moved and (reason := self._fill(question)):
                    raise FileRefused(reason)

    def seconds(self) -> float:
        """How long it has taken to fill files so far. That is no time of the code's."""
        seconds, since = self._clock
        return seconds if since is None else seconds + time.monotonic() - since

    def close(self) -> None:
        """Once the sandbox is closed."""
        self._is_closed = True
        if self._listener and os.getpid() == self._owner:  # not a fork of the host, as it exits
            with contextlib.suppress(OSError), self.lock:
                self._listener.shutdown(socket.SHUT_RDWR)

    def _serve(self, listener: socket.socket) -> None:
        with listener, contextlib.suppress(OSError):
            while True:  # a supervisor that is lost has a successor
                with listener.accept()[0] as supervisor, contextlib.suppress(OSError):
                    while question := supervisor.recv(QUESTION.size):
                        self._asked.add(question)
                        reason = self._fill(question).encode(errors="backslashreplace")
                        supervisor.send(question + reason, socket.MSG_NOSIGNAL)

    def _fill(self, question: bytes) -> str:
        """Returns why it is still blank, if it is."""
        with self.lock:
            if (blank := self._blank.get(question)) is None:
                return ""
            self._clock = self.seconds(), time.monotonic()
            try:
                self._write(blank)
                os.unlink(blank.witness)
            except OSError as error:
                self.missed[blank.path] = no_room(f"{blank.path!r}: {error.strerror}.")
            except (EnactorError, FileRefused) as error:
                self.missed[blank.path] = error
            else:
                del self._blank[question]
                return ""
            finally:
                self._clock = self.seconds(), None
            return str(self.missed[blank.path])

    def _write(self, blank: _StandIn) -> None:
        """Its mode and times stay, and after a failure it is a stand-in still."""
        status = os.stat(blank.witness)
        with contextlib.ExitStack() as afterwards:
            afterwards.callback(
                os.utime, blank.witness, ns=(status.st_atime_ns, status.st_mtime_ns)
            )
            afterwards.callback(os.chmod, blank.witness, stat.S_IMODE(status.st_mode))
            os.chmod(blank.witness, status.st_mode & 0o666 | stat.S_IWUSR)
            try:
                with open(blank.witness, "r+b") as file:
                    for chunk in blank.source():
                        if self._is_closed:
                            raise FileRefused("The sandbox has been closed.")
                        file.write(chunk)
            except BaseException:
                os.truncate(blank.witness, LARGEST_COPIED + 1)  # a smaller one opens unasked
                os.truncate(blank.witness, blank.entry.size)
                raise


def no_room(cause: object) -> SandboxError:
    return SandboxError(
        f"Cannot copy the workspace for a replay: {cause} "
        "Free some disk space, or set TMPDIR to a folder that has it."
    )
