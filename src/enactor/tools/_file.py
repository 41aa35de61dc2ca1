"""`File`: what a tool and the workspace hand to each other."""

from typing import Any

from enactor._errors import UsageError

FORMAT = "workspace-path"  # marks the place of a file in a tool's schemas


class File:
    r"""A file's name and bytes. To the model and its code, it is a path in the workspace.

    A tool's parameter of this type is read from the workspace. A returned one is saved there.

    Args:
        name: The file's name. A returned file is saved under it.
        data: Its contents.

    Example:
        ```python
        import tempfile

        from enactor import File, Session

        def export() -> File:
            return File("sales.csv", b"month,total\nMay,12\n")

        with tempfile.TemporaryDirectory() as folder:
            with Session([export], workspace=folder) as session:
                print(session.run("open(export()).readline().strip()").value)  # month,total
        ```
    """

    __slots__ = ("data", "name")

    def __init__(self, name: str, data: bytes) -> None:
        if not isinstance(name, str) or not isinstance(data, bytes | bytearray | memoryview):
            raise UsageError(
                f"A File takes a str name and bytes, not {type(name).__name__} and "
                f"{type(data).__name__}. Encode text first."
            )
        self.name, self.data = name, bytes(data)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and (self.name, self.data) == (other.name, other.data)

    def __repr__(self) -> str:
        return f"<File {self.name!r} of {len(self.data):,} bytes>"

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_plain_validator_function(_validate)

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: object) -> dict[str, str]:
        return {"type": "string", "format": FORMAT}


class Unread(File):
    """A path that has passed validation. It is read only once the call is allowed."""

    __slots__ = ()


def _validate(value: object) -> File:
    if isinstance(value, str):
        return Unread(value, b"")
    if not isinstance(value, File):
        raise ValueError("expected the path of a file in the workspace")
    return value


def mentions_file(schema: object) -> bool:
    if isinstance(schema, dict):
        return schema.get("format") == FORMAT or any(map(mentions_file, schema.values()))
    return isinstance(schema, list) and any(map(mentions_file, schema))
