"""Keeping what an action showed, and the figures that it left open."""

import contextlib
import hashlib
from collections.abc import Sequence
from dataclasses import replace

from enactor._errors import JournalError
from enactor.guest.wire.images import Picture, media_type
from enactor.journal import ActionRecord, Contents, Journal, RunLog
from enactor.session._files.artifacts import NOT_A_FILE, Artifact, artifacts_of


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
