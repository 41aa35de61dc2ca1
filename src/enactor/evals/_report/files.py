"""Saving a report."""

import os
from pathlib import Path

from enactor._errors import UsageError

ReportPath = str | os.PathLike[str]


def save(text: str, path: ReportPath) -> None:
    data = text.encode(errors="backslashreplace")
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(data)
    except OSError as error:
        raise UsageError(
            f"Cannot write the report {os.fspath(path)}: {error.strerror}. Choose another path."
        ) from None
