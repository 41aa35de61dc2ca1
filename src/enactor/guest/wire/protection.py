"""Which of a workspace's files are hidden from code, and which it cannot change.

The host and the supervisor judge by the same rules. Each path here is relative to the folder.

A git config is read to tell the settings that are only data from those that may run something.
Git adds such settings with most releases, so it is the harmless ones that are listed.
"""

import contextlib
import fnmatch
import functools
import os
import re
import stat
import time
import unicodedata
from collections.abc import Iterable, Iterator

TOKEN_FOLDER = ".enactor-tokens"  # `enactor login`'s folder, which nothing exposes
# A name counts at any depth and in either case, and a folder's name covers all that it holds.
HIDDEN = (
    *(".env", ".env.*", ".env-*", ".env_*", "*.env", "secrets.toml"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "*.pem", "*.key", "*.p12", "*.pfx"),
    *(".netrc", ".git-credentials", ".npmrc", ".pypirc", ".pgpass"),
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker"),
    *(TOKEN_FOLDER, "oauth.sqlite3*"),  # the files too, for a workspace inside that folder
)
PROTECTED = (
    *("enactor.toml", ".envrc", ".mcp.json", ".claude", ".cursor", ".vscode", ".idea"),
    *(".devcontainer", ".bashrc", ".bash_profile", ".profile", ".zshrc", ".zshenv", ".zprofile"),
    *(".gitconfig", ".githooks", ".husky", ".pre-commit-config.yaml"),
    *("commondir", "config.worktree"),
)
NOT_SECRET = ("*.example", "*.sample", "*.template", "*.pub", "cacert.pem")

_REPOSITORY_MARKS = ("objects", "refs")  # with these, git takes any folder for a repository
_SETTLED_NS = 2_000_000_000  # a folder can change again within one tick of its clock
_MAX_LINKS = 40
_IGNORED = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")  # by HFS+
_REMEDY = "Only the user can open it, by naming it in the workspace's `expose`."
_NO_REMEDY = "Nothing opens it, not even the workspace's `expose`."

MAX_BYTES = 1 << 20

_TOKEN = re.compile(
    r"""[ \t\r\n]++ | [#;][^\n]*+
    | \[ (?P<section>[A-Za-z0-9.-]++)
      (?:[ \t]++ "(?P<subsection>(?>(?:[^"\\\n]++|\\[^\n])*))")? \]
    | (?P<key>[A-Za-z][A-Za-z0-9-]*+) [ \t]*+
      (?: = (?P<value>(?>(?:[^"\\\n#;]++ | \\. | "(?>(?:[^"\\\n]++|\\.)*)")*))
          (?=[\n#;]) | (?=\n) )""",
    re.VERBOSE | re.DOTALL,
)
_HARMLESS = re.compile(
    r"""core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|eol
        |precomposeunicode|autocrlf|safecrlf|quotepath|abbrev|whitespace|compression|longpaths)
    | (user|author|committer)\.(name|email) | (advice|color|status|log)\..+ | init\.defaultbranch
    | branch\..+\.(remote|pushremote|merge|rebase|description) | branch\.(sort|autosetup\w+)
    | remote\..+\.(url|pushurl|fetch|push|tagopt|prune|mirror) | fetch\.prune | safe\.directory
    | pull\.(rebase|ff) | push\.(default|autosetupremote|followtags) | merge\.(ff|conflictstyle)
    | (commit|tag)\.gpgsign | (gc|maintenance)\.auto | rebase\.auto(stash|squash)
    | diff\.(renames|algorithm) | rerere\.enabled | extensions\.(objectformat|refstorage)""",
    re.VERBOSE,
)
_ADDRESSES = ("remote", "pushremote", "url", "pushurl")
_NAMES_A_PROGRAM = re.compile(r"^-|::")  # an option for ssh, or a remote helper


def _any_of(globs: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs)))


_HIDDEN, _PROTECTED, _NOT_SECRET = map(_any_of, (HIDDEN, PROTECTED, NOT_SECRET))


def folded(path: str) -> str:
    """The same for all spellings that some file system takes for one name, as a Mac's do."""
    if path.isascii():
        return path.lower()
    decomposed = unicodedata.normalize("NFD", _IGNORED.sub("", path))
    return unicodedata.normalize("NFD", decomposed.casefold())


class Protection:
    def __init__(self, folder: str, expose: Iterable[str] = (), kept: Iterable[str] = ()) -> None:
        """`kept` are paths that the host runs from. Nothing opens those to a change."""
        self.folder, self._top = folder, f"{folded(folder)}/"
        self._kept = tuple(f"{folded(path)}/" for path in kept)
        # As in .gitignore, a glob with no slash inside it applies at any depth.
        globs = [glob.rstrip("/") for glob in expose]
        self._expose = [(glob if "/" in glob else f"**/{glob}").split("/") for glob in globs]
        self._expose = [[part for part in glob if part not in ("", ".")] for glob in self._expose]
        # What `survey` has found to be guarded under another name, and whether it is hidden.
        self._targets: dict[str, bool] = {}
        self._inodes: dict[tuple[int, int], bool] = {}
        self._token_targets: set[str] = set()
        self.leading_out: set[str] = set()  # the guarded names that it followed out of the folder
        self._listings: dict[str, tuple[int, list[str], list[str]]] = {}

    def exposes(self, path: str) -> bool:
        is_named = any(_covers(glob, path.split("/")) for glob in self._expose)
        return is_named and not self._holds_tokens(path)

    def hides(self, path: str) -> bool:
        """Code can neither read nor change it, and the journal does not know of it."""
        is_secret = any(map(_is_secret, folded(path).split("/")))
        return (is_secret or True in self._as_target(path)) and not self.exposes(path)

    def protects(self, path: str, *, is_folder: bool = False) -> bool:
        """Code cannot make, change or remove it. A git config has a rule of its own."""
        if self._kept and f"{folded(path)}/".startswith(self._kept):
            return True
        if is_folder and any(_leads_into(glob, path.split("/")) for glob in self._expose):
            return self._holds_tokens(path)
        parts = path.split("/")
        names = folded(path).split("/")
        is_guarded = (
            any(_PROTECTED.match(name) or _is_secret(name) for name in names)
            or bool(self._as_target(path))
            or (names[-1] == ".git" and not is_folder)  # it would name another folder to use
            or any(
                name == "hooks"
                and not (is_folder if depth == len(names) - 1 else names[-1].endswith(".sample"))
                and self.is_repository("/".join(parts[:depth]))
                for depth, name in enumerate(names)
            )
        )
        return is_guarded and not self.exposes(path)

    def is_git_config(self, path: str) -> bool:
        """Code can replace it whole, with one that names the same commands."""
        parent, name = os.path.split(path)
        return folded(name) == "config" and self.is_repository(parent) and not self.exposes(path)

    def is_repository(self, path: str, given: str = "") -> bool:
        """Or would be, if it held the name `given` too."""
        return folded(os.path.basename(path)) == ".git" or all(
            mark == folded(given) or _may_exist(os.path.join(self.folder, path, mark))
            for mark in _REPOSITORY_MARKS
        )

    def marks_repository(self, path: str) -> bool:
        """Whether git's use of the folder that holds `path` depends on its being there."""
        parent, name = os.path.split(path)
        is_named = folded(os.path.basename(parent)) == ".git"
        is_mark = folded(name) in _REPOSITORY_MARKS
        return is_mark and not is_named and self.is_repository(parent, name)

    def leads_to_target(self, path: str) -> bool:
        return any(target.startswith(f"{folded(path)}/") for target in self._targets)

    def affects_survey(self, path: str) -> bool:
        """Whether a change to this file may change what is guarded."""
        return self.protects(path) or self.is_git_config(path) or self.leads_to_target(path)

    def refusal(
        self, path: str, status: os.stat_result | None = None, *, to_change: bool = False
    ) -> str | None:
        """Why this file cannot be read, or written to. `status` lets a hard link be known."""
        twin = self._inodes.get((status.st_dev, status.st_ino)) if status else None
        twin = None if twin is None or self.exposes(path) else twin
        if twin or self.hides(path):
            if self._holds_tokens(path):
                return f"{path!r} is hidden, since it holds Enactor's own sign-ins. {_NO_REMEDY}"
            return f"{path!r} is hidden, since it may hold a secret. {_REMEDY}"
        if to_change and (twin is not None or self.protects(path) or self.is_git_config(path)):
            return read_only(path)
        return None

    def refusal_to_add(self, path: str) -> str | None:
        """Why the host must not save a file here on code's behalf, making its folders."""
        steps = (step for step in _steps(path) if not os.path.lexists(f"{self.folder}/{step}"))
        if mark := next(filter(self.marks_repository, steps), None):
            return read_only(mark)
        return self.refusal(path, to_change=True)

    def guards_by_link(self, path: str, status: os.stat_result | None) -> bool:
        """Nothing in its name says so, so a copy of the folder may not know."""
        is_twin = status is not None and (status.st_dev, status.st_ino) in self._inodes
        is_linked = is_twin and not self.is_git_config(path)
        return (is_linked or bool(self._as_target(path))) and not self.exposes(path)

    def hidden_names(self) -> set[str]:
        """The outermost paths that their names hide."""
        paths = (next(filter(self.hides, _steps(path)), "") for path in self._candidates())
        return {path for path in paths if _is_secret(folded(os.path.basename(path)))}

    def survey(self, names: Iterable[str] | None = None) -> None:
        """Find the other names of guarded files: the user's links, and paths in git's config."""
        self._targets, self._inodes, self._token_targets = {}, {}, set()
        self.leading_out = set()
        targets: dict[str, bool] = {}
        token_targets: set[str] = set()
        for name, _, route in self.routes(self._candidates() if names is None else names):
            is_hidden, is_token = self._secrecy(name)
            for path in map(self.inside, route):
                if path is None:
                    self.leading_out.add(name)
                    continue
                if path != name:
                    targets[folded(path)] = is_hidden or targets.get(folded(path), False)
                    if is_token:
                        token_targets.add(folded(path))
                if (is_token or not self.exposes(path)) and (key := self._shared_inode(path)):
                    self._inodes[key] = is_hidden or self._inodes.get(key, False)
        self._targets, self._token_targets = targets, token_targets

    def routes(self, names: Iterable[str]) -> Iterator[tuple[str, str, list[str]]]:
        """Each guarded name, with every path that it stands for and the `stops` of that path."""
        listed: set[tuple[str, bool, bool]] = set()
        for name in names:
            is_config, (is_hidden, is_token) = self.is_git_config(name), self._secrecy(name)
            if not (is_hidden or is_config or self.protects(name)):
                continue
            full = f"{self.folder}/{name}"
            first = full, *(paths_in_git_config(full) if is_config else ())
            waiting = list(first)
            while waiting:
                given = waiting.pop()
                with contextlib.suppress(OSError):
                    yield name, given, (route := list(stops(given)))
                    end = route[-1]
                    # Links from one folder outside to the next could lead over the whole disk.
                    is_near = given in first or any(map(self.inside, (given, end)))
                    if end != full and is_near and (end, is_hidden, is_token) not in listed:
                        listed.add((end, is_hidden, is_token))
                        waiting += self._links_in(end, with_exposed=is_token)

    def inside(self, full: str) -> str | None:
        """The name of an absolute path, if it lies beneath the folder."""
        is_inside = folded(full).startswith(self._top)
        return full.split("/", self._top.count("/"))[-1] if is_inside else None

    def _secrecy(self, name: str) -> tuple[bool, bool]:
        """Whether it is hidden, and whether for good."""
        return self.hides(name), TOKEN_FOLDER in folded(name).split("/")

    def _shared_inode(self, path: str) -> tuple[int, int] | None:
        with contextlib.suppress(OSError):
            status = os.lstat(f"{self.folder}/{path}")
            if status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode):
                return status.st_dev, status.st_ino
        return None

    def _links_in(self, top: str, *, with_exposed: bool) -> Iterator[str]:
        """Symbolic and hard. Outside the workspace, only the first level is looked at."""
        waiting = [top] if f"{folded(top)}/" != self._top else []
        while waiting:
            with contextlib.suppress(OSError), os.scandir(waiting.pop()) as entries:
                for entry in entries:
                    path = self.inside(entry.path)
                    if path and not with_exposed and self.exposes(path):
                        continue
                    if entry.is_symlink() or (path and self._shared_inode(path)):
                        yield entry.path
                    elif path and entry.is_dir():
                        waiting.append(entry.path)

    def _candidates(self) -> Iterator[str]:
        """The files that may be guarded. Only folders that have changed are listed again."""
        known, self._listings = self._listings, {}
        waiting = [""]
        while waiting:
            prefix = waiting.pop()
            with contextlib.suppress(OSError):
                changed = os.lstat(f"{self.folder}/{prefix}").st_ctime_ns
                if (listing := known.get(prefix)) is None or listing[0] != changed:
                    is_settled = changed + _SETTLED_NS < time.time_ns()
                    listing = (changed if is_settled else -1, *self._list(prefix))
                self._listings[prefix] = listing
                waiting += listing[1]
                yield from listing[2]

    def _list(self, prefix: str) -> tuple[list[str], list[str]]:
        folders, files = [], []
        takes_all = any(map(_may_be_guarded, folded(prefix).split("/")))
        with os.scandir(f"{self.folder}/{prefix}") as entries:
            for entry in entries:
                name = folded(entry.name)
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{prefix}{entry.name}/")
                elif takes_all or name == "config" or _may_be_guarded(name):
                    files.append(prefix + entry.name)
        return folders, files

    def _holds_tokens(self, path: str) -> bool:
        is_linked = self._token_targets and not self._token_targets.isdisjoint(_steps(folded(path)))
        return bool(is_linked) or f"/{TOKEN_FOLDER}/" in folded(f"{self.folder}/{path}/")

    def _as_target(self, path: str) -> list[bool]:
        steps = _steps(folded(path)) if self._targets else ()
        return [self._targets[step] for step in steps if step in self._targets]


def read_only(path: str, part: str = "") -> str:
    return f"{part}{path!r} is protected, since the user's own programs act on it. {_REMEDY}"


def _may_exist(path: str) -> bool:
    """Code can close a folder, so only a clear no counts."""
    try:
        os.lstat(path)
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True


@functools.lru_cache(maxsize=1024)  # a walk asks about the same folders again and again
def _is_secret(name: str) -> bool:
    return bool(_HIDDEN.match(name)) and not _NOT_SECRET.match(name)


def _may_be_guarded(name: str) -> bool:
    return name == "hooks" or bool(_HIDDEN.match(name) or _PROTECTED.match(name))


def _steps(path: str) -> Iterator[str]:
    parts = path.split("/")
    return ("/".join(parts[: depth + 1]) for depth in range(len(parts)))


def stops(path: str) -> Iterator[str]:
    """Each link on the way to what `path` names, and then that, unless the links form a loop."""
    real, rest, links = "/", path.split("/"), 0
    while rest and links <= _MAX_LINKS:
        step = os.path.normpath(os.path.join(real, rest.pop(0)))
        if os.path.islink(step):
            yield step
            target, links = os.readlink(step), links + 1
            real, rest = "/" if target.startswith("/") else real, target.split("/") + rest
        else:
            real = step
    if not rest:
        yield real


def _covers(glob: list[str], parts: list[str]) -> bool:
    """Whether the glob matches the path, or a folder above it."""
    if not glob or not parts:
        return not glob
    if glob[0] == "**":
        return any(_covers(glob[1:], parts[skip:]) for skip in range(len(parts)))
    return fnmatch.fnmatchcase(parts[0], glob[0]) and _covers(glob[1:], parts[1:])


def _leads_into(glob: list[str], parts: list[str]) -> bool:
    """Whether the glob names something inside this very folder, which code may then make."""
    return len(glob) > 1 and glob[-2] == parts[-1] and _covers(glob[:-1], parts)


Setting = tuple[str, str]  # as in `git config --list`, but with the value as it is written


def read_git_config(path: str) -> bytes:
    """Nothing, if there is no such file. Raises ValueError for one that cannot be a config."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except FileNotFoundError:
        return b""
    try:
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
            raise ValueError("not a git config")
        return os.read(fd, MAX_BYTES)
    finally:
        os.close(fd)


def git_commands(contents: bytes) -> list[Setting]:
    """The settings that are not known to be harmless. Raises ValueError if git might differ."""
    text = os.fsdecode(contents).removeprefix("\ufeff").replace("\r\n", "\n") + "\n"
    found, section, position = [], "", 0
    while position < len(text):
        if not (token := _TOKEN.match(text, position)) or "\0" in token[0]:
            raise ValueError("not a git config")
        position = token.end()
        if token["section"]:
            subsection = token["subsection"]
            section = token["section"].lower() + ("" if subsection is None else f".{subsection}")
        elif token["key"]:
            key, value = token["key"].lower(), (token["value"] or "").strip(" \t")
            is_program = key in _ADDRESSES and _NAMES_A_PROGRAM.search(_unquoted(value))
            if is_program or not _HARMLESS.fullmatch(f"{section}.{key}"):
                found.append((f"{section}.{key}", value))
    return found


def paths_in_git_config(config: str, depth: int = 0, repository: str = "") -> list[str]:
    """The hooks and the further configs to which this one sends git."""
    try:
        settings = git_commands(read_git_config(config))
    except (OSError, ValueError):
        return []
    repository, found = repository or os.path.dirname(config), []
    for name, value in settings:
        if name in ("core.hookspath", "core.fsmonitor") and value not in ("", "true", "false"):
            is_bare = os.path.basename(repository) != ".git"
            top = repository if is_bare else os.path.dirname(repository)
            found.append(os.path.join(top, _unquoted(value)))
        elif re.fullmatch(r"include(if\..*)?\.path", name) and depth < 3:
            included = os.path.join(os.path.dirname(config), _unquoted(value))
            found += [included, *paths_in_git_config(included, depth + 1, repository)]
    return found


def _unquoted(value: str) -> str:
    return value.replace("\\\n", "").replace('"', "").strip()
