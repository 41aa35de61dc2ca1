"""Artifacts and a task's images, from the journal. A name never decides how bytes are shown."""

import codecs
from typing import Any

from enactor._errors import UsageError
from enactor.agent import Trace, read_message
from enactor.gate import Vault
from enactor.journal import Journal, MessageRecord, read_contents
from enactor.models import Image, UserMessage
from enactor.serve._viewer.values import MAX_IMAGE_BYTES, image_url

_SHOWN_CHARACTERS = 4_000
_SCRUBBED_BYTES = 2**18  # far more than is shown, so that the cut splits no private value


def contents_of(journal: Journal, trace: Trace, sha256: str) -> bytes:
    """Only of an artifact: the journal also holds files that the run never touched."""
    actions = (action for step in trace.steps for action in step.results)
    if not any(each.sha256 == sha256 for action in actions for each in action.artifacts):
        raise UsageError("This run has no such artifact. Reload the page.")
    if (contents := read_contents(journal, sha256)) is None:
        raise UsageError("The journal has no copy of this file. Look for it in the workspace.")
    return contents


def preview(journal: Journal, trace: Trace, sha256: str) -> dict[str, Any]:
    """An image, the start of a text, or nothing."""
    contents = contents_of(journal, trace, sha256)
    if len(contents) <= MAX_IMAGE_BYTES and (url := image_url(contents)):
        return {"image": url}
    if (text := _start_as_text(contents)) is None:
        return {}
    vault = Vault.of(journal, journal.run(trace.id))
    text = vault.scrub(text) if vault else text
    is_cut = len(text) > _SHOWN_CHARACTERS or len(contents) > _SCRUBBED_BYTES
    return {"text": text[:_SHOWN_CHARACTERS], "isCut": is_cut}


def task_images(journal: Journal, run_id: str) -> list[str]:
    """As the model got them."""
    images: list[Image] = []
    for record in journal.find(MessageRecord, run=run_id, kind="user", limit=1):
        if isinstance(message := read_message(record)[0], UserMessage):
            images += message.images
    return [url for image in images if (url := image_url(image.data))]


def _start_as_text(contents: bytes) -> str | None:
    start = contents[:_SCRUBBED_BYTES]
    decoder = codecs.getincrementaldecoder("utf-8-sig")()  # the cut may fall inside a character
    try:
        return None if b"\0" in start else decoder.decode(start, final=start == contents)
    except UnicodeDecodeError:
        return None
