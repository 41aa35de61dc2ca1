"""Packages for code: asking uv for wheels, and the user's cache of what it installed.

Nothing of a package runs here: it is downloaded, unpacked and compiled.

Invariant: an entry is made in a draft folder and renamed into place, and then never changes. So
one that exists is whole, whoever else was making it and however they ended.
"""

import contextlib
import hashlib
import os
import re
import shutil
import stat
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

_DRAFT = "draft-"
_ABANDONED_SECONDS = 24 * 3600
_INDEX_SETTINGS = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_FIND_LINKS")

SECONDS = 900

_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?"
_CLAUSE = r"(?:==|!=|<=|>=|~=|<|>) *[0-9][A-Za-z0-9.*+!]*"
_REQUIREMENT = re.compile(
    rf"({_NAME})(?:\[{_NAME}(?:, *{_NAME})*\])? *(?:{_CLAUSE}(?: *, *{_CLAUSE})*)?"
)
# uv takes a name that ends so for a file.
_ARCHIVE = re.compile(r"\.(whl|zip|tar|tgz|tbz|txz|tlz|gz|bz2|xz|lz|lzma|zst)\b", re.IGNORECASE)
_GLIBC_MINORS = (17, 28, *range(31, 41))  # those for which uv has a platform
_MAX_CHARS = 200
_MAX_CAUSE_CHARS = 1000
# These could have uv build a package, or have its Python import one.
_WITHHELD = ("PYTHON", "UV_NO_BINARY", "UV_WORKING_DIR", "UV_PROJECT", "ENACTOR_", "PGPASS")


class OtherPython(Protocol):
    """One on Linux that cannot be run from here: a container's."""

    @property
    def python(self) -> str: ...
    @property
    def executable(self) -> str: ...
    @property
    def machine(self) -> str: ...
    @property
    def libc(self) -> str: ...
    @property
    def installed(self) -> Sequence[str]: ...
    def compile(self, folder: Path) -> None: ...


class PackageCache:
    def __init__(self, other: OtherPython | None = None) -> None:
        """For the host's own Python, unless another is given."""
        self._other = other
        self.root = _user_folder("XDG_CACHE_HOME", "~/.cache") / "enactor" / "packages"

    def host_paths(self) -> dict[str, Path]:
        """What decides an installation, and so must be out of the code's reach."""
        settings = os.environ.get("UV_CONFIG_FILE")
        return {
            "the package cache (XDG_CACHE_HOME)": self.root,
            "uv's settings (XDG_CONFIG_HOME)": Path(os.path.realpath(settings))
            if settings
            else _user_folder("XDG_CONFIG_HOME", "~/.config") / "uv",
        }

    def versions(self) -> dict[str, str]:
        """Of the packages that the Python has already, by their normal names."""
        found: dict[str, str] = {}
        for entry in self._other.installed if self._other else _installed_on_host():
            name, _, version = entry.removesuffix(".dist-info").partition("-")
            if version:
                found.setdefault(normal_name(name), version)
        return found

    def resolve(self, requirements: Sequence[str]) -> list[str]:
        """The same pins for the same requirements, for as long as the cache is kept."""
        for requirement in requirements:
            name_of(requirement)
        indexes = [os.environ.get(name, "") for name in _INDEX_SETTINGS]
        lock = self.root / f"{self._key([*sorted(set(requirements)), *indexes])}.txt"
        with _explained():
            if not lock.exists():
                # These versions may be imported already, so they are the safest to meet.
                preferred = [f"{name}=={version}" for name, version in self.versions().items()]
                with self._draft() as draft:
                    pins = _uv_resolve(requirements, preferred, draft, self._target())
                    (draft / "lock").write_text("\n".join(pins))
                    (draft / "lock").replace(lock)
            return lock.read_text().split()

    def folder_of(self, pins: Sequence[str]) -> Path:
        """A folder with exactly these, installed now if need be."""
        folder = self.root / self._key(sorted(pins))
        with _explained():
            if not folder.exists():
                with self._draft() as draft:
                    made = _uv_install(pins, draft, self._target())
                    if self._other:
                        _redirect_scripts(made / "bin", self._other.executable)
                        self._other.compile(made)
                        _open_to_all(made)
                    try:
                        made.rename(folder)
                    except OSError:
                        if not folder.exists():  # else another process was quicker
                            raise
        return folder

    def _target(self) -> list[str]:
        """uv's options for it. None for the host's."""
        if (other := self._other) is None:
            return []
        system = "unknown-linux-musl"
        if glibc := re.match(r"glibc 2\.(\d+)", other.libc):
            known = (minor for minor in _GLIBC_MINORS if minor <= int(glibc[1]))
            system = f"manylinux_2_{max(known, default=_GLIBC_MINORS[0])}"
        return ["--python-version", other.python, "--python-platform", f"{other.machine}-{system}"]

    def _key(self, lines: Sequence[str]) -> str:
        if other := self._other:
            python = [*self._target(), other.executable, *sorted(other.installed)]
        else:
            python = [sys.implementation.cache_tag, sys.abiflags, sysconfig.get_platform()]
            python.append(sys.executable)
        return hashlib.sha256("\n".join([*python, *lines]).encode()).hexdigest()[:32]

    @contextlib.contextmanager
    def _draft(self) -> Iterator[Path]:
        self.root.mkdir(0o700, parents=True, exist_ok=True)
        for old in self.root.glob(f"{_DRAFT}*"):
            with contextlib.suppress(OSError):
                if time.time() - old.stat().st_mtime > _ABANDONED_SECONDS:
                    shutil.rmtree(old)
        with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=self.root) as draft:
            yield Path(draft)


def _installed_on_host() -> Iterator[str]:
    """By the folders' names, which is far quicker than reading each one's metadata."""
    for folder in sys.path:
        if folder.endswith(("site-packages", "dist-packages")):
            yield from (entry.name for entry in Path(folder).glob("*.dist-info"))


def _redirect_scripts(folder: Path, executable: str) -> None:
    """uv has put the host's Python at their top."""
    for script in filter(Path.is_file, folder.glob("*")):
        with script.open("rb") as file:
            is_script = file.read(2) == b"#!"
        if is_script:
            host, other = os.fsencode(sys.executable), os.fsencode(executable)
            script.write_bytes(script.read_bytes().replace(host, other, 1))


def _open_to_all(folder: Path) -> None:
    """Whatever the umask: a container's user may be another. The cache's own folder is closed."""
    for path in (folder, *folder.rglob("*")):
        if not stat.S_ISLNK(mode := path.lstat().st_mode):
            path.chmod(stat.S_IMODE(mode) | (0o555 if mode & stat.S_IXUSR else 0o444))


def modules_in(folder: Path) -> dict[str, set[str]]:
    """The top-level names that each package there provides."""
    import importlib.metadata

    return {
        normal_name(package.name): {f.parts[0].partition(".")[0] for f in package.files or ()}
        for package in importlib.metadata.distributions(path=[str(folder)])
    }


def lay_over(source: Path, target: Path) -> None:
    """Add a cached folder's files to `target`, by hard links where that is possible."""
    with _explained():
        before = target.stat().st_mtime
        shutil.copytree(source, target, copy_function=_link_or_copy, dirs_exist_ok=True)
        # Python lists a folder on its path again only when this time changes.
        for changed in (target, *filter(Path.is_dir, target.iterdir())):
            os.utime(changed, (before + 1, before + 1))


def _link_or_copy(source: str, target: str) -> None:
    if not os.path.lexists(target):
        try:
            os.link(source, target)
        except OSError:
            shutil.copy2(source, target)


def _user_folder(variable: str, default: str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(os.environ.get(variable) or default)))


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PackageError(
            f"{error}. Free some space, or set XDG_CACHE_HOME to a folder that you can write."
        ) from None


class PackageError(Exception):
    """The message names the cause and the remedy."""


def name_of(requirement: str) -> str:
    """In its normal form. Anything but a name with extras and versions is refused."""
    match = _REQUIREMENT.fullmatch(requirement) if len(requirement) <= _MAX_CHARS else None
    if match is None or _ARCHIVE.search(requirement):
        raise PackageError(
            f"{requirement[:_MAX_CHARS]!r} does not name a package. Write a name with optional "
            "extras and versions, such as 'pandas[excel]>=2': no URL, path or option."
        )
    return normal_name(match[1])


def normal_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _uv_resolve(
    requirements: Sequence[str], preferred: Iterable[str], draft: Path, python: list[str]
) -> list[str]:
    """Pins for `requirements` and all that they need. `draft` is an empty folder."""
    lock = draft / "pins.txt"
    lock.write_text("\n".join(preferred))  # uv keeps the versions in its output file, if it can
    options = ["--no-header", "--no-annotate", "-o", str(lock), *python]
    _uv(["compile", "-", *options], requirements, draft)
    return sorted(line for line in lock.read_text().splitlines() if re.match(r"\w", line))


def _uv_install(pins: Sequence[str], draft: Path, python: list[str]) -> Path:
    """Returns the folder that holds them, inside `draft`."""
    target = draft / "site"
    options = ["--no-deps", "--link-mode", "copy", "--target", str(target)]
    # Compiled now, since the sandbox cannot keep bytecode there. Another Python compiles its own.
    options += python or ["--compile-bytecode"]
    _uv(["install", "-r", "-", *options], pins, draft)
    (target / ".lock").unlink(missing_ok=True)
    return target


def _uv(arguments: list[str], requirements: Sequence[str], draft: Path) -> None:
    from uv import find_uv_bin

    for requirement in requirements:
        name_of(requirement)
    options = ["--only-binary", ":all:", "--python", sys.executable, "--no-python-downloads"]
    options += ["--cache-dir", str(draft.parent / "downloads"), "--quiet", "--color", "never"]
    try:
        ran = subprocess.run(
            [find_uv_bin(), "pip", *arguments, *options],
            input="\n".join(requirements),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            cwd="/",  # it looks for a project's settings from here upwards
            env={k: v for k, v in os.environ.items() if not k.startswith(_WITHHELD)},
            timeout=SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise PackageError(f"uv did not finish in {SECONDS} seconds. Try again.") from None
    if ran.returncode:
        raise PackageError(
            f"{_cause(ran.stderr)} Check the names and versions; only packages with a wheel for "
            "this Python can be installed."
        )


def _cause(report: str) -> str:
    """One line, without the hints about uv's own flags, or what may be secret in an address."""
    text = re.split(r"\n\s*hint:", report, flags=re.IGNORECASE)[0]
    text = re.sub(r"(\w+://)(?:[^/\s]*@)?([^/\s`)]*)[^\s`)]*", r"\1\2", text)
    words = re.sub(r"[\u00d7\u2500-\u25ff]|\b(?:error|cause):", " ", text).split()
    return " ".join(words)[:_MAX_CAUSE_CHARS].rstrip(".") + "."
