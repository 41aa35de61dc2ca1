"""A workspace's packages: those that the user listed, and those that code asks for at the gate."""

import dataclasses
import json
import os
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

from enactor._errors import SandboxError, ToolError, UsageError
from enactor.gate import current_asker
from enactor.guest.wire.protection import folded
from enactor.guest.wire.values import decode
from enactor.journal import CallRecord, Journal, RunLog
from enactor.sandbox import Access, Image
from enactor.session._settings import RunSpec
from enactor.session._temporary import ClaimedFolder
from enactor.tools import tool
from enactor.workspace import (
    SECONDS,
    PackageCache,
    PackageError,
    Workspace,
    lay_over,
    modules_in,
    name_of,
)


class AddedFolder:
    def __init__(self) -> None:
        try:
            claimed = ClaimedFolder("enactor-packages-", "added")
        except OSError as error:
            raise SandboxError(f"No temporary folder is writable ({error}). Set TMPDIR.") from None
        self.path = Path(claimed.path)
        self.remove = weakref.finalize(self, claimed.remove)


_next: dict[int, AddedFolder] = {}  # by process, since a forked host must not share its parent's
_next_lock = threading.Lock()


def take_folder(*, look_ahead: bool) -> tuple[AddedFolder, Path | None]:
    """An empty folder; and the one after it, with which a spare sandbox can be started."""
    if not look_ahead:
        return AddedFolder(), None
    with _next_lock:
        taken, following = _next.get(os.getpid()), AddedFolder()
        _next[os.getpid()] = following
    is_usable = taken and taken.path.parents[1] == following.path.parents[1] and taken.path.is_dir()
    return taken if taken and is_usable else AddedFolder(), following.path


INSTALL = "install_packages"
_NOTABLE = (
    *("beautifulsoup4", "duckdb", "httpx", "lxml", "matplotlib", "networkx", "numpy"),
    *("opencv-python", "openpyxl", "pandas", "pillow", "plotly", "polars", "pyarrow", "pypdf"),
    *("pyyaml", "requests", "scikit-image", "scikit-learn", "scipy", "seaborn", "statsmodels"),
    "sympy",
)


class Packages:
    """What the conversations of one setup share. `preloaded` gives the fork server's modules."""

    def __init__(
        self, workspace: Workspace, preloaded: Callable[[], Sequence[str]], image: Image | None
    ) -> None:
        self.listed = list(workspace.packages)
        self.cache = PackageCache(image)
        self.tool = tool(self._install, name=INSTALL, effect="write", timeout=2 * SECONDS)
        self.by_run: weakref.WeakKeyDictionary[RunLog, Environment] = weakref.WeakKeyDictionary()
        self._workspace = workspace
        self._preloaded = (lambda: image.modules) if image else preloaded
        try:
            self.pins = self.resolve(self.listed) if self.listed else []
            if self.pins:
                self.folder_of(self.pins)
        except PackageError as error:
            raise UsageError(_not_installed(self.listed, error)) from None

    def environment(self) -> "Environment":
        return Environment(self)

    def listed_folder(self) -> str:
        return str(self.folder_of(self.pins))

    def notable(self) -> list[str]:
        """What a model should know that it can import, with versions, in a stable order."""
        versions = self.cache.versions() | dict(pin.split("==") for pin in self.pins)
        names = sorted({*_NOTABLE, *map(name_of, self.listed)} & versions.keys())
        return [f"{name} {versions[name]}" for name in names]

    def resolve(self, requirements: Sequence[str]) -> list[str]:
        self._refuse_if_writable()
        return self.cache.resolve(requirements)

    def folder_of(self, pins: Sequence[str]) -> Path:
        self._refuse_if_writable()
        folder = self.cache.folder_of(pins)
        if preloaded := set(self._preloaded()):
            versions = self.cache.versions()
            others = {n for n, v in (pin.split("==") for pin in pins) if versions.get(n, v) != v}
            for name, modules in modules_in(folder).items() if others else ():
                if name in others and modules & preloaded:
                    raise PackageError(
                        f"`preload` has imported the host's {name} {versions[name]}, which would "
                        "hide the version asked for. Allow that version, or do not preload it."
                    )
        return folder

    def _refuse_if_writable(self) -> None:
        spelling = folded if sys.platform == "darwin" else str
        folder = spelling(str(self._workspace.path))
        for what, path in self.cache.host_paths().items():
            if not self._workspace.read_only and Path(spelling(str(path))).is_relative_to(folder):
                raise PackageError(
                    f"The workspace holds {what}, so code could change what the host installs. "
                    "Choose a narrower workspace, or move that."
                )

    def _install(self, names: list[str]) -> list[str]:
        """Install packages from the index, such as ["seaborn", "scipy>=1.11"], for import.

        Returns the versions that were added.
        """
        try:
            return self.by_run[current_asker.get().account.log].add(names)
        except PackageError as error:
            raise ToolError(_not_installed(names, error)) from None


class Environment:
    """The packages of one conversation.

    Its sandbox reads two folders: the cached one of the listed packages, and one of its own that
    the host fills. A replay fills that at the points where the run did, since code may well ask
    for a package only because an import failed.
    """

    def __init__(self, packages: Packages) -> None:
        self._packages, self._pins = packages, packages.pins
        self._added: list[tuple[int, list[str]]] = []  # with the action that asked
        self._action = 0  # the latest that is known
        self._present: set[str] = set()
        self._folder: AddedFolder | None = None
        self._lock = threading.RLock()

    def adopt(self, log: RunLog, *, is_live: bool) -> None:
        """Go on under `log`, whose record then names the pins that it really has."""
        self._packages.by_run[log] = self
        if not is_live and (latest := log.latest_stored):
            self.recall(log.journal, latest, is_continued=not log.is_stored)
        if json.loads(log.run.pins) != self._pins:
            log.note_pins(self._pins)

    def recall(self, journal: Journal, run_id: str, *, is_continued: bool = False) -> None:
        """Take up a run's pins. One that continues it has its own, if it lists other packages."""
        run = journal.run(run_id)
        then = RunSpec.of(run).workspace
        if not is_continued or (then.path and then.packages == self._packages.listed):
            self._pins = json.loads(run.pins)
        if last := journal.last_action(run_id):
            self._action = last.number
        self._added = [
            (call.action, pins)
            for run in journal.lineage(run_id)
            for call in journal.find(CallRecord, run=run.id, tool=INSTALL)
            if (pins := _added_by(call))
        ]

    def open(self, access: Access, *, wants_spare: bool) -> Access:
        """`access`, with the folders for a new sandbox."""
        self.close()
        listed = [str(self._cached(self._pins))] if self._pins else []
        self._folder, following = take_folder(look_ahead=wants_spare)
        self._present = set()
        spare = None
        if following:
            spare = dataclasses.replace(access, packages=(*listed, str(following)))
        return dataclasses.replace(access, packages=(*listed, str(self._folder.path)), spare=spare)

    def close(self) -> None:
        folder, self._folder = self._folder, None
        if folder:
            folder.remove()

    def add(self, requirements: Sequence[str]) -> list[str]:
        """What is installed keeps its version, since code may have imported it."""
        with self._lock:
            held = [*self._pins, *(pin for _, pins in self._added for pin in pins)]
            wanted = self._packages.resolve([*requirements, *held]) if requirements else []
            if new := [pin for pin in wanted if pin not in held]:
                self._provide(new, self._packages.folder_of(new))
                self._added.append((self._action, new))
            return new

    def catch_up(self, before: int) -> None:
        """Give the sandbox what was added before the action that is about to start."""
        self._action = max(self._action, before)
        for action, pins in self._added:
            if action < before and not self._present.issuperset(pins):
                self._provide(pins, self._cached(pins))

    def replay(self, call: CallRecord) -> None:
        """The code is about to get this recorded answer."""
        if call.tool == INSTALL and (pins := _added_by(call)):
            self._provide(pins, self._cached(pins))

    def _provide(self, pins: list[str], source: Path) -> None:
        if folder := self._folder:
            lay_over(source, folder.path)
            self._present.update(pins)

    def _cached(self, pins: list[str]) -> Path:
        try:
            return self._packages.folder_of(pins)
        except PackageError as error:
            raise SandboxError(_not_installed(pins, error)) from None


def _added_by(call: CallRecord) -> list[str]:
    return list(decode(call.result)) if call.status == "ok" and call.result else []


def _not_installed(requirements: Sequence[str], error: PackageError) -> str:
    return f"Cannot install {', '.join(map(repr, requirements))[:300]}: {error}"
