"""Reading the user's text files, whichever editor or shell wrote them."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from enactor._errors import UsageError
from enactor._user_text import NotText, decode_python, decode_text


def read_source(file: str) -> str:
    """Python source from a file, or from stdin for `-`. A coding line is obeyed."""
    if file != "-":
        return _decode(_read(Path(file), "file"), f"The file {file}", decode_python)
    if sys.stdin is None:
        raise UsageError("Stdin is closed. Pipe the code in, or give the path of a file.")
    return _decode(sys.stdin.buffer.read(), "The input", decode_python)


def piped_lines() -> Iterator[str]:
    """Each as it arrives, so that a program can read one answer before it writes the next line."""
    if sys.stdin is None:
        raise UsageError("Stdin is closed. Pipe the lines in, or use a terminal.")
    for number, line in enumerate(sys.stdin.buffer, 1):
        try:
            text = line.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = None
        if text is None or "\0" in text:
            raise UsageError(f"Line {number} of the input is not UTF-8 text. Convert it to that.")
        yield text.rstrip("\r\n")


def read_config_text(path: Path) -> str:
    return _decode(_read(path, "config file"), f"The config file {path}", decode_text)


def _read(path: Path, kind: str) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        fault = "does not exist"
    except IsADirectoryError:
        fault = "is a folder"
    except OSError as error:
        fault = f"cannot be read: {error.strerror}"
    raise UsageError(f"The {kind} {path} {fault}. Check the path.")


def _decode(data: bytes, subject: str, decode: Callable[[bytes], str]) -> str:
    try:
        return decode(data)
    except NotText as error:
        raise UsageError(f"{subject} {error}. Save it as UTF-8.") from None
