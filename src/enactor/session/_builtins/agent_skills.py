"""Agent Skills: each `NAME/SKILL.md` of the skills folder. The host only ever reads their files."""

import contextlib
import html
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from enactor._errors import ToolError
from enactor._text import BYTES_PER_TOKEN, clip, nearest
from enactor._user_text import NotText, decode_text
from enactor.guest.wire.skills import LOAD_FILES, READ, RUN
from enactor.session._builtins.skill_folder import SkillFolder
from enactor.session._builtins.skill_format import SkillFile, parse_skill_file
from enactor.session._builtins.skills import MAX_BYTES, SkillError, read_bytes, refuse_if_taken
from enactor.tools import Document, Tool, Toolset, overview, tool

_FILE_NAMES = ("SKILL.md", "skill.md")
_NEAR_FILE_NAME = re.compile(r"(?i)skills?\.md(\.txt)?")
_MOST_LISTED_FILES = 100


class AgentSkills:
    """Which there are is settled here, once. Their files are read at each call."""

    def __init__(self, folder: Path, writable: Path | None, *, runs_scripts: bool) -> None:
        """`writable` is a workspace that code can change, but for `folder` if it holds that."""
        self.runs_scripts = runs_scripts
        self.warnings: list[str] = []
        self._found: dict[str, tuple[Path, str]] = {}  # its real folder, and that of its link
        self._descriptions: dict[str, str] = {}
        if _file_in(folder):
            self.warnings.append(
                f"The skills folder {folder} is itself a skill. Name the folder that holds it."
            )
        for place in (folder / name for name in _names_in(folder) if not name.startswith(".")):
            if file := _file_in(place):
                try:
                    self._add(place, folder, writable)
                except SkillError as error:
                    self.warnings.append(f"The skill file {place / file} is left out: {error}.")
            elif place.is_symlink() and not os.path.exists(place) and place.suffix != ".py":
                self.warnings.append(f"The skill {place} is left out: it is a link to nothing.")
        self._documents = [
            Document(name, text, f'{READ}("{name}")  # A skill, to read: {text}', reader=READ)
            for name, text in self._descriptions.items()
        ]

    def __len__(self) -> int:
        return len(self._found)

    def builtins(self) -> list[Tool]:
        load = tool(self._load, name=LOAD_FILES, allowed_callers=["code"], effect="read")
        return [tool(self._read, name=READ, effect="read"), *([load] if self.runs_scripts else [])]

    def documents(self) -> Sequence[Document]:
        return self._documents

    def listing(self, budget_tokens: int) -> str:
        """What a model is told of them: a `<skills>` element or, past the budget, an overview."""
        # A description is one line with no tag, so it can neither end the list nor add to it.
        lines = [f"- {n}: {html.escape(d, quote=False)}" for n, d in self._descriptions.items()]
        listed = "\n".join(["<skills>", *lines, "</skills>"])
        if len(listed.encode()) <= budget_tokens * BYTES_PER_TOKEN:
            return listed
        return f"There are {len(self):,}, which search_tools finds. {overview([*self._found])}"

    def refuse_clashes(self, tools: Toolset) -> None:
        refuse_if_taken((READ, RUN, LOAD_FILES), tools)

    def _add(self, place: Path, folder: Path, writable: Path | None) -> None:
        real = Path(os.path.realpath(place))
        if writable and (
            writable.is_relative_to(real)
            or (real.is_relative_to(writable) and not real.is_relative_to(folder))
        ):
            raise SkillError(
                f"code could change it, since its folder {real} overlaps the workspace. Move it, "
                "name the folder that really holds it as `skills`, or make the workspace read_only"
            )
        skill = _skill_file(real, place.name)
        self._found[skill.name] = real, place.name
        self._descriptions[skill.name] = skill.description

    def _read(self, name: str, path: str | None = None) -> Any:
        """Read a skill's instructions or, with `path`, one of its files.

        Args:
            name: The skill's name.
            path: Relative to the skill's folder, such as references/guide.md.
        """
        real, folder_name = self._find(name)
        try:
            if path and path not in _FILE_NAMES:
                data = SkillFolder(real).read(path)
                with contextlib.suppress(NotText):
                    return decode_text(data)
                return data
            return _instructions(_skill_file(real, folder_name), SkillFolder(real).paths())
        except SkillError as error:
            file = clip(path or _FILE_NAMES[0], 200)
            raise ToolError(f"Cannot read {file!r} of the skill {name}: {error}.") from None

    def _load(self, name: str) -> dict[str, bytes]:
        """All the files of a skill, for the sandbox to run its scripts."""
        try:
            return SkillFolder(self._find(name)[0]).read_all()
        except SkillError as error:
            raise ToolError(f"The scripts of the skill {name} cannot be run: {error}.") from None

    def _find(self, name: str) -> tuple[Path, str]:
        if name not in self._found:
            near = nearest(name, self._found, 3)
            hint = f" Did you mean {', '.join(near)}?" if near else ""
            raise ToolError(f"There is no skill named {clip(name, 100)!r}.{hint}")
        return self._found[name]


def _skill_file(real: Path, folder_name: str) -> SkillFile:
    file = _file_in(real) or _FILE_NAMES[0]
    if file not in _FILE_NAMES:
        raise SkillError(f"it must be named {_FILE_NAMES[0]}")
    try:
        is_link = (real / file).is_symlink()
        data = SkillFolder(real).read(file, MAX_BYTES) if is_link else read_bytes(real / file)
    except OSError as error:
        raise SkillError(f"it cannot be read: {error.strerror}") from None
    return parse_skill_file(data, folder_name)


def _instructions(skill: SkillFile, paths: list[str]) -> str:
    others = [path for path in paths if path not in _FILE_NAMES]
    listed = ", ".join(others[:_MOST_LISTED_FILES])
    more = ", and more" if len(others) > _MOST_LISTED_FILES else ""
    parts = [
        skill.body or skill.description,
        skill.compatibility and f"It needs: {skill.compatibility}",
        listed and f'Its files, to read with {READ}("{skill.name}", path): {listed}{more}',
    ]
    return "\n\n".join(filter(None, parts))


def _file_in(folder: Path) -> str | None:
    """Its SKILL.md, or a file that was meant as that."""
    near = [*filter(_NEAR_FILE_NAME.fullmatch, _names_in(folder))]
    return next((name for name in (*_FILE_NAMES, *near) if name in near), None)


def _names_in(folder: Path) -> list[str]:
    with contextlib.suppress(OSError):
        return sorted(os.listdir(folder))
    return []
