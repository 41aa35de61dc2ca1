"""Carrying files between the workspace and the tools that declare them."""

import contextlib
import copy
import dataclasses
import inspect
import itertools
import os
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any

import pydantic

from enactor._errors import ToolError
from enactor.sandbox._limits import Limits
from enactor.tools._file import FORMAT, File, Unread
from enactor.tools._tool import FunctionTool, Tool, as_tool, is_async
from enactor.workspace import _files
from enactor.workspace._workspace import Workspace, protection_of


def with_handoffs(candidate: object, workspace: Workspace | None, limits: Limits) -> Tool:
    """The tool itself, unless its annotations mention `File`."""
    tool = as_tool(candidate)
    if not isinstance(tool, FunctionTool):
        return tool
    takes, gives = map(_mentions_file, tool._contract.code_schemas)
    if not (takes or gives):
        return tool
    handoff, bound = _Handoff(tool, gives, workspace, limits), copy.copy(tool)
    bound._function = handoff.call_async if is_async(tool) else handoff.call
    return bound


@dataclasses.dataclass(frozen=True)
class _Handoff:
    tool: Tool
    gives: bool
    workspace: Workspace | None
    limits: Limits

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        self._prepare([args, kwargs])
        result = self.tool(*args, **kwargs)
        return self._finish_later(result) if inspect.isawaitable(result) else self._finish(result)

    async def call_async(self, /, *args: Any, **kwargs: Any) -> Any:
        import asyncio

        await asyncio.to_thread(self._prepare, [args, kwargs])
        return await self._finish_later(self.tool(*args, **kwargs))

    def _prepare(self, arguments: object) -> None:
        """What can be refused is, before the tool has any effect."""
        if self.gives:
            self._folder(to_write=True)
        _mapped(arguments, self._read)

    def _finish(self, result: Any) -> Any:
        return _mapped(result, self._save) if self.gives else result

    async def _finish_later(self, result: Awaitable[Any]) -> Any:
        import asyncio

        return await asyncio.to_thread(self._finish, await result)

    def _folder(self, *, to_write: bool = False) -> str:
        if self.workspace is None:
            raise ToolError(
                f"{self.tool.name} hands over files, which needs a workspace. The user must "
                "give the session one."
            )
        if to_write and self.workspace.read_only:
            raise ToolError(f"{self.tool.name} returns a file, but the workspace is read-only.")
        return str(self.workspace.path)

    def _check(self, path: str, *, to_save: bool) -> None:
        assert self.workspace
        _files.refuse_if_guarded(protection_of(self.workspace), path, to_save=to_save)

    def _read(self, file: File) -> None:
        if isinstance(file, Unread):
            folder = self._folder()
            try:
                file.name = _files.relative_path(folder, file.name)
                self._check(file.name, to_save=False)
                file.data = _files.read_file(folder, file.name, self.limits.memory_mb * 2**20)
            except _files.FileRefused as refusal:
                raise ToolError(f"{self.tool.name} was not run: {refusal}") from None

    def _save(self, file: File) -> str:
        folder = self._folder(to_write=True)
        try:
            if len(file.data) > self.limits.disk_mb * 2**20:
                raise _files.FileRefused(f"{file.name!r} is over disk_mb={self.limits.disk_mb}.")
            self._check(_files.relative_path(folder, file.name), to_save=True)
            paths = _spellings(_files.relative_path(folder, file.name))
            return next(path for path in paths if _keep_at(folder, path, file.data))
        except _files.FileRefused as refusal:
            raise ToolError(
                f"{self.tool.name} ran, but its file was not saved: {refusal}"
            ) from None


def _spellings(path: str) -> Iterator[str]:
    stem, suffix = os.path.splitext(path)
    return itertools.chain([path], (f"{stem}-{number}{suffix}" for number in itertools.count(2)))


def _keep_at(folder: str, path: str, data: bytes) -> bool:
    """False if something else has that name. The same bytes count, so a call can run twice."""
    with _files.parent_of(folder, path, create=True) as (parent, name):
        like = os.fstat(parent)
        try:
            os.close(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=parent))
        except FileExistsError:
            with contextlib.suppress(_files.FileRefused):
                return _files.read_file(folder, path, len(data)) == data
            return False
        try:
            _files.write_file(folder, path, data, owner=(like.st_uid, like.st_gid))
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


def _mentions_file(schema: object) -> bool:
    if isinstance(schema, dict):
        return schema.get("format") == FORMAT or any(map(_mentions_file, schema.values()))
    return isinstance(schema, list) and any(map(_mentions_file, schema))
