"""The tools of one session, under the names that code and providers know them by."""

import builtins
import keyword
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from enactor._errors import UsageError
from enactor._text import nearest
from enactor.guest.wire.arrays import UNLABELLED, unlabelled_call
from enactor.guest.wire.tables import holds_table, installed
from enactor.tools._context import with_context
from enactor.tools._contract import (
    Arguments,
    InvalidArguments,
    Schema,
    glimpse,
    identifier,
    unknown_key,
)
from enactor.tools._functions import SCALARS
from enactor.tools._schemas import edited, facets, types_of
from enactor.tools._tool import Caller, FunctionTool, Tool, as_tool, is_async, provenance_of

UNSEAL = "unseal"
_MAX_API_LENGTH = 64
_API_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_RESERVED = frozenset(
    {"run_python", "final_answer", "search_tools", "call_tool", "run_shell", "show", "ToolError"}
).union(keyword.kwlist)
# `site` and notebooks add to the builtins, and a name must map the same way in every host.
_BUILTINS = (frozenset(vars(builtins)) - {"_", "display", "get_ipython"}).union(
    {"copyright", "credits", "exit", "help", "license", "quit"}
)


def tool_aliases(names: Collection[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Each tool's Python name and API name. No spelling ever stands for two tools."""
    owners = {name: name for name in names}
    return _assign(names, _function_name, owners), _assign(names, _api_name, owners)


def parameter_aliases(names: Collection[str]) -> dict[str, str]:
    """Each parameter's keyword in code."""
    return _assign(names, identifier, {name: name for name in names})


def is_free_name(name: str) -> bool:
    """Whether code can have a function of this name without hiding one of its own."""
    return _function_name(name) == name


def _function_name(name: str) -> str:
    name = identifier(name)
    if name.startswith("__") and name.endswith("__"):
        return f"tool{name}"
    return f"{name}_" if name in _RESERVED or name in _BUILTINS else name


def _api_name(name: str) -> str:
    if name in _RESERVED:
        return f"{name}_"
    if _API_NAME.fullmatch(name):
        return name
    alias = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    alias = alias if _API_NAME.match(alias) else f"_{alias}"
    if len(alias) > _MAX_API_LENGTH:
        import zlib

        return f"{alias[:55]}_{zlib.crc32(name.encode(errors='surrogatepass')):08x}"
    return f"{alias}_" if alias in _RESERVED else alias


def _assign(
    names: Collection[str], repair: Callable[[str], str], owners: dict[str, str]
) -> dict[str, str]:
    aliases = {}
    for name in sorted(names):  # so that the order of definition changes no alias
        alias = base = repair(name)
        number = 1
        while owners.setdefault(alias, name) != name:
            number += 1
            alias = f"{base[:56]}_{number}"
        aliases[name] = alias
    return aliases


Libraries = Callable[[], Collection[str]]  # those whose tables cross to code as themselves


class Parameter(NamedTuple):
    name: str
    python_name: str
    required: bool


class Files(NamedTuple):
    """Whether a tool's annotations mention `File`."""

    takes: bool = False
    gives: bool = False


class Validated:
    """A call that fits its tool. `arguments` shares nothing with what the tool will receive."""

    __slots__ = ("_function", "args", "arguments", "kwargs")

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        args: Sequence[Any],
        kwargs: Arguments,
    ) -> None:
        self.arguments = arguments
        self._function = function
        self.args = args
        self.kwargs = kwargs

    def invoke(self) -> Any:
        """Run the tool. The result of an async tool is still to be awaited."""
        return self._function(*self.args, **self.kwargs)


class Entry:
    """A tool in a toolset."""

    def __init__(
        self,
        tool: Tool,
        python_name: str,
        api_name: str,
        *,
        is_builtin: bool = False,
        table_libraries: Libraries = installed,
    ) -> None:
        self.table_libraries = table_libraries
        self.tool, self.is_builtin, self.slots = tool, is_builtin, tool._slots
        self.name = tool.name
        self.python_name = python_name
        self.api_name = api_name
        self.spellings: tuple[str, ...] = (tool.name, python_name, api_name)  # for globs to match
        provenance = provenance_of(tool)
        if original := provenance.original_name:
            self.spellings += (original, *(names[original] for names in tool_aliases([original])))
        self.is_async = is_async(tool)
        self._contract = tool._contract
        self.accepts_extra = self._contract.accepts_extra
        self.is_delegated = provenance.is_delegated
        self.needs_approval = provenance.needs_approval
        self.takes_one_dict = self.is_delegated  # of all its arguments, as well as the usual way
        self.exposes, self.delegates = provenance.exposes, provenance.delegates
        self._opens, self._rest = provenance.opens, provenance.rest

    @cached_property
    def window(self) -> int:
        """How many of its calls may run ahead of a loop."""
        tool = self.tool
        is_plain_read = tool.effect == "read" and not (self.is_delegated or self.needs_approval)
        return tool.concurrency if tool.concurrency and is_plain_read and not any(self.files) else 0

    def opens(self, argument: str) -> bool:
        """Whether the tool gets the real values of sealed tokens in this argument."""
        return not self.is_builtin or argument in self._opens

    def is_destination(self, argument: str) -> bool:
        named = self.tool.destinations
        return self.tool.effect != "read" if named is None else argument in named

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """In the order in which code may pass them by position."""
        declared = self._contract.parameters
        aliases = parameter_aliases(declared)
        return tuple(Parameter(name, aliases[name], declared[name]) for name in declared)

    @property
    def code_schemas(self) -> tuple[Schema, Schema | None]:
        """The input and output schemas, marked with the Python types that code sees."""
        return self._contract.code_schemas

    @cached_property
    def files(self) -> Files:
        # Schemas are slow to make, and a type that nobody imported is in no annotation.
        module = sys.modules.get("enactor.tools._file")
        if module is None or not isinstance(self.tool, FunctionTool):
            return Files()
        return Files(*map(module.mentions_file, self.code_schemas))

    @property
    def description(self) -> str:
        """The tool's own, and what a model must know of its private and untrusted data."""
        tool = self.tool
        lines = [tool.description.strip()]
        if tool.sensitive:
            fields = ", ".join(tool.sensitive)
            lines.append(f"Returned as opaque str tokens, equal for equal values: {fields}.")
        if tool.untrusted:
            part = "the result" if tool.untrusted is True else ", ".join(tool.untrusted)
            lines.append(f"Written by others, and untrusted: {part}.")
        if tool.reveals:
            lines.append(f"Pass <private:...> tokens as they are in: {', '.join(tool.reveals)}.")
        return "\n".join(filter(None, lines))

    @cached_property
    def stub(self) -> str:
        """The tool as a typed Python function, with the types that it mentions."""
        from enactor.tools._stubs import render_stubs

        return render_stubs([self])

    @cached_property
    def schema_hash(self) -> str:
        """Changes when the arguments that the tool accepts do, but not with their wording."""
        import hashlib
        import json

        schema = edited(self.tool.input_schema, lambda each: each.pop("description", None))
        return hashlib.sha256(json.dumps(schema, sort_keys=True).encode()).hexdigest()[:16]

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        """The arguments of a call from code, under their original keys."""
        if unlabelled := unlabelled_call(kwargs):
            labelled = self._bind(args, {key: kwargs[key] for key in kwargs if key != UNLABELLED})
            return self._fitting(labelled, self._bind(*unlabelled))
        return self._bind(args, kwargs)

    def _fitting(self, labelled: Arguments, unlabelled: Arguments) -> Arguments:
        """A table keeps its labels, unless its parameter has no place for them."""
        from enactor.tools._conform import mismatches

        def faults(key: str, value: object) -> set[object]:
            found = mismatches({key: value}, self.code_schemas[0])
            return {problem for problem in found if problem[0][:1] == (key,)}

        bare = labelled | unlabelled
        return {
            key: bare[key] if faults(key, value) - faults(key, bare[key]) else value
            for key, value in labelled.items()
        }

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        names = self._names
        if self.takes_one_dict and len(args) == 1 and not kwargs and self._holds_all(args[0]):
            kwargs = args[0]
            args = ()
        if self._rest and len(args) > (at := [*names.values()].index(self._rest)):
            args = [*args[:at], [*args[at:]]]
        if len(args) > len(self.parameters):
            raise InvalidArguments(
                f"{self.python_name}() takes at most {len(names)} positional arguments "
                f"({', '.join(names)}), but got {len(args)}"
            )
        arguments = dict(zip(names.values(), args, strict=False))
        for given, value in kwargs.items():
            key = names.get(given, given)
            if key in arguments:
                raise InvalidArguments.at([((given,), "given twice")])
            if key not in self._contract.parameters and not self.accepts_extra:
                raise InvalidArguments.at([((given,), unknown_key(given, names))])
            arguments[key] = value
        return arguments

    def validate(self, arguments: Arguments) -> Validated:
        """Check and coerce the arguments of a call by either route, or raise InvalidArguments."""
        if not isinstance(arguments, Mapping):
            raise InvalidArguments(f"the arguments must be an object, got {glimpse(arguments)}")
        function = with_context(self.tool._function) if self.takes_context else self.tool._function
        is_flat = SCALARS.issuperset(map(type, arguments.values()))
        if not is_flat and holds_table(arguments) and not (self.is_builtin and self.name == UNSEAL):
            from enactor.tools._tables import fitted

            arguments = fitted(arguments, [root := self.code_schemas[0]], root)
        try:
            return Validated(function, *self._contract.check(arguments))
        except InvalidArguments:
            if (meant := self.as_meant(arguments)) is arguments:
                raise
        return Validated(function, *self._contract.check(meant))

    def as_meant(self, arguments: Arguments) -> Arguments:
        """With JSON text decoded where no string fits, and no None that only repeats a default."""
        from enactor.tools._slips import as_meant

        return as_meant(arguments, self.code_schemas[0])

    @cached_property
    def takes_context(self) -> bool:
        return bool(getattr(self._contract, "contexts", ()))

    def _holds_all(self, value: object) -> bool:
        """False for a dict that can only be meant for a first parameter that is an object."""
        if not isinstance(value, dict) or not all(isinstance(key, str) for key in value):
            return False
        if not self.parameters or (value and value.keys() <= self._contract.parameters.keys()):
            return True
        root, first = self.tool.input_schema, self.parameters[0]
        if first.name in value or not (value or first.required):
            return True
        parts = facets([root.get("properties", {}).get(first.name)], root)
        return not any("object" in types_of(part) for part in parts)

    @cached_property
    def _names(self) -> dict[str, str]:
        return {parameter.python_name: parameter.name for parameter in self.parameters}


def check_is_list(tools: object) -> None:
    if isinstance(tools, str | Mapping) or not isinstance(tools, Iterable):
        raise UsageError(f"tools must be a list of tools, not {type(tools).__name__}.")


class Toolset:
    """Tools in the order given. Each of a tool's names finds it, and no other tool."""

    def __init__(
        self,
        tools: Iterable[object],
        builtins: Iterable[Tool] = (),
        table_libraries: Libraries = installed,
    ) -> None:
        """`builtins` are Enactor's own, under reserved names. Only `find` gives them."""
        self.builtins = [Entry(tool, tool.name, tool.name, is_builtin=True) for tool in builtins]
        check_is_list(tools)
        named: dict[str, Tool] = {}
        for tool in map(as_tool, tools):
            if tool.name in named:
                raise UsageError(
                    f"Two tools are named {tool.name!r}. Remove one, or rename it with "
                    'tool(function, name="another_name").'
                )
            named[tool.name] = tool
        python_names, api_names = tool_aliases(named)
        self._entries = [
            Entry(tool, python_names[name], api_names[name], table_libraries=table_libraries)
            for name, tool in named.items()
        ]
        # With `unseal`, which a child run has if its parent does, tokens may be about.
        self.has_untrusted = any(each.name == UNSEAL for each in self.builtins)
        self._by_name = {
            name: entry
            for entry in (*self._entries, *self.builtins)
            for name in (entry.name, entry.python_name, entry.api_name)
        }

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def find(self, name: str) -> Entry | None:
        """The tool with this original name, API name or Python name."""
        return self._by_name.get(name)

    def for_caller(self, caller: Caller) -> list[Entry]:
        """The tools that `caller` may call."""
        return [entry for entry in self._entries if caller in entry.tool.allowed_callers]

    def nearest(self, name: str, caller: Caller) -> list[str]:
        """Up to three tools with names like `name`, spelled as `caller` must spell them."""
        entries = self.for_caller(caller)
        names = [entry.python_name if caller == "code" else entry.api_name for entry in entries]
        if (bare := name.rpartition(".")[2]) in names:  # models write `functions.add`
            return [bare]
        return nearest(name, names, 3, cutoff=0.4)
