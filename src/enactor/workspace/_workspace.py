"""`Workspace`: what the user hands to code."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field

from enactor._errors import UsageError
from enactor.guest.wire.protection import Protection


@dataclass(frozen=True)
class Workspace:
    """A folder of yours as the code's working directory, natively or in a container.

    Attributes:
        path: The folder. It must exist, and has the same path inside the sandbox.
        read_only: If true, code can read the folder, and writes only in `$TMPDIR`.
        packages: Requirements to install for the code, such as `"pandas>=2"`.
        egress: The hosts that code may reach, each with an optional port.
        credentials: For each host, the headers that Enactor's proxy adds to the code's requests.
            Code never sees them.
        expose: Globs for the files to open that are otherwise hidden or read-only, such as
            `".env"`.

    Example:
        ```python
        from pathlib import Path

        from enactor import Session, Workspace

        Path("data").mkdir(exist_ok=True)
        Path("data/notes.txt").write_text("Call Ada")
        with Session(workspace=Workspace("data", read_only=True)) as session:
            print(session.run("open('notes.txt').read()").value)  # Call Ada
        ```
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    read_only: bool = False
    packages: Iterable[str] = ()
    egress: Iterable[str] = ()
    credentials: Mapping[str, Mapping[str, str]] = field(default_factory=dict, repr=False)
    expose: Iterable[str] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike) or not os.fspath(self.path):
            raise UsageError(f"A workspace's path must name a folder, not {self.path!r}.")
        path = os.path.realpath(os.path.expanduser(self.path))
        if not os.path.isdir(path):
            fault = "is not a folder" if os.path.exists(path) else "does not exist"
            raise UsageError(f"The workspace {self.path} {fault}. Create it, or name another.")
        object.__setattr__(self, "path", path)
        for name in ("packages", "egress", "expose"):
            given = getattr(self, name)
            is_list = isinstance(given, Iterable) and not isinstance(given, str)
            items = tuple(given) if is_list else ()
            if not is_list or not all(isinstance(item, str) for item in items):
                raise UsageError(f"A workspace's {name} must be a list of names, not {given!r}.")
            object.__setattr__(self, name, items)
        for glob in self.expose:
            if not glob.strip("./ ") or glob.startswith(("/", "~/", "!")) or _is_unsound(glob):
                raise UsageError(
                    f"A workspace's expose takes globs for paths inside the folder, relative to "
                    f"it, such as '.env' or '.git/hooks/*'; not {glob!r}."
                )
        if self.egress or self.credentials != {}:
            from enactor.workspace._egress.rules import Rules

            Rules(self.egress, self.credentials)


def _is_unsound(glob: str) -> bool:
    return ".." in glob.split("/") or not glob.isprintable()


WorkspaceLike = Workspace | str | os.PathLike[str]


def as_workspace(given: WorkspaceLike) -> Workspace:
    return given if isinstance(given, Workspace) else Workspace(given)


def protection_of(workspace: Workspace) -> Protection:
    """What it `hides` and `protects`, with the folder's links as they are now."""
    protection = Protection(str(workspace.path), workspace.expose)
    protection.survey()
    return protection


def remembered(workspace: Workspace) -> dict[str, object]:
    """What the journal keeps: of credentials, only which hosts have any."""
    return vars(workspace) | {"credentials": list(workspace.credentials)}
