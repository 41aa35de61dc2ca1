"""Working out which calls a loop will make, by walking its syntax ahead of the real code.

It only reads, and only from plain data: no code of the model's is run, and nothing is changed or
used up. Whatever it cannot work out so, such as a call's result, is `UNKNOWN`, and a call that
depends on that is not predicted. It may still be wrong, which costs only an unused read.
"""

import ast
import datetime as dt
import functools
import linecache
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from decimal import Decimal
from types import BuiltinFunctionType, CodeType, FunctionType, GenericAlias, ModuleType
from typing import Any, NamedTuple

UNKNOWN: Any = object()
LOOPS = (ast.For, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_MAX_DEPTH = 4  # of the model's own functions
_CONSTANTS = frozenset({type(None), bool, int, float, str, bytes, Decimal, tuple, frozenset, range})
_CONSTANTS |= {dt.date, dt.datetime, dt.timedelta, slice}
_PLAIN = _CONSTANTS | {list, dict, set, type({}.keys()), type({}.values()), type({}.items())}
_EMPTY: list[Any] = [(), [], "", range(0), {}, {}.values(), {}.items()]
_ITERATORS = {enumerate, zip, *(type(make(each)) for each in _EMPTY for make in (iter, reversed))}
_FUNCTIONS = frozenset(
    [
        "abs",
        "bool",
        "enumerate",
        "float",
        "format",
        "int",
        "isinstance",
        "len",
        "list",
        "max",
        "min",
        "range",
        "repr",
        "reversed",
        "round",
        "sorted",
        "str",
        "tuple",
        "zip",
        "Decimal",
        "timedelta",
        "date",
        "dumps",
        "quote",
        "quote_plus",
        "urlencode",
        "basename",
        "join",
        "product",
    ]
)
_MODULES = ("builtins", "decimal", "datetime", "json", "urllib.parse", "posixpath", "itertools")
_METHODS = frozenset(
    [
        "capitalize",
        "endswith",
        "format",
        "get",
        "isoformat",
        "items",
        "join",
        "keys",
        "lower",
        "lstrip",
        "removeprefix",
        "removesuffix",
        "replace",
        "rstrip",
        "split",
        "splitlines",
        "startswith",
        "strftime",
        "strip",
        "title",
        "upper",
        "values",
        "zfill",
        "head",
        "iterrows",
        "itertuples",
        "to_dict",
        "to_list",
        "tolist",
        "unique",
    ]
)
_COMPOUNDS = (
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.Slice, ast.FormattedValue, ast.JoinedStr),
    *(ast.List, ast.Tuple, ast.Set, ast.Dict),
)


class Predicted(NamedTuple):
    tool: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    line: int


# None is yielded for each round, so that whoever reads can bound the work.
Walk = Generator[Predicted | None, None, Any]


class _Leave(Exception):
    """Out of a round, a loop or a function, as `statement` says."""

    def __init__(self, statement: type[ast.AST], value: Any = UNKNOWN) -> None:
        self.statement, self.value = statement, value


class _Own(NamedTuple):
    """An iterator that the walk has made, and so may use up."""

    items: Iterator[Any]


def own_copy(iterable: Any) -> Any:
    """Something to go through that leaves `iterable` as it is; else `UNKNOWN`."""
    if type(iterable) not in _ITERATORS:
        return iterable if _is_plain(iterable) else UNKNOWN
    make, parts, *state = iterable.__reduce__()
    parts = [own_copy(part) for part in parts]
    if any(part is UNKNOWN for part in parts):
        return UNKNOWN
    twin = make(*map(_bare, parts))
    if state and state[0] is not None:
        twin.__setstate__(state[0])
    return _Own(twin)


def node_at(filename: str, line: int, column: int | None = None) -> Any:
    """The loop at this place of an action; with no column, the function. None if it sleeps."""
    return _places("".join(linecache.getlines(filename))).get((line, column))


@functools.lru_cache(maxsize=16)
def _places(source: str) -> dict[tuple[int, int | None], ast.AST]:
    """Code that sleeps waits for a change, or keeps to a rate. Either way it must not be outrun."""
    places: dict[tuple[int, int | None], ast.AST] = {}
    for node in ast.walk(ast.parse(source)):
        is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        if isinstance(node, (*LOOPS, ast.FunctionDef, ast.AsyncFunctionDef)):
            names = {getattr(each, "id", getattr(each, "attr", "")) for each in ast.walk(node)}
            if "sleep" not in names:
                places[node.lineno, None if is_function else node.col_offset] = node
    return places


class Predictor:
    """One scope of the walk."""

    def __init__(
        self,
        tool_of: Callable[[Any], str | None],
        names: dict[str, Any],
        outer: Mapping[str, Any],
        cells: dict[int, tuple[Any, dict[Any, Any] | None]] | None = None,
        depth: int = 0,
    ) -> None:
        self._tool_of, self._names, self._outer, self._depth = tool_of, names, outer, depth
        # For each object that the loop changes: itself, and the items that were set, if only that.
        self._cells = {} if cells is None else cells

    def loop(self, node: Any, items: Any = UNKNOWN) -> Walk:
        """`items` are those of its first `for`, if they are known already."""
        if isinstance(node, ast.For):
            yield from self._rounds(node, items, lambda: self._block(node.body))
            return UNKNOWN
        inner = self._within(dict(self._names), self._outer)
        parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        yield from inner._clauses(node.generators, parts, items)
        return UNKNOWN

    def _within(
        self, names: dict[str, Any], outer: Mapping[str, Any], down: int = 0
    ) -> "Predictor":
        return Predictor(self._tool_of, names, outer, self._cells, self._depth + down)

    def _rounds(self, clause: Any, items: Any, body: Callable[[], Walk]) -> Walk:
        if items is UNKNOWN:
            items = yield from self._value(clause.iter)
        if not self._is_readable(items):
            return self._forget(clause)
        for item in _bare(items):
            yield None
            yield from self._bind(clause.target, item)
            try:
                yield from body()
            except _Leave as leave:
                if leave.statement is ast.Break:
                    break
                if leave.statement is not ast.Continue:
                    raise
        return None

    def _clauses(self, clauses: list[ast.comprehension], parts: list[ast.expr], items: Any) -> Walk:
        def body() -> Walk:
            for test in clauses[0].ifs:
                if not self._truth((yield from self._value(test))):
                    return
            if clauses[1:]:
                yield from self._clauses(clauses[1:], parts, UNKNOWN)
            else:
                yield from self._values(parts)

        yield from self._rounds(clauses[0], items, body)

    # Statements

    def _block(self, statements: Iterable[ast.stmt]) -> Walk:
        for statement in statements:
            yield from self._statement(statement)

    def _statement(self, node: ast.stmt) -> Walk:
        match node:
            case ast.Expr():
                yield from self._value(node.value)
            case ast.Assign() | ast.AnnAssign(value=ast.expr()):
                value = yield from self._value(node.value)
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    yield from self._bind(target, value)
            case ast.AugAssign():
                value = yield from self._value(_unaugmented(node))
                yield from self._bind(node.target, value if type(value) in _CONSTANTS else UNKNOWN)
            case ast.For():
                yield from self.loop(node)
            case ast.If():
                yield from self._if(node)
            case ast.Try():  # as if nothing failed
                yield from self._block([*node.body, *node.orelse, *node.finalbody])
            case ast.Return():
                raise _Leave(ast.Return, (yield from self._value(node.value)))
            case ast.Break() | ast.Continue() | ast.Raise():
                raise _Leave(type(node))
            case _:
                self._forget(node)

    def _if(self, node: ast.If) -> Walk:
        if (truth := self._truth((yield from self._value(node.test)))) is not None:
            return (yield from self._block(node.body if truth else node.orelse))
        self._forget(node)
        # It may guard the rest of the round. That it ends the whole loop is a risk to take.
        kinds = {type(each) for each in ast.walk(node)}
        if ast.Continue in kinds or (self._depth and ast.Return in kinds):
            raise _Leave(ast.Continue if ast.Continue in kinds else ast.Return)
        return None

    def _bind(self, target: ast.expr, value: Any) -> Walk:
        match target:
            case ast.Name():
                self._names[target.id] = value
            case ast.Tuple() | ast.List() if isinstance(value, tuple | list) and len(value) == len(
                target.elts
            ):
                for each, item in zip(target.elts, value, strict=True):
                    yield from self._bind(each, item)
            case ast.Subscript():
                holder, key = yield from self._values([target.value, target.slice])
                self._change(holder, key, value)
            case ast.Attribute():
                self._change((yield from self._value(target.value)), target.attr, value)
            case _:
                self._forget(target)

    def _change(self, holder: Any, key: Any = UNKNOWN, value: Any = UNKNOWN) -> None:
        _, cells = self._cells.setdefault(id(holder), (holder, {}))
        if cells is not None and type(key) in (str, int):
            cells[key] = value
        else:
            self._cells[id(holder)] = holder, None

    def _forget(self, node: ast.AST) -> None:
        for each in ast.walk(node):
            if isinstance(each, ast.Name) and type(each.ctx) is not ast.Load:
                self._names[each.id] = UNKNOWN

    # Expressions

    def _values(self, nodes: Iterable[ast.expr]) -> Walk:
        values = []
        for node in nodes:
            values.append((yield from self._value(node)))
        return values

    def _value(self, node: ast.expr | None) -> Walk:
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return self._look_up(node.id)
            case ast.Await():
                return (yield from self._value(node.value))
            case ast.Call():
                return (yield from self._call(node))
            case ast.Attribute():
                return self._part((yield from self._value(node.value)), node.attr, _attribute)
            case ast.Subscript():
                holder, key = yield from self._values([node.value, node.slice])
                return self._part(holder, key, _item) if self._is_readable(key) else UNKNOWN
            case ast.BoolOp() | ast.IfExp():
                return (yield from self._choice(node))
            case ast.NamedExpr():
                yield from self._bind(node.target, value := (yield from self._value(node.value)))
                return value
        if isinstance(node, LOOPS):
            return (yield from self.loop(node))
        return (yield from self._compound(node)) if isinstance(node, _COMPOUNDS) else UNKNOWN

    def _look_up(self, name: str) -> Any:
        if name in self._names:
            return self._names[name]
        builtins = self._outer.get("__builtins__", {})
        builtins = vars(builtins) if isinstance(builtins, ModuleType) else builtins
        return self._outer.get(name, builtins.get(name, UNKNOWN))

    def _part(self, holder: Any, key: Any, read: Callable[[Any, Any], Any]) -> Any:
        _, cells = self._cells.get(id(holder), (None, {}))
        if holder is UNKNOWN or cells is None:
            return UNKNOWN
        return cells[key] if type(key) in (str, int) and key in cells else _try(read, holder, key)

    def _choice(self, node: ast.BoolOp | ast.IfExp) -> Walk:
        if isinstance(node, ast.IfExp):
            truth = self._truth((yield from self._value(node.test)))
            branch = None if truth is None else node.body if truth else node.orelse
            return (yield from self._value(branch))
        for operand in node.values[:-1]:
            truth = self._truth(value := (yield from self._value(operand)))
            if truth is None or truth == isinstance(node.op, ast.Or):
                return UNKNOWN if truth is None else value
        return (yield from self._value(node.values[-1]))

    def _compound(self, node: ast.expr) -> Walk:
        code, operands = _with_operands(node)
        values = yield from self._values(operands)
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn):
            holder, cells = self._cells.get(id(values[-1]), (None, None))
            if cells and type(holder) is dict and type(values[0]) in (str, int):
                values[-1] = [values[0]] * (values[0] in cells or values[0] in holder)
        is_display = isinstance(node, ast.List | ast.Tuple | ast.Dict)
        if not all(map(self._is_whole if is_display else self._is_readable, values)):
            return UNKNOWN
        return _try(eval, code, {f"_{n}": value for n, value in enumerate(values)})

    def _call(self, node: ast.Call) -> Walk:
        callee = holder = yield from self._value(getattr(node.func, "value", node.func))
        args = yield from self._values(node.args)
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = yield from self._value(keyword.value)
            is_spread = keyword.arg is None and type(value) is dict and self._is_whole(value)
            kwargs |= value if is_spread else {keyword.arg or "": value if keyword.arg else UNKNOWN}
        if isinstance(node.func, ast.Attribute):
            callee = self._method(holder, node.func.attr)
        elif not isinstance(node.func, ast.Name):
            return UNKNOWN
        given = [*args, *kwargs.values()]
        if tool := self._tool_of(callee):
            if all(map(self._is_whole, given)) and _Own not in map(type, given):
                yield Predicted(tool, tuple(args), kwargs, node.lineno)
        elif _is_pure(callee) and all(map(self._is_readable, given)) and "inplace" not in kwargs:
            result = _try(callee, *map(_bare, args), **kwargs)
            return (
                _Own(result) if hasattr(result, "__next__") and callee.__name__ != "get" else result
            )
        elif type(callee) is FunctionType and self._depth < _MAX_DEPTH:
            return (yield from self._enter(callee, args, kwargs))
        return UNKNOWN

    def _method(self, holder: Any, name: str) -> Any:
        if isinstance(holder, ModuleType):
            return vars(holder).get(name, UNKNOWN)
        if name in _METHODS and self._is_readable(holder):
            return _Method(_try(getattr, holder, name), name)
        if name not in _METHODS and type(holder) in (list, dict, set):
            self._change(holder)
        return UNKNOWN

    def _enter(self, function: FunctionType, args: list[Any], kwargs: dict[str, Any]) -> Walk:
        import inspect

        code = function.__code__
        if not code.co_filename.startswith("<") or inspect.isgeneratorfunction(function):
            return UNKNOWN
        if (node := node_at(code.co_filename, code.co_firstlineno)) is None:
            raise _Leave(ast.Raise)  # it may sleep
        if (bound := _try(inspect.signature(function).bind, *args, **kwargs)) is UNKNOWN:
            return UNKNOWN
        bound.apply_defaults()
        names = dict.fromkeys((*code.co_varnames, *code.co_cellvars, *code.co_freevars), UNKNOWN)
        inner = self._within(names | bound.arguments, function.__globals__, down=1)
        try:
            yield from inner._block(node.body)
        except _Leave as leave:
            return leave.value
        return None

    def _is_whole(self, value: Any) -> bool:
        """It is known, and the loop has changed no part of it."""
        return value is not UNKNOWN and id(value) not in self._cells

    def _is_readable(self, value: Any) -> bool:
        return self._is_whole(value) and _is_plain(value)

    def _truth(self, value: Any) -> bool | None:
        truth = _try(bool, value) if self._is_readable(value) else UNKNOWN
        return None if truth is UNKNOWN else truth


class _Method:
    """One of `_METHODS`, of plain data."""

    def __init__(self, bound: Any, name: str) -> None:
        self.bound, self.__name__ = bound, name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.bound(*args, **kwargs)


def _is_pure(callee: Any) -> bool:
    if type(callee) not in (type, FunctionType, BuiltinFunctionType):
        return type(callee) is _Method
    return callee.__name__ in _FUNCTIONS and callee.__module__ in _MODULES


def _is_plain(value: Any) -> bool:
    """To read it runs only Python's own code, or a data library's."""
    kind = type(value)
    if kind in _PLAIN or kind in (_Own, type, GenericAlias):
        return True
    if isinstance(value, tuple):
        return hasattr(kind, "_fields")
    is_known = kind.__module__.partition(".")[0] in ("numpy", "pandas", "typing", "pathlib")
    return is_known and not hasattr(kind, "__next__")


def _attribute(holder: Any, name: str) -> Any:
    return getattr(holder, name) if _is_plain(holder) else vars(holder)[name]


def _item(holder: Any, key: Any) -> Any:
    return holder[key] if _is_plain(holder) else UNKNOWN


def _bare(value: Any) -> Any:
    return value.items if type(value) is _Own else value


def _try(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except Exception:  # the real code will meet it in its turn
        return UNKNOWN


@functools.lru_cache(maxsize=256)
def _unaugmented(node: ast.AugAssign) -> ast.BinOp:
    return ast.BinOp(node.target, node.op, node.value)


@functools.lru_cache(maxsize=1024)
def _with_operands(node: ast.expr) -> tuple[CodeType, list[ast.expr]]:
    """Code for the node's own operation, on `_0`, `_1` and so on; and what those stand for."""
    operands: list[ast.expr] = []

    def replaced(part: Any) -> Any:
        if isinstance(part, list):
            return [*map(replaced, part)]
        if isinstance(part, ast.FormattedValue | ast.JoinedStr):
            return rebuilt(part)
        if not isinstance(part, ast.expr) or isinstance(part, ast.Constant):
            return part
        operands.append(part)
        return ast.Name(f"_{len(operands) - 1}", ast.Load())

    def rebuilt(part: ast.expr) -> ast.expr:
        return type(part)(**{name: replaced(value) for name, value in ast.iter_fields(part)})

    own = rebuilt(node)
    if isinstance(own, ast.Slice):  # which stands only in a subscript
        bounds = [each or ast.Constant(None) for each in (own.lower, own.upper, own.step)]
        own = ast.Call(ast.Name("slice", ast.Load()), bounds, [])
    tree = ast.fix_missing_locations(ast.Expression(own))
    return compile(tree, "<prediction>", "eval"), operands
