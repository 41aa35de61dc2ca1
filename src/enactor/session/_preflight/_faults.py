"""The two mistakes that preflight knows: an undefined name, and a call that misfits its tool."""

import ast
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol


class Parameter(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def python_name(self) -> str: ...
    @property
    def required(self) -> bool: ...


class Signature(Protocol):
    @property
    def parameters(self) -> Sequence[Parameter]: ...
    @property
    def accepts_extra(self) -> bool: ...
    @property
    def takes_one_dict(self) -> bool: ...


@dataclass(frozen=True, slots=True)
class UndefinedName:
    line: int
    name: str
    in_scope: tuple[Collection[str], ...]  # the action's own names that were visible there


@dataclass(frozen=True, slots=True)
class BadCall:
    line: int
    tool: str
    problem: str
    unknown_keyword: str | None = None


Fault = UndefinedName | BadCall


def misfit(call: ast.Call, tool: str, signature: Signature) -> BadCall | None:
    """Why the tool would refuse `call`, whatever the values of its arguments."""
    if signature.takes_one_dict and len(call.args) == 1 and not call.keywords:
        return None
    parameters = signature.parameters
    positionals = sum(not isinstance(argument, ast.Starred) for argument in call.args)
    keywords = [keyword.arg for keyword in call.keywords if keyword.arg]
    if positionals > len(parameters):
        problem = f"takes at most {len(parameters)} positional arguments but got {positionals}"
        return BadCall(call.lineno, tool, problem)

    by_keyword = {each.name: each for each in parameters}
    by_keyword |= {each.python_name: each for each in parameters}
    given = {each.name for each in parameters[:positionals]}
    for keyword in keywords:
        if parameter := by_keyword.get(keyword):
            if parameter.name in given:
                return BadCall(call.lineno, tool, f"got multiple values for argument {keyword!r}")
            given.add(parameter.name)
        elif not signature.accepts_extra:
            problem = f"got an unexpected keyword argument {keyword!r}"
            return BadCall(call.lineno, tool, problem, keyword)

    unpacks = positionals + len(keywords) < len(call.args) + len(call.keywords)
    missing = [each.python_name for each in parameters if each.required and each.name not in given]
    if missing and not unpacks:
        noun = "argument" if len(missing) == 1 else "arguments"
        names = ", ".join(map(repr, missing))
        return BadCall(call.lineno, tool, f"is missing the required {noun} {names}")
    return None
