"""Which files the supervisor will open, make, move or remove for code that has a workspace.

Each path is a real one, taken from an open descriptor. Code changes no folder but through the
supervisor, which makes one call at a time, so what is checked here stays so until it is used.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterable, Iterator

from .caller import Place, failure, folder_path, pinned
from .wire.protection import Protection, folded, git_commands, read_git_config, read_only

_PUBLIC_IN_PROC = ("stat", "statm", "status", "cmdline", "comm")
_MAX_DRAFTS = 16
_TO_LOOK_INSIDE = stat.S_IRUSR | stat.S_IXUSR


class Guarded(Exception):
    """The message is for the model."""


class FileGuard:
    def __init__(
        self,
        protection: Protection,
        readable: Iterable[str],
        writable: Iterable[str],
        filler: int | None = None,
    ) -> None:
        """The workspace is among `writable`, unless it is read-only."""
        self.filler = filler  # for `Filling`
        self._rules, self._top = protection, f"{protection.folder}/"
        self._writable = tuple(f"{path}/" for path in writable)
        self._readable = tuple(f"{path}/" for path in readable)
        # The interpreter's own packages, where the workspace holds them.
        self._installed = tuple(p for p in self._readable if p[:-1].startswith(self._top))
        self._own_proc = f"/proc/{os.getpid()}/"
        self._device = os.stat(protection.folder).st_dev
        self._is_surveyed = False

    def forget(self) -> None:
        """The user may have changed the folder."""
        self._is_surveyed = False

    def inside(self, path: str) -> str | None:
        """Its name in the workspace, if the workspace's rules apply to it."""
        if not f"{path}/".startswith(self._top) or f"{path}/".startswith(self._installed):
            return None
        if not self._is_surveyed:
            self._rules.survey()
            self._is_surveyed = True
        return path[len(self._top) :]

    def hides(self, path: str) -> bool:
        return self._rules.hides(self.inside(path) or "")

    def is_writable(self, path: str) -> bool:
        # The sandbox's own /tmp can hold the path of a workspace that is read-only.
        is_closed = self._top not in self._writable and f"{path}/".startswith(self._top)
        is_closed |= f"{path}/".startswith(self._installed)
        return not is_closed and f"{path}/".startswith(self._writable)

    def check_open(self, path: str, status: os.stat_result | None, *, to_change: bool) -> None:
        if path.startswith("pipe:"):  # one that the caller holds already
            return
        if (name := self.inside(path)) is not None:
            # A file that has been replaced is still the secret that it was.
            for known_as in {name, name.removesuffix(" (deleted)")}:
                if reason := self._rules.refusal(known_as, status, to_change=to_change):
                    raise Guarded(reason)
            # Through a /proc that is mounted there, the supervisor would show what it can see.
            is_odd = status and not status.st_size and status.st_dev != self._device
            if is_odd and not os.statvfs(os.path.dirname(path)).f_blocks:
                raise failure(errno.EACCES)
        elif not f"{path}/".startswith(self._readable + self._writable) or (
            path.startswith(self._own_proc) and os.path.basename(path) not in _PUBLIC_IN_PROC
        ):
            raise failure(errno.EACCES)
        if to_change:
            self._require_writable(path)

    def check_metadata(self, path: str, status: os.stat_result, mode: int | None = None) -> None:
        if not (name := self.inside(path)):
            return
        if stat.S_ISDIR(status.st_mode):
            self._check_leaving(path, status)
            if mode is not None and mode & _TO_LOOK_INSIDE != _TO_LOOK_INSIDE:
                for inner, inner_status in _beneath(path):  # a survey must still find them
                    self._check_leaving(inner, inner_status)
        elif not (self._rules.is_git_config(name) and _is_gits_probe(status.st_mode, mode)):
            self.check_open(path, status, to_change=True)

    def check_creation(self, path: str, kind: int) -> None:
        self._require_writable(path)
        if name := self.inside(path):
            self._check_name(name, kind)
            if kind != stat.S_IFDIR and self._rules.is_git_config(name):
                raise Guarded(read_only(name))
            parent = os.path.dirname(name)
            if self._rules.marks_repository(name) and not self._rules.is_repository(parent):
                self._adopt(os.path.dirname(path), parent)

    def check_removal(self, path: str, status: os.stat_result) -> None:
        self._require_writable(path)
        if self._top.startswith(f"{path}/"):  # under another path, it would pass for scratch
            raise failure(errno.EBUSY)
        self._check_leaving(path, status)
        if (name := self.inside(path)) and self._rules.marks_repository(name):
            self._require_plain(os.path.dirname(path), os.path.dirname(name))

    def check_move(self, old: str, new: str, status: os.stat_result) -> None:
        self.check_removal(old, status)
        self.check_creation(new, stat.S_IFMT(status.st_mode))
        name = self.inside(new)
        if not stat.S_ISDIR(status.st_mode) or not (name or self.inside(old)):
            return
        source = Protection(old)
        for path, inner in [(old, status), *_beneath(old)]:
            self._check_leaving(path, inner)
            if name:
                arrival = name + path[len(old) :]
                self._check_name(arrival, stat.S_IFMT(inner.st_mode))
                is_named = folded(os.path.basename(arrival)) == ".git"
                is_folder = stat.S_ISDIR(inner.st_mode)
                if is_folder and (is_named or source.is_repository(path[len(old) + 1 :])):
                    self._adopt(path, arrival)

    def is_git_config(self, path: str) -> bool:
        return self._rules.is_git_config(self.inside(path) or "")

    def replace_git_config(self, path: str, source: str, mode: int) -> None:
        """With a checked copy: code may still have the source open."""
        self._require_writable(path)
        name = self.inside(path) or ""
        try:
            contents = read_git_config(source)
            old, new = git_commands(read_git_config(path)), git_commands(contents)
        except ValueError:
            raise Guarded(read_only(name)) from None
        if old != new or os.path.islink(path) or self._rules.protects(name):
            differing = sorted({key for key, _ in set(old) ^ set(new)})
            raise Guarded(
                read_only(name, f"The setting {differing[0][:80]!r} in " if differing else "")
            )
        _install(path, contents, mode)

    def _require_writable(self, path: str) -> None:
        if not self.is_writable(path):
            raise failure(errno.EACCES)

    def _check_name(self, name: str, kind: int) -> None:
        is_folder = kind == stat.S_IFDIR
        is_detour = kind == stat.S_IFLNK and self._rules.leads_to_target(name)
        if is_detour or self._rules.protects(name, is_folder=is_folder):
            raise Guarded(self._rules.refusal(name) or read_only(name))

    def _check_leaving(self, path: str, status: os.stat_result) -> None:
        if not (name := self.inside(path)):
            return
        if stat.S_ISDIR(status.st_mode):
            self._check_name(name, stat.S_IFDIR)
        elif reason := self._rules.refusal(name, status, to_change=True):
            is_only_config = self._rules.is_git_config(name) and not self._rules.protects(name)
            if not (is_only_config and status.st_nlink == 1 and _harmless(path) is not None):
                raise Guarded(reason)

    def _require_plain(self, folder: str, name: str) -> bytes | None:
        """A folder becomes a repository, or stops being one, only if git would run nothing there.

        Returns its config, if it has one that needs guarding.
        """
        os.lstat(f"{folder}/.")  # in a closed folder, both would seem to be missing
        hooks, config = f"{folder}/hooks", f"{folder}/config"
        found = ["hooks"] if os.path.islink(hooks) or os.path.isfile(hooks) else []
        if not found and os.path.isdir(hooks):
            found = [f"hooks/{hook}" for hook in os.listdir(hooks) if not hook.endswith(".sample")]
        contents = None
        is_file = os.path.islink(config) or (os.path.lexists(config) and not os.path.isdir(config))
        if is_file and (contents := _harmless(config)) is None:
            found.append("config")
        for path in (os.path.join(name, each) for each in found):
            if not self._rules.exposes(path):
                raise Guarded(read_only(path))
        return contents

    def _adopt(self, folder: str, name: str) -> None:
        if (contents := self._require_plain(folder, name)) is not None:
            _install(f"{folder}/config", contents, os.stat(f"{folder}/config").st_mode)


class ConfigDrafts:
    """A copy of a repository is written file by file, its config too.

    That goes to a file with no name, and takes its place only once it has been checked.
    """

    def __init__(self, guard: FileGuard) -> None:
        self._guard = guard
        self._open: dict[int, tuple[int, int]] = {}  # each one's folder, and the size last seen
        self.installed: set[str] = set()

    def begin(self, place: Place) -> int:
        """Returns the descriptor for code to write to."""
        self._guard.check_creation(path := _draft_beside(place.path), stat.S_IFREG)
        if len(self._open) >= _MAX_DRAFTS:
            self._drop(next(iter(self._open)))
        draft = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        os.unlink(path)
        self._open[draft] = os.dup(place.folder), 0
        return os.dup(draft)

    def settle(self) -> None:
        for draft, (folder, seen) in self._open.items():
            with contextlib.suppress(OSError):
                if (size := os.fstat(draft).st_size) != seen:
                    self._open[draft] = folder, size
                    self._put_in_place(draft, f"{folder_path(folder)}/config")

    def close(self) -> None:
        self.installed.clear()
        for draft in list(self._open):
            self._drop(draft)

    def _put_in_place(self, draft: int, path: str) -> None:
        try:
            self._guard.replace_git_config(path, pinned(draft), 0o644)
            self.installed.add(path)
        except Guarded as refusal:
            os.write(2, f"Nothing was saved. {refusal}\n".encode(errors="backslashreplace"))

    def _drop(self, draft: int) -> None:
        os.close(self._open.pop(draft)[0])
        os.close(draft)


def _draft_beside(path: str) -> str:
    return f"{os.path.dirname(path)}/.enactor-{os.urandom(8).hex()}"


def _is_gits_probe(old: int, new: int | None) -> bool:
    """`git init` learns whether modes work by flipping one bit of its config, and back."""
    return new is not None and (old ^ new) & 0o777 in (0, stat.S_IXUSR)


def _harmless(config: str) -> bytes | None:
    """Its contents, if they name no command."""
    try:
        contents = read_git_config(config)
        return None if os.path.islink(config) or git_commands(contents) else contents
    except ValueError:
        return None


def _install(path: str, contents: bytes, mode: int) -> None:
    draft = _draft_beside(path)
    with open(draft, "xb") as file:
        try:
            os.fchmod(file.fileno(), mode & 0o666)
            file.write(contents)
            file.flush()
            os.rename(draft, path)
        except OSError:
            os.unlink(draft)
            raise


def _beneath(top: str) -> Iterator[tuple[str, os.stat_result]]:
    """A folder that cannot be listed is an error, since it could hold anything."""
    waiting = [top]
    while waiting:
        with os.scandir(waiting.pop()) as entries:
            found = [(entry.path, entry.stat(follow_symlinks=False)) for entry in entries]
        waiting += (path for path, status in found if stat.S_ISDIR(status.st_mode))
        yield from found
