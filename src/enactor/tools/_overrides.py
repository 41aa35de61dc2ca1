"""Options of `tool`, by glob, for tools that the user did not write.

Some are safety labels, so a slip is an error, and no tool is offered without what it was given.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, cast

from enactor._errors import UsageError
from enactor._text import nearest
from enactor._threads import Slots
from enactor.tools._contract import unknown_key
from enactor.tools._globs import matches, restricts
from enactor.tools._tool import (
    Options,
    Tool,
    check_alone,
    provenance_of,
    renamed,
    with_options,
)
from enactor.tools._toolset import Entry, Toolset, tool_aliases

Table: TypeAlias = dict[str, dict[str, Any]]  # options by glob
# What a glob that matches no tool is. A table that a run remembers was checked when it began.
Idle: TypeAlias = Literal["error", "warning", "expected"]

_LABELS = ("sensitive", "untrusted", "destinations")
_NAME_ARGUMENTS = ("reveals", "destinations")
_NEAR = 0.8


class ToolOptions:
    """A checked table. A source's is for its own tools; one among `tools=[...]` is for all."""

    def __init__(self, table: Mapping[str, Mapping[str, Any]], idle: Idle = "error") -> None:
        if not isinstance(table, Mapping) or not all(isinstance(glob, str) for glob in table):
            raise UsageError(
                'options must be a dict by tool name or glob, like {"get_*": {"untrusted": True}}.'
            )
        self.table: Table = {glob: _checked(glob, options) for glob, options in table.items()}
        self.idle = idle
        self.slots: dict[object, Slots] = {}


def labels_of(table: Table) -> Table:
    """Without what lets a tool do more, such as `reveals`."""
    return {
        glob: {key: value for key, value in options.items() if _is_label(key, value)}
        for glob, options in table.items()
    }


class _Match(NamedTuple):
    glob: str
    options: dict[str, Any]
    is_exact: bool


class Overrides:
    """The tables of one toolbox, applied anew to each list of tools that it has."""

    def __init__(self, shared: Sequence[ToolOptions], of_sources: Sequence[ToolOptions | None]):
        self._shared, self._of_sources = shared, of_sources
        self._is_first = True
        self.warnings: list[str] = []
        self.stored: list[Table] = []  # for a resume by a command, which has only the journal

    def apply(self, tools: list[Tool], counts: Sequence[int], *, is_whole: bool) -> list[Tool]:
        """`tools` ends with the sources' lists, whose lengths are `counts`.

        It is not whole if a source could not offer everything. At first, a tool that cannot take
        its options is an error. Later, with work under way, it is left out.
        """
        if not (self._shared or any(self._of_sources)):
            return tools
        entries = list(Toolset(tools))
        current = {entry: entry.tool for entry in entries}
        start, stored = len(entries) - sum(counts), []
        for options, count in zip(self._of_sources, counts, strict=True):
            if options:
                own = entries[start : start + count]
                # By name, since the journal does not know which source a tool is from.
                stored.append(self._apply(options, own, current, is_whole))
            start += count
        for options in self._shared:
            self._apply(options, list(current), current, is_whole)
            stored.append(options.table)
        stored = [_storable(table) for table in stored if any(table.values())]
        self.stored = [table for at, table in enumerate(stored) if table not in stored[at + 1 :]]
        self._is_first = False
        return list(current.values())

    def _apply(
        self, options: ToolOptions, entries: list[Entry], current: dict[Entry, Tool], is_whole: bool
    ) -> Table:
        """Changes `current`, and returns what each tool was given."""
        found = {entry: _matches(options.table, entry) for entry in entries}
        is_strict = self._is_first and options.idle != "expected"
        if is_strict and entries:
            self._check(options.table, found, may_be_idle=options.idle != "error" or not is_whole)
        given = {}
        for entry, its_matches in found.items():
            try:
                for match in its_matches:
                    current[entry] = _applied(match, current[entry], options.slots)
            except UsageError as error:
                if is_strict:
                    raise
                del current[entry]
                self._warn(f"The tool {entry.name!r} is left out. {error}")
            else:
                if keys := [key for match in its_matches for key in match.options]:
                    has = vars(current[entry]._options)
                    given[entry.name] = {key: has[key] for key in keys if has[key] is not None}
        return given

    def _check(self, table: Table, found: dict[Entry, list[_Match]], *, may_be_idle: bool) -> None:
        """Each glob must match a tool, and each argument that it names must be of one of those."""
        for glob, options in table.items():
            matched = [entry for entry in found if any(each.glob == glob for each in found[entry])]
            if not matched:
                names = [entry.name for entry in found]
                hint = "".join(f" Did you mean {near!r}?" for near in nearest(glob, names))
                fault = f"The options for {glob!r} match no tool.{hint}"
                if not may_be_idle or nearest(glob, names, cutoff=_NEAR):
                    raise UsageError(f"{fault} Correct the name, or remove them.")
                self._warn(fault)
                continue
            known = dict.fromkeys(name for e in matched for name in e.tool._contract.parameters)
            for option in _NAME_ARGUMENTS:
                for name in options.get(option) or ():
                    if not any(_takes(entry.tool, name) for entry in matched):
                        fault = _about(
                            glob, f"{option} names {name!r}: {unknown_key(name, known)}."
                        )
                        if not may_be_idle or nearest(name, known):
                            raise UsageError(fault)
                        self._warn(fault)

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)


def _checked(glob: str, given: object) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        fault = f'they must be a dict, like {{"untrusted": True}}, not {given!r}.'
        raise UsageError(_about(glob, fault))
    options = {
        key: value
        if isinstance(value, str | Mapping) or not isinstance(value, Iterable)
        else [*value]
        for key, value in given.items()
    }
    try:
        check_alone(cast(Options, options))
    except UsageError as error:
        raise UsageError(_about(glob, error)) from None
    return options


def _about(glob: str, fault: object) -> str:
    return f"The options for {glob!r}: {fault}"


def _is_label(option: str, value: object) -> bool:
    return option in _LABELS or (option, value) == ("effect", "write")


def _storable(table: Table) -> Table:
    """Examples need not be JSON."""
    return {
        glob: {key: value for key, value in options.items() if key != "examples"}
        for glob, options in table.items()
    }


def _matches(table: Table, entry: Entry) -> list[_Match]:
    """Globs in their order, and then the tool's own name."""
    return sorted(_each_match(table, entry), key=lambda match: match.is_exact)


def _each_match(table: Table, entry: Entry) -> Iterator[_Match]:
    prefixed = _with_server(entry)
    for glob, options in table.items():
        is_exact = glob in entry.spellings or glob in prefixed.spellings
        if is_exact or matches(glob, entry):
            yield _Match(glob, options, is_exact)
        elif restricts(glob, entry) or restricts(glob, prefixed):
            # As in a policy, only what holds a tool back is read generously.
            labels = {k: value for k, value in options.items() if value and _is_label(k, value)}
            if labels:
                yield _Match(glob, labels, False)


def _with_server(entry: Entry) -> Entry:
    """As it is named in a clash. Its labels must outlast that, as when the other server is down."""
    provenance = provenance_of(entry.tool)
    if provenance.server is None or provenance.original_name:
        return entry
    name = f"{provenance.server}_{entry.name}"
    return Entry(renamed(entry.tool, name), *(aliases[name] for aliases in tool_aliases([name])))


def _applied(match: _Match, tool: Tool, slots: dict[object, Slots]) -> Tool:
    options = dict(match.options)
    try:
        for option in _NAME_ARGUMENTS:
            if names := options.get(option):
                del options[option]
                if own := _own_arguments(option, names, tool, match.is_exact):
                    options[option] = own
        for label in _LABELS:
            if label in options:
                options[label] = _added(label, getattr(tool, label), options[label], match.is_exact)
        return with_options(tool, cast(Options, options), slots)
    except UsageError as error:
        where = "" if match.glob == tool.name else f"on the tool {tool.name!r}, "
        raise UsageError(_about(match.glob, f"{where}{error}")) from None


def _takes(tool: Tool, name: str) -> bool:
    """A tool that takes any argument would take a misspelt one too."""
    declared = tool._contract.parameters
    return name in declared or (
        tool._contract.accepts_extra and not nearest(name, declared, cutoff=_NEAR)
    )


def _own_arguments(option: str, names: list[str], tool: Tool, is_exact: bool) -> list[str]:
    """Those of `names` that are this tool's. With none, the option stays as it was."""
    declared = tool._contract.parameters
    own = [name for name in names if _takes(tool, name)]
    if is_exact and (lacked := [name for name in names if name not in own]):
        raise UsageError(f"{option} names {lacked[0]!r}: {unknown_key(lacked[0], declared)}.")
    all_count = option == "destinations" and tool.destinations is None and tool.effect != "read"
    if all_count and declared.keys().isdisjoint(own) and (declared or not is_exact):
        return []  # names that it merely tolerates must not stand in for all its arguments
    return own


def _added(label: str, had: Any, given: Any, is_exact: bool) -> Any:
    if not had:
        return given
    if not given:
        if is_exact:
            return given
        raise UsageError(f"a glob cannot take `{label}` away. Do that under the tool's own name.")
    return had is True or given is True or list(dict.fromkeys([*had, *given]))
