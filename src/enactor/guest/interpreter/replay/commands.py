"""The output of a shell command, which a replay keeps if only dates and the like differ."""

import hashlib

from ...wire.incidentals import without_incidentals
from . import recorder

_MOST_TAPED = 200_000  # characters of one output


def as_before(command: str, output: str) -> str:
    """The recorded output, if this one differs from it only in what is incidental."""
    if not recorder.tape or not output or len(output) > _MOST_TAPED:
        return output
    if (gist := without_incidentals(command, output)) == output:
        return output
    key = hashlib.sha256(f"{command!a} {gist}".encode()).hexdigest()
    recorded: bytes = recorder.tape.settle(key, output.encode())
    return recorded.decode(errors="replace")
