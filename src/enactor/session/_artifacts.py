"""`Artifact`: a file or a picture that an action made, as its row in the journal lists it."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, field, replace

from enactor._errors import JournalError
from enactor._text import encodable
from enactor.guest.wire.images import Picture, media_type
from enactor.journal import ActionRecord, Contents, Journal, RunLog

NOT_A_FILE = ".enactor-pictures/"  # how the path of a figure or a shown image begins
_NAMED = 10
_MISSING_TYPES = {
    ".md": "text/markdown",
    ".log": "text/plain",
    ".jsonl": "application/jsonl",
    ".yaml": "application/yaml",
    ".yml": "application/yaml",
    ".toml": "application/toml",
    ".webp": "image/webp",
    ".gz": "application/gzip",
    ".parquet": "application/vnd.apache.parquet",
    ".sqlite": "application/vnd.sqlite3",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ".docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    ".pptx": "application/vnd.openxmlformats-officedocument.presentationml.presentation",
}


@dataclass(frozen=True)
class Artifact:
    """A file that an action created or changed, as the action left it.

    Attributes:
        path: The file's path, relative to the workspace.
        media_type: The kind of file, such as `text/csv`.
        size: The file's size in bytes.
        sha256: The digest of its contents, in hexadecimal.

    Example:
        ```python
        from tempfile import TemporaryDirectory

        from enactor import Session

        with TemporaryDirectory() as folder, Session(workspace=folder) as session:
            [made] = session.run("open('a.txt', 'w').write('hi')").artifacts
        print(made.path, made.size)  # a.txt 2
        ```
    """

    path: str
    media_type: str
    size: int
    sha256: str
    _data: bytes | None = field(default=None, repr=False, compare=False)

    @property
    def data(self) -> bytes | None:
        """The bytes of a figure or a shown image. None for a file, which is in the workspace."""
        return self._data


def artifacts_of(action: ActionRecord) -> list[Artifact]:
    """`read_contents` gives the bytes of each."""
    return [Artifact(*row) for row in json.loads(action.artifacts)] if action.artifacts else []


def as_stored(artifacts: Iterable[Artifact]) -> str | None:
    """For an action's row. Of two with one path, the later stays."""
    rows = list({artifact.path: astuple(artifact)[:-1] for artifact in artifacts}.values())
    return json.dumps(rows) if rows else None


def media_type_of(path: str) -> str:
    import mimetypes

    suffix = os.path.splitext(path)[1].lower()
    return _MISSING_TYPES.get(suffix) or mimetypes.types_map.get(suffix, "application/octet-stream")


def hidden_last(artifacts: Iterable[Artifact]) -> list[Artifact]:
    """For a list that is cut: the files of `.git` must not crowd out a report."""
    return sorted(artifacts, key=lambda each: "/." in f"/{each.path.removeprefix(NOT_A_FILE)}")


def describe_artifacts(artifacts: Sequence[Artifact]) -> str:
    """For a model."""
    ranked = hidden_last(each for each in artifacts if not each.path.startswith(NOT_A_FILE))
    named = [f"{json.dumps(a.path, ensure_ascii=False)} ({a.size:,} B)" for a in ranked[:_NAMED]]
    rest = f", and {len(ranked) - _NAMED:,} more" if len(ranked) > _NAMED else ""
    text = f"Files written: {', '.join(named)}{rest}." if named else ""
    return encodable(text)  # a name need not be UTF-8


def keep_pictures(journal: Journal, action: int, pictures: Sequence[Picture]) -> list[Artifact]:
    contents, artifacts = Contents(journal), []
    for number, picture in enumerate(pictures, 1):
        kind = media_type(picture.data) or ""
        name = f"{'shown' if picture.is_shown else 'figure'}-{action}-{number}"
        path = f"{NOT_A_FILE}{name}.{kind.removeprefix('image/')}"
        artifacts.append(Artifact(path, kind, len(picture.data), contents.keep(picture.data)))
    contents.flush()
    return artifacts


def secure_pictures(log: RunLog, action: ActionRecord, pictures: Sequence[Picture]) -> None:
    """Call once the action is saved. Until then, pruning a run with the same picture takes it."""
    with contextlib.suppress(JournalError):  # the next flush reports it
        log.flush()
        contents = Contents(log.journal)
        named = {artifact.sha256 for artifact in artifacts_of(action)}
        for picture in pictures:
            if hashlib.sha256(picture.data).hexdigest() in named:
                contents.keep(picture.data)
        contents.flush()


def with_data(artifacts: Sequence[Artifact], pictures: Sequence[Picture]) -> list[Artifact]:
    data = {hashlib.sha256(picture.data).hexdigest(): picture.data for picture in pictures}
    return [
        replace(each, _data=data.get(each.sha256)) if each.path.startswith(NOT_A_FILE) else each
        for each in artifacts
    ]
