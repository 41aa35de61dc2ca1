"""`SKILL.md`, as the Agent Skills specification has it: YAML front matter, then Markdown."""

import json
import re
import unicodedata
from dataclasses import dataclass

import yaml

from enactor._text import clip, visible
from enactor._user_text import NotText, decode_text
from enactor.session._builtins.skills import SkillError

MAX_NAME, MAX_DESCRIPTION = 64, 1024

_OPENING = re.compile(r"\s*?^---[ \t]*\n", re.MULTILINE)
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
_NAME = re.compile(r"[^\W_]+(?:-[^\W_]+)*")
# With the lines that continue it. An indented line that could be a key is left to YAML to refuse.
_UNQUOTED_DESCRIPTION = re.compile(
    r"""^description:[ \t]++([^\s"'|>].*+(?>(?:\n[ \t]++(?![\w-]+:\s).++)*))""", re.MULTILINE
)


@dataclass(frozen=True)
class SkillFile:
    """Of the other fields, none means anything here: `allowed-tools` grants nothing."""

    name: str
    description: str  # on one line
    compatibility: str
    body: str


def parse_skill_file(data: bytes, folder_name: str) -> SkillFile:
    try:
        text = decode_text(data)
    except NotText as error:
        raise SkillError(f"it {error}. Save it as UTF-8") from None
    if not (opening := _OPENING.match(text)):
        raise SkillError(
            "it has no front matter. Begin it with a line ---, then name: and description:, "
            "then --- again"
        )
    if not (closing := _CLOSING.search(text, opening.end())):
        raise SkillError("its front matter has no closing line ---")
    # Blank lines stand in for the opening, so that YAML counts lines as an editor does.
    fields = _fields("\n" * opening[0].count("\n") + text[opening.end() : closing.start()])
    name = unicodedata.normalize("NFKC", _required(fields, "name"))
    if not _NAME.fullmatch(name) or name != name.lower() or len(name) > MAX_NAME:
        raise SkillError(
            f"its name {clip(name, 100)!r} must be up to {MAX_NAME} lower-case letters and digits, "
            "with single hyphens between them"
        )
    if name != unicodedata.normalize("NFKC", folder_name):
        raise SkillError(f"its name {name!r} is not its folder's, {folder_name!r}. Rename one")
    if len(description := _required(fields, "description")) > MAX_DESCRIPTION:
        raise SkillError(
            f"its description has {len(description):,} characters, and the limit is "
            f"{MAX_DESCRIPTION:,}"
        )
    compatibility, body = fields.get("compatibility") or "", text[closing.end() :].strip("\n")
    return SkillFile(name, visible(description), compatibility, body)


def _required(fields: dict[str, str | None], key: str) -> str:
    if (value := fields.get(key, "")) is None:
        raise SkillError(f"its {key} is a list or a mapping, not text. Put it in quotes")
    if not value:
        raise SkillError(f"its front matter has no {key}")
    return value


def _fields(front: str) -> dict[str, str | None]:
    """Each as text on one line, as it is written; None for a list or a mapping."""
    try:
        root = _compose(front)
    except SkillError:  # the commonest slip is "description: Use when: ..."
        root = _compose(_UNQUOTED_DESCRIPTION.sub(_quoted, front))
    if root is not None and not isinstance(root, yaml.MappingNode):
        raise SkillError("its front matter must be lines of key: value, with a space after the :")
    fields: dict[str, str | None] = {}
    for key, value in root.value if root else ():
        if isinstance(key, yaml.ScalarNode):
            if key.value in fields:
                raise SkillError(f"its front matter has {clip(key.value, 100)!r} twice")
            is_text = isinstance(value, yaml.ScalarNode)
            fields[key.value] = " ".join(value.value.split()) if is_text else None
    return fields


def _quoted(found: re.Match[str]) -> str:
    text = json.dumps(" ".join(found[1].split()), ensure_ascii=False)
    return f"description: {text}" + "\n" * found[1].count("\n")


def _compose(front: str) -> yaml.Node | None:
    """Only nodes are made, so no tag is obeyed and no alias is written out."""
    try:
        root: yaml.Node | None = yaml.compose(front, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark if "scanning" in (error.context or "") else None
        mark = mark or error.problem_mark
        cause = f"{error.problem}, on line {mark.line + 1}" if mark else str(error.problem)
        if "\xa0" in front:
            cause += ". Retype its spaces: some are no-break ones"
    except (yaml.YAMLError, ValueError, OverflowError):
        cause = "it has a character or an escape that YAML forbids"
    except RecursionError:
        cause = "it is nested too deeply"
    else:
        return root
    raise SkillError(f"its front matter is not valid YAML: {cause}")
