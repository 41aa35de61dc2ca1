"""Carrying files between the workspace and the tools that declare them."""

import contextlib
import dataclasses
import hashlib
import inspect
import itertools
import os
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any

import pydantic

from enactor._errors import ToolError
from enactor.tools import Entry, File, Unread, Validated
from enactor.workspace import (
    FileRefused,
    Workspace,
    parent_of,
    protection_of,
    read_file,
    refuse_if_guarded,
    relative_path,
    write_file,
)


@dataclasses.dataclass(frozen=True)
class Handoff:
    """One call of a tool that takes or gives a `File`."""

    entry: Entry
    validated: Validated
    workspace: Workspace | None
    read_mb: int
    save_mb: int

    def digest(self) -> str:
        """Of the files that the call would be given now. An approval is bound to it."""
        try:
            return self._read_all(keep=False)
        except ToolError:
            return "unreadable"

    def names(self) -> list[str]:
        """The paths that the call gives."""
        return [file.name for file in self._unread()]

    def invoke(self, approved: str | None) -> Any:
        if self.entry.is_async:
            return self._invoke_async(approved)
        self._prepare(approved)
        result = self.validated.invoke()
        return self._finish_later(result) if inspect.isawaitable(result) else self._finish(result)

    async def _invoke_async(self, approved: str | None) -> Any:
        import asyncio

        await asyncio.to_thread(self._prepare, approved)
        return await self._finish_later(self.validated.invoke())

    def _prepare(self, approved: str | None) -> None:
        """What can be refused is, before the tool has any effect."""
        if self.entry.files.gives:
            self._folder(to_write=True)
        if self._read_all(keep=True) != approved and approved is not None:
            raise ToolError(
                f"{self.entry.name} was not run: its file has changed since it was put up for "
                "approval. Call it again to ask about the file as it is now."
            )

    def _finish(self, result: Any) -> Any:
        return _mapped(result, self._save) if self.entry.files.gives else result

    async def _finish_later(self, result: Awaitable[Any]) -> Any:
        import asyncio

        return await asyncio.to_thread(self._finish, await result)

    def _folder(self, *, to_write: bool = False) -> str:
        if self.workspace is None:
            raise ToolError(
                f"{self.entry.name} hands over files, which needs a workspace. The user must "
                "give the session one."
            )
        if to_write and self.workspace.read_only:
            raise ToolError(f"{self.entry.name} returns a file, but the workspace is read-only.")
        return str(self.workspace.path)

    def _check(self, path: str, *, to_save: bool) -> None:
        assert self.workspace
        refuse_if_guarded(protection_of(self.workspace), path, to_save=to_save)

    def _unread(self) -> list[Unread]:
        files: list[File] = []
        _mapped([self.validated.args, self.validated.kwargs], files.append)
        return [file for file in files if isinstance(file, Unread)]

    def _read_all(self, *, keep: bool) -> str:
        digest = hashlib.sha256()
        for file in self._unread():
            folder = self._folder()
            try:
                name = relative_path(folder, file.name)
                self._check(name, to_save=False)
                data = read_file(folder, name, self.read_mb * 2**20)
            except FileRefused as refusal:
                raise ToolError(f"{self.entry.name} was not run: {refusal}") from None
            digest.update(hashlib.sha256(data).digest())
            if keep:
                file.name, file.data = name, data
        return digest.hexdigest()

    def _save(self, file: File) -> str:
        folder = self._folder(to_write=True)
        try:
            if len(file.data) > self.save_mb * 2**20:
                raise FileRefused(f"{file.name!r} is over disk_mb={self.save_mb}.")
            self._check(relative_path(folder, file.name), to_save=True)
            paths = _spellings(relative_path(folder, file.name))
            return next(path for path in paths if _keep_at(folder, path, file.data))
        except FileRefused as refusal:
            raise ToolError(
                f"{self.entry.name} ran, but its file was not saved: {refusal}"
            ) from None


def _spellings(path: str) -> Iterator[str]:
    stem, suffix = os.path.splitext(path)
    return itertools.chain([path], (f"{stem}-{number}{suffix}" for number in itertools.count(2)))


def _keep_at(folder: str, path: str, data: bytes) -> bool:
    """False if something else has that name. The same bytes count, so a call can run twice."""
    with parent_of(folder, path, create=True) as (parent, name):
        like = os.fstat(parent)
        try:
            os.close(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=parent))
        except FileExistsError:
            with contextlib.suppress(FileRefused):
                return read_file(folder, path, len(data)) == data
            return False
        try:
            write_file(folder, path, data, owner=(like.st_uid, like.st_gid))
        except BaseException:
            os.unlink(name, dir_fd=parent)
            raise
    return True


def _mapped(value: Any, convert: Callable[[File], object]) -> Any:
    """`value` with each file converted. Records become dicts, as they do when they cross."""
    if isinstance(value, File):
        return convert(value)
    if isinstance(value, pydantic.BaseModel):
        return _mapped(value.model_dump(), convert)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: _mapped(item, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_mapped(item, convert) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value
