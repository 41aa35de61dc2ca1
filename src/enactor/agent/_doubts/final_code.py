"""What the model typed into `final_answer`, as against what its code computed."""

import ast
import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator

from enactor.session import parse_quietly

_WORK = (ast.BinOp, ast.Compare, ast.Subscript, ast.comprehension, ast.For, ast.While, ast.Call)
_CONVERSIONS = ("Decimal", "dict", "float", "int", "round", "str")


class FinalCode:
    """The code of a turn that answered. It is only parsed."""

    def __init__(self, sources: Iterable[str]) -> None:
        nodes = [node for tree in map(parse_quietly, sources) if tree for node in ast.walk(tree)]
        finals = [n for n in nodes if isinstance(n, ast.Call) and _callee(n) == "final_answer"]
        self._constants = _constants(nodes)
        self.does_work = not finals or any(isinstance(n, _WORK) and n not in finals for n in nodes)
        self.literals: list[str] = []
        with contextlib.suppress(RecursionError, ValueError):  # too deep, or too long a number
            for final in finals:
                self.literals += self._literals(*final.args, *(k.value for k in final.keywords))

    def _literals(self, *nodes: ast.expr) -> Iterator[str]:
        """The constants that reach the answer unchanged."""
        for node in nodes:
            match node:
                case ast.Constant(value=value):
                    yield str(value)
                case ast.Name(id=name) if name in self._constants:
                    yield from self._literals(self._constants[name])
                case ast.UnaryOp(operand=inner) | ast.FormattedValue(value=inner):
                    yield from self._literals(inner)
                case ast.List(elts=parts) | ast.Tuple(elts=parts) | ast.Set(elts=parts):
                    yield from self._literals(*parts)
                case ast.Dict(values=parts) | ast.JoinedStr(values=parts):
                    yield from self._literals(*parts)
                case ast.Call(args=args, keywords=keywords) if _callee(node) in _CONVERSIONS:
                    yield from self._literals(*args[:1], *(k.value for k in keywords))


def _callee(call: ast.Call) -> str | None:
    return call.func.id if isinstance(call.func, ast.Name) else None


def _constants(nodes: list[ast.AST]) -> dict[str, ast.Constant]:
    """The variables that are only ever given a literal."""
    stores = Counter(n.id for n in nodes if isinstance(n, ast.Name) and type(n.ctx) is ast.Store)
    constants = {}
    for node in nodes:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant() as value):
                if stores[name] == 1:
                    constants[name] = value
    return constants
