"""Finds the calls in async position: those whose results go only to `await` or to asyncio.

A call that is missed runs blocking, which is slower but right. A call that is wrongly included
would put a `PendingCall` where the code expects data, so every doubt is settled by leaving it out.
"""

import ast
import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from types import CodeType, FunctionType
from typing import TypeVar

from . import combinators

Node = TypeVar("Node", bound=ast.AST)
Variable = tuple[ast.AST, str]  # the scope that owns it, and its name

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_SCOPES = (*FUNCTIONS, ast.ClassDef, ast.Module)

_TAKE_MANY = frozenset({"wait", "as_completed"})
_FIRST_PARAMETERS = frozenset({"arg", "coro", "coro_or_future", "fs", "fut", "main"})
_NEW_COLLECTIONS = (ast.List, ast.ListComp, ast.Dict, ast.DictComp, ast.Set, ast.SetComp)


class SyntaxIndex:
    """A comprehension is no scope here: its targets count as uses of the variables they hide."""

    def __init__(self, module: ast.Module) -> None:
        self.module = module
        self.parent: dict[ast.AST, ast.AST] = {}
        self._by_type: defaultdict[type, list[ast.AST]] = defaultdict(list)
        self._scope: dict[ast.AST, ast.AST] = {module: module}
        queue: list[ast.AST] = [module]
        for node in queue:
            self._by_type[type(node)].append(node)
            for child in ast.iter_child_nodes(node):
                self.parent[child] = node
                self._scope[child] = self._scope_of_child(node, child)
                queue.append(child)
        self.parameters = {(self._scope[node], node.arg) for node in self.all(ast.arg)}
        self.declared_outer = {
            (self._scope[node], name)
            for node in (*self.all(ast.Global), *self.all(ast.Nonlocal))
            for name in node.names  # type: ignore[attr-defined]
        }
        targets = {n for loop in self.all(ast.comprehension) for n in ast.walk(loop.target)}
        stored = {
            (self._scope[name], name.id)
            for name in self.all(ast.Name)
            if type(name.ctx) is ast.Store and name not in targets
        }
        self._locals = (self.parameters | stored) - self.declared_outer

    def all(self, kind: type[Node]) -> list[Node]:
        return self._by_type.get(kind, [])  # type: ignore[return-value]

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node is not self.module:
            node = self.parent[node]
            yield node

    def scope(self, node: ast.AST) -> ast.AST:
        """The function, class or module in which `node` is written."""
        return self._scope[node]

    def variable(self, name: ast.Name) -> Variable:
        scope = self._scope[name]
        while scope is not self.module and (scope, name.id) not in self._locals:
            scope = self._scope[scope]
            while isinstance(scope, ast.ClassDef):  # a class body is invisible from inside it
                scope = self._scope[scope]
        return scope, name.id

    def uses(self, variable: Variable) -> list[ast.Name]:
        named = (name for name in self.all(ast.Name) if name.id == variable[1])
        return [name for name in named if self.variable(name) == variable]

    def replace(self, old: ast.AST, new: ast.AST) -> None:
        parent = self.parent[old]
        for field, value in ast.iter_fields(parent):
            if value is old:
                setattr(parent, field, new)
            elif isinstance(value, list) and old in value:
                value[value.index(old)] = new

    def _scope_of_child(self, node: ast.AST, child: ast.AST) -> ast.AST:
        if isinstance(child, ast.arg):
            return self.parent[node]
        # Defaults, decorators and bases are evaluated outside the definition that they are part of.
        in_body = (
            child is node.body if isinstance(node, ast.Lambda) else isinstance(child, ast.stmt)
        )
        return node if in_body and isinstance(node, _SCOPES) else self._scope[node]


def called_name(node: ast.AST) -> str | None:
    """`f` for `f(...)`."""
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


class Shape(Enum):
    """Where the awaitables are in the value of an expression."""

    ONE = auto()
    ITEMS = auto()
    VALUES = auto()  # of a dict


Source = tuple[ast.expr, Shape]


class AsyncPositions:
    def __init__(self, tree: SyntaxIndex, namespace: Mapping[str, object]) -> None:
        self.calls: set[ast.Call] = set()
        self.maps: set[ast.Call] = set()  # `map(f, ...)`, where the calls of `f` are in position
        self.receivers: set[ast.Call] = set()  # calls that look like one of asyncio's helpers
        self.globals: set[str] = set()  # the module's variables that may hold pending calls
        self._tree = tree
        self._namespace = namespace
        self._consumed: dict[ast.Name, Shape] = {}

        for node in tree.all(ast.Await):
            self._mark_awaited(node.value)
        for call in tree.all(ast.Call):
            if helper := self._helper(call.func):
                self._mark_arguments(call, helper)
        self._follow_variables()

    def _mark_awaited(self, operand: ast.expr) -> None:
        # Variables are not followed from here: calls that are awaited in turn run in turn.
        if isinstance(operand, ast.Call):
            self.calls.add(operand)
        elif isinstance(operand, ast.IfExp):
            self._mark_awaited(operand.body)
            self._mark_awaited(operand.orelse)

    def _helper(self, callee: ast.expr) -> str | None:
        """The name in asyncio of the helper that `callee` appears to be."""
        match callee:
            case ast.Attribute(attr="create_task"):
                return "create_task"
            case ast.Attribute(ast.Name(module), name) if name in combinators.NAMES:
                return name if self._is_asyncio(module) else None
            case ast.Name(name):
                return self._imported_helper(name)
        return None

    def _is_asyncio(self, name: str) -> bool:
        return self._namespace.get(name) is asyncio or any(
            alias.name == "asyncio" and (alias.asname or alias.name) == name
            for statement in self._tree.all(ast.Import)
            for alias in statement.names
        )

    def _imported_helper(self, name: str) -> str | None:
        for statement in self._tree.all(ast.ImportFrom):
            for alias in statement.names if statement.module == "asyncio" else ():
                original = name if alias.name == "*" else alias.name
                if (alias.asname or original) == name and original in combinators.NAMES:
                    return original
        value = self._namespace.get(name)
        return next((n for n in combinators.NAMES if getattr(asyncio, n) is value), None)

    def _mark_arguments(self, call: ast.Call, helper: str) -> None:
        self.receivers.add(call)
        if helper == "gather":
            self._mark_elements(call.args)
            return
        named = [keyword.value for keyword in call.keywords if keyword.arg in _FIRST_PARAMETERS]
        for argument in call.args[:1] + named:
            self._mark(argument, Shape.ITEMS if helper in _TAKE_MANY else Shape.ONE)

    def _mark_elements(self, elements: list[ast.expr]) -> None:
        for element in elements:
            if isinstance(element, ast.Starred):
                self._mark(element.value, Shape.ITEMS)
            else:
                self._mark(element, Shape.ONE)

    def _mark(self, node: ast.expr, shape: Shape) -> None:
        match node, shape:
            case ast.Name(), _:
                self._consumed[node] = shape
            case ast.IfExp(), _:
                self._mark(node.body, shape)
                self._mark(node.orelse, shape)
            case ast.Call(), Shape.ONE:
                self.calls.add(node)
            case ast.Dict(), Shape.VALUES:
                for key, value in zip(node.keys, node.values, strict=True):
                    self._mark(value, Shape.ONE if key else Shape.VALUES)
            case ast.DictComp(value=None), Shape.VALUES:  # {**each for ...}
                self._mark(node.key, Shape.VALUES)
            case ast.DictComp(), Shape.VALUES:
                self._mark(node.value, Shape.ONE)
            case _, Shape.ITEMS:
                self._mark_items(node)

    def _mark_items(self, node: ast.expr) -> None:
        match node:
            case ast.List() | ast.Tuple() | ast.Set():
                self._mark_elements(node.elts)
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp():
                self._mark(node.elt, Shape.ONE)
            case ast.BinOp(left, ast.Add(), right):
                self._mark(left, Shape.ITEMS)
                self._mark(right, Shape.ITEMS)
            case ast.Call(ast.Attribute(mapping, "values"), []):
                self._mark(mapping, Shape.VALUES)
            case ast.Call(ast.Name("list" | "tuple") as name, [items]) if self._is_builtin(name):
                self._mark(items, Shape.ITEMS)
            case ast.Call(ast.Name("map") as name, [function, *_]) if self._is_builtin(name):
                if isinstance(function, ast.Lambda):
                    self._mark(function.body, Shape.ONE)
                elif not isinstance(function, ast.Starred):
                    self.maps.add(node)

    def _is_builtin(self, name: ast.Name) -> bool:
        tree = self._tree
        return not (
            name.id in self._namespace
            or tree.variable(name) in tree.parameters
            or any(type(use.ctx) is ast.Store for use in tree.uses(tree.variable(name)))
            or any(function.name == name.id for function in tree.all(ast.FunctionDef))
        )

    def _follow_variables(self) -> None:
        """Mark what is put in variables. Following one can make another safe, so repeat."""
        followed: set[Variable] = set()
        progress = True
        while progress:
            progress = False
            for name, shape in list(self._consumed.items()):
                variable = self._tree.variable(name)
                if variable not in followed and (sources := self._sources(variable, shape)):
                    followed.add(variable)
                    progress = True
                    for source in sources:
                        self._mark(*source)
        self.globals = {name for scope, name in followed if scope is self._tree.module}

    def _sources(self, variable: Variable, shape: Shape) -> list[Source]:
        """The expressions that fill `variable`; none if any use could see a pending call."""
        if self._has_unseen_uses(variable):
            return []
        consumers: list[ast.Name] = []
        assigned: list[Source] = []
        added: list[Source] = []
        for use in self._tree.uses(variable):
            if self._consumed.get(use) is shape:
                consumers.append(use)
            elif value := self._assigned_value(use):
                assigned.append((value, shape))
            elif addition := self._addition(use, shape):
                added.append(addition)
            elif not self._is_blind(use, shape):
                return []
        if added and not (assigned and all(_is_new(value) for value, _ in assigned)):
            return []  # the collection may have another name
        sources = assigned + added
        # A failure moves from the call to the consumer, and must meet the same handlers there.
        guards = {guard for value, _ in sources for guard in self._guards(value)}
        return sources if all(guards <= self._guards(use) for use in consumers) else []

    def _has_unseen_uses(self, variable: Variable) -> bool:
        scope, name = variable
        if scope is not self._tree.module:
            return variable in self._tree.parameters or isinstance(scope, ast.ClassDef)
        return any(
            type(value) is FunctionType
            and value.__globals__ is self._namespace
            and _reads_global(value.__code__, name)
            for value in list(self._namespace.values())
        )

    def _guards(self, node: ast.AST) -> set[ast.AST]:
        return {a for a in self._tree.ancestors(node) if isinstance(a, ast.Try | ast.TryStar)}

    def _assigned_value(self, use: ast.Name) -> ast.expr | None:
        parent = self._tree.parent[use]
        match parent:
            case ast.Assign([target], value) | ast.AnnAssign(target, _, value) if target is use:
                return value
            case ast.Tuple(targets):
                match self._tree.parent[parent]:
                    case ast.Assign([target], ast.Tuple(values)) if target is parent:
                        starred = any(isinstance(n, ast.Starred) for n in targets + values)
                        if len(targets) == len(values) and not starred:
                            return values[targets.index(use)]
        return None

    def _addition(self, use: ast.Name, shape: Shape) -> Source | None:
        """What this use adds to the collection, if that is all it does."""
        parent = self._tree.parent[use]
        if shape is Shape.ITEMS and isinstance(parent, ast.AugAssign):
            grows = parent.target is use and isinstance(parent.op, ast.Add)
            return (parent.value, Shape.ITEMS) if grows else None
        match self._tree.parent.get(parent), shape:
            case ast.Call(ast.Attribute(owner, "append" | "add"), [item]), Shape.ITEMS if (
                owner is use
            ):
                return item, Shape.ONE
            case ast.Call(ast.Attribute(owner, "extend"), [items]), Shape.ITEMS if owner is use:
                return items, Shape.ITEMS
            case ast.Assign([ast.Subscript(owner)], item), Shape.VALUES if owner is use:
                return item, Shape.ONE
        return None

    def _is_blind(self, use: ast.Name, shape: Shape) -> bool:
        """Whether this use cannot tell a pending call from its result."""
        parent = self._tree.parent[use]
        if isinstance(parent, ast.Delete):
            return True
        if shape is Shape.ONE:
            return isinstance(parent, ast.Await)
        match parent:
            case ast.If() | ast.While() | ast.UnaryOp(ast.Not()) | ast.Attribute(_, "clear"):
                return True
            case ast.IfExp(test):
                return test is use
            case ast.Attribute(_, "keys") | ast.For() | ast.comprehension():
                return shape is Shape.VALUES and type(use.ctx) is ast.Load
        reads_keys = shape is Shape.VALUES and called_name(parent) in ("zip", "list", "sorted")
        return reads_keys or called_name(parent) == "len"


def _reads_global(code: CodeType, name: str) -> bool:
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return name in code.co_names or any(_reads_global(inner, name) for inner in nested)


def _is_new(collection: ast.expr) -> bool:
    return isinstance(collection, _NEW_COLLECTIONS) or called_name(collection) in ("list", "dict")
