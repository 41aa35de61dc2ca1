"""Saved functions, loaded through the gate on first use, and `save_skill`, which adds one.

Saving turns a live function into the text of a file that defines it, with all that it needs. The
live values say what each name means; the actions' statements only say how it was written.
"""

import __future__

import ast
import builtins
import inspect
import io
import math
import re
import symtable
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PosixPath
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from ..wire.skills import HAS_SCRIPTS, LOAD, LOAD_FILES, RUN, SAVE
from .compiler import FILENAME_PREFIX, SKILL_PREFIX, Compiler
from .skill_scripts import SkillScripts
from .tools import Toolbox

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_MAY_DEFINE = re.compile(r"\b(?:def|class|import)\b|=")

_MAX_CHARS = 20_000
_MAX_DEPTH = 20
_MAX_DECIMAL_BITS = 2000  # Python refuses to write or read a huge number in decimal

_LAZY_ANNOTATIONS = "from __future__ import annotations"
_MISSING = object()


class Statement(NamedTuple):
    node: ast.stmt
    action: int  # its place in the history
    filename: str
    lines: list[str]

    @property
    def first_line(self) -> int:
        return min(node.lineno for node in (self.node, *getattr(self.node, "decorator_list", ())))

    def holds(self, filename: str, line: int) -> bool:
        return filename == self.filename and self.first_line <= line <= (self.node.end_lineno or 0)

    @property
    def text(self) -> str:
        """As it was written, comments included, where it has its lines to itself."""
        if isinstance(self.node, Definition) and not self.node.col_offset:
            return "".join(self.lines[self.first_line - 1 : self.node.end_lineno]).rstrip()
        return ast.unparse(self.node)


class Definitions:
    def __init__(self) -> None:
        self.sources: list[tuple[str, str]] = []

    def add(self, source: str, filename: str) -> None:
        if _MAY_DEFINE.search(source):
            self.sources.append((source, filename))

    def statements(self) -> list[Statement]:
        """Those outside any function or class, the latest first."""
        found = []
        for action, (source, filename) in enumerate(self.sources):
            lines = io.StringIO(source, newline=None).readlines()
            with suppress(SyntaxError, ValueError, RecursionError):  # then it never ran
                nodes = _top_level(ast.parse(source))
                found += [Statement(node, action, filename, lines) for node in nodes]
        return found[::-1]


def _top_level(parent: ast.AST) -> Iterator[ast.stmt]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.stmt):
            yield node
        if not isinstance(node, Definition | ast.expr):
            yield from _top_level(node)


class NotConstant(Exception):
    """Its text says what the value is."""


def spell(value: Any, imports: set[str], depth: int = 0) -> str:
    """Adds to `imports` the statements that the spelling needs."""
    if depth > _MAX_DEPTH:
        raise NotConstant("nested too deeply")
    text = _spell(value, imports, depth + 1)
    if len(text) > _MAX_CHARS:
        raise NotConstant(f"data of more than {_MAX_CHARS:,} characters")
    return text


def _spell(value: Any, imports: set[str], depth: int) -> str:
    kind = type(value)
    if type(value) is float and not math.isfinite(value):
        return f'float("{value}")'
    if kind is int and value.bit_length() > _MAX_DECIMAL_BITS:
        return hex(value)
    if kind in (type(None), bool, int, float, complex, str, bytes, range):
        return repr(value)
    if type(value) is dict:
        pairs = ((spell(k, imports, depth), spell(v, imports, depth)) for k, v in value.items())
        return "{" + ", ".join(map(": ".join, pairs)) + "}"
    if type(value) is list or type(value) is tuple:
        items = ", ".join(spell(item, imports, depth) for item in value)
        return f"[{items}]" if kind is list else f"({items}{',' * (len(value) == 1)})"
    if type(value) is set or type(value) is frozenset:
        items = ", ".join(sorted(spell(item, imports, depth) for item in value))  # replayable
        return f"{{{items}}}" if kind is set and value else f"{kind.__name__}([{items}])"
    # The aliases cannot clash with the model's own names, such as the class `datetime`.
    if type(value) is re.Pattern:
        imports.add("import re as _re")
        flags = value.flags & ~re.UNICODE.value
        return f"_re.compile({value.pattern!r}{f', {flags}' if flags else ''})"
    if kind is Decimal:
        imports.add("import decimal as _decimal")
        return f"_decimal.{value!r}"
    if kind is PosixPath:
        imports.add("import pathlib as _pathlib")
        return f"_pathlib.Path({str(value)!r})"
    if kind is timedelta:
        imports.add("import datetime as _datetime")
        return f"_{value!r}"
    if kind is date or (kind in (datetime, time) and value.tzinfo in (None, UTC)):
        imports.add("import datetime as _datetime")
        return f"_datetime.{kind.__name__}.fromisoformat({value.isoformat()!r})"
    raise NotConstant(f"a live {kind.__name__} object")


def capture(
    function: object, namespace: dict[str, Any], tools: Mapping[str, object], history: Definitions
) -> tuple[str, str]:
    """The skill's name and its source."""
    return _Capture(namespace, tools, history.statements()).of(function)


class _Capture:
    def __init__(
        self, namespace: dict[str, Any], tools: Mapping[str, object], statements: list[Statement]
    ) -> None:
        self._namespace, self._tools, self._statements = namespace, tools, statements
        self._values: dict[str, object] = {}
        self._imports: set[str] = set()
        self._constants: list[str] = []
        self._definitions: dict[tuple[int, int], str] = {}  # by where they were written
        self._future = ""

    def of(self, function: object) -> tuple[str, str]:
        found = self._definition_of(function)
        if not found or not isinstance(found.node, ast.FunctionDef | ast.AsyncFunctionDef):
            raise TypeError(
                "save_skill takes a function that you defined with `def` at the top level of an "
                "action: the function itself, not its name, a lambda, a class or a saved skill."
            )
        name = found.node.name
        if "save_skill" in map(ast.unparse, found.node.decorator_list):
            raise TypeError(f"save_skill is no decorator. Call save_skill({name}) after the `def`.")
        self._include(name, function, user=name)
        groups = [self._future, "\n".join(sorted(self._imports)), "\n".join(self._constants)]
        parts = ["\n\n".join(filter(None, groups))]
        parts += [text for _, text in sorted(self._definitions.items())]
        return name, "\n\n\n".join(filter(None, parts)) + "\n"

    def _include(self, name: str, value: object, user: str) -> None:
        if name in self._values:
            if self._values[name] is not value:
                raise ValueError(f"Cannot save it: it needs two different things named `{name}`.")
            return
        self._values[name] = value
        if tool := next((key for key, stub in self._tools.items() if stub is value), None):
            if tool != name:
                self._constants.append(f"{name} = {tool}")
        elif imports := set(self._imports_of(name, value)):
            self._imports |= imports
        elif found := self._definition_of(value) or self._assignment_of(name, value):
            self._define(name, value, found)
        else:
            try:
                self._constants.append(f"{name} = {spell(value, self._imports)}")
            except NotConstant as what:
                raise ValueError(
                    f"Cannot save it: {user} uses `{name}`, which is or holds {what}. Pass it as "
                    "an argument, or make it inside the function."
                ) from None

    def _define(self, name: str, value: object, found: Statement) -> None:
        place, own_name = (found.action, found.first_line), getattr(found.node, "name", name)
        if own_name != name:
            self._include(own_name, value, user=name)
            self._definitions[place] += f"\n\n\n{name} = {own_name}"
            return
        self._definitions[place] = "\n".join(
            filter(None, (self._definitions.get(place), found.text))
        )
        if self._has_lazy_annotations(found):
            self._future = _LAZY_ANNOTATIONS
        for used in _globals_used(found.text):
            needed = self._namespace.get(used, _MISSING)
            if used.startswith("__") or (used in self._tools and not callable(needed)):
                continue
            if needed is not _MISSING:
                self._include(used, needed, user=name)
            elif used not in vars(builtins) and used in _globals_used(found.text, self._future):
                raise NameError(f"Cannot save it: {name} uses `{used}`, which is not defined.")

    def _has_lazy_annotations(self, found: Statement) -> bool:
        return any(
            isinstance(each.node, ast.ImportFrom)
            and each.node.module == __future__.__name__
            and each.action <= found.action
            for each in self._statements
        )

    def _imports_of(self, name: str, value: object) -> Iterator[str]:
        if isinstance(value, ModuleType) and value.__name__ != "__main__":
            module = value.__name__
            dotted = [
                f"import {alias.name}"
                for each in self._statements
                if isinstance(each.node, ast.Import)
                for alias in each.node.names
                if alias.name.startswith(f"{name}.") and not alias.asname
                if alias.name in sys.modules
            ]
            yield from (
                (dotted or [f"import {name}"]) if module == name else [f"import {module} as {name}"]
            )
            return
        for node in (each.node for each in self._statements):
            if isinstance(node, ast.ImportFrom) and (source := sys.modules.get(node.module or "")):
                for alias in node.names:
                    original = name if alias.name == "*" else alias.name
                    is_named = (alias.asname or original) == name
                    if is_named and getattr(source, original, _MISSING) is value:
                        renamed = f" as {name}" if original != name else ""
                        yield f"from {node.module} import {original}{renamed}"
                        return

    def _definition_of(self, value: object) -> Statement | None:
        if not callable(value):
            return None
        definitions = [(s, s.node) for s in self._statements if isinstance(s.node, Definition)]
        if isinstance(value, type):
            codes = list(filter(None, map(_own_code, vars(value).values())))
            matches = (
                each
                for each, node in definitions
                if isinstance(node, ast.ClassDef)
                and (value.__module__, value.__qualname__) == ("__main__", node.name)
                and (not codes or any(each.holds(c.co_filename, c.co_firstlineno) for c in codes))
            )
            return next(matches, None)
        code = _own_code(value)
        for each, node in definitions:
            if code and code.co_qualname == node.name:
                is_wrapped_later = not (node.decorator_list or inspect.unwrap(value) is value)
                if each.holds(code.co_filename, code.co_firstlineno) and not is_wrapped_later:
                    return each
            elif node.decorator_list and self._namespace.get(node.name) is value:
                return each  # its decorator hides the function
        return None

    def _assignment_of(self, name: str, value: object) -> Statement | None:
        """For what has no state and no `def`: a lambda, a named tuple's class, a type alias."""
        code = _own_code(value)
        is_lambda = code and code.co_qualname == "<lambda>"
        if not (
            is_lambda or isinstance(value, type) or type(value).__module__ in ("typing", "types")
        ):
            return None
        for each in self._statements:
            match each.node:
                case ast.Assign([ast.Name(target)]) if target == name:
                    if not code or each.holds(code.co_filename, code.co_firstlineno):
                        return each
        return None


def _own_code(value: Any) -> CodeType | None:
    """The code behind a function that the model wrote."""
    function = inspect.unwrap(value) if callable(value) else None
    if type(function) is FunctionType and function.__code__.co_filename.startswith(FILENAME_PREFIX):
        return function.__code__
    return None


def _globals_used(source: str, future: str = "") -> list[str]:
    tables = [symtable.symtable(f"{future}\n{source}", "<skill>", "exec")]
    names = set()
    for table in tables:
        tables += table.get_children()
        for symbol in table.get_symbols():
            is_global = table is tables[0] or (symbol.is_global() and not symbol.is_local())
            if symbol.is_declared_global() or (is_global and symbol.is_referenced()):
                names.add(symbol.get_name())
    return sorted(names)


class Skills:
    """They are builtins, so a tool or a variable of the same name always comes first."""

    def __init__(self, toolbox: Toolbox, namespace: dict[str, Any]) -> None:
        self._toolbox, self._namespace = toolbox, namespace
        self.history = Definitions()
        self._scripts = SkillScripts(toolbox)
        self._loaded: dict[str, ModuleType] = {}
        self._loading = threading.RLock()  # one read for each skill, or a replay could differ

    @property
    def has_loaded(self) -> bool:
        return bool(self._loaded or self._scripts.files)

    def begin_action(self, names: list[str], source: str, filename: str) -> None:
        stubs = self._toolbox.stubs
        self._scripts.begin_action()
        ours = {SAVE, LOAD}  # tools that only the functions here call
        if HAS_SCRIPTS in names:  # or else a tool of that name is the user's
            names = [name for name in names if name != HAS_SCRIPTS]
            vars(builtins)[RUN] = self._scripts.run_skill
            ours.add(LOAD_FILES)
        if any(name in stubs for name in ours):
            others = {name: stubs[name].__doc__ or "" for name in stubs if name not in ours}
            self._toolbox.replace(others)
        self.history.add(source, filename)
        self._loading = threading.RLock()  # a thread that a rollback ended may hold the old one
        vars(builtins)[SAVE] = self.save_skill
        for name in names:
            self._offer(name)
        for module in self._loaded.values():
            self._give_tools(module)

    def save_skill(self, function: Callable[..., Any]) -> str:
        """Save a function that you wrote, with what it needs, for later runs to call."""
        name, source = capture(function, self._namespace, self._toolbox.stubs, self.history)
        told: str = self._toolbox.call(SAVE, name=name, source=source)
        self._loaded.pop(name, None)
        self._offer(name)
        return told

    def _offer(self, name: str) -> None:
        if name in vars(builtins):
            return

        def skill(*args: Any, **kwargs: Any) -> Any:
            function = getattr(self._load(name), name)
            return function(*args, **kwargs)

        skill.__name__ = skill.__qualname__ = name
        vars(builtins)[name] = skill

    def _load(self, name: str) -> ModuleType:
        with self._loading:
            if name in self._loaded:
                return self._loaded[name]
            source = self._toolbox.call(LOAD, name=name)
            module = sys.modules[f"skill_{name}"] = ModuleType(f"skill_{name}")
            self._give_tools(module)
            compiler = Compiler(vars(module), self._toolbox)
            for part in compiler.compile(source, f"{SKILL_PREFIX}{name}.py>").parts:
                eval(part, vars(module))
            self._loaded[name] = module
            return module

    def _give_tools(self, module: ModuleType) -> None:
        for name in self._toolbox.stubs.keys() - vars(module).keys():
            vars(module)[name] = self._toolbox.stubs[name]
