"""The steps of a check, from the cheapest to the dearest."""

import ast
import builtins as python_builtins
import keyword
import re
import warnings
from collections.abc import Collection, Mapping

from ._faults import Signature
from ._history import History
from ._report import report
from ._syntax import WORD
from ._walk import Walk

# The guest may be another version of Python, or may have been started with other options.
_PYTHON_NAMES = frozenset(vars(python_builtins)) | {
    *("_", "copyright", "credits", "exit", "help", "license", "quit"),
    *("ImportCycleError", "PythonFinalizationError", "frozendict", "sentinel"),
}
# Code without these leaves nothing behind that could run in a later action.
_LASTING_KEYWORDS = frozenset({"class", "def", "for", "global", "import", "lambda"})
_PLAIN_KEYWORDS = frozenset(keyword.kwlist) - _LASTING_KEYWORDS
_ASSIGNED = re.compile(r"^(\w++) *+=(?!=)", re.MULTILINE)

_FILENAME = "<preflight>"
_MAX_CHARS = 200_000
_MAX_FSTRING_WORK = 10**9  # CPython rescans an f-string for each of its fields
_MAY_WARN = re.compile(r"\\|\d\.?[a-zA-Z]|0[xX]")  # as "\d" and `1if x else 2` do


class Preflight:
    """The checker of one session. It must see every action that runs, in order."""

    def __init__(self, tools: Mapping[str, Signature], builtins: Collection[str]) -> None:
        self._tools = tools
        self._builtins = _PYTHON_NAMES.union(builtins)
        self._history = History()

    def set_tools(self, tools: Mapping[str, Signature]) -> None:
        self._tools = tools

    def check(self, code: str, variables: Mapping[str, str]) -> str | None:
        """The error to show the model in place of running `code`, or None to let it run.

        `variables` maps every live name to the name of its type.
        """
        history = self._history
        if history.is_dynamic or self._is_trivial(code, variables):
            return None
        tree = parse_quietly(code)
        if tree is None:
            history.learn_unparsed(code)
            return None
        survey = history.learn(tree)
        if history.is_dynamic:
            return None
        walk = Walk(tree, survey, history, self._tools, self._builtins, variables)
        try:
            fault = walk.certain_fault()
        except RecursionError:
            return None
        if fault is None:
            return None
        return report(fault, code, variables, self._tools, self._builtins)

    def _is_trivial(self, code: str, variables: Mapping[str, str]) -> bool:
        """Whether the words alone show that there is nothing to refuse or to remember."""
        if not code.isascii():  # Python normalizes identifiers, so spelling proves nothing
            return False
        unknown: set[str] = set()
        for word in WORD.findall(code):
            known = word in variables or word in _PLAIN_KEYWORDS or word in self._builtins
            if word in self._tools or self._history.watches(word):
                return False
            if not known:
                unknown.add(word)
        return not unknown or (
            unknown.isdisjoint(_LASTING_KEYWORDS) and unknown.issubset(_ASSIGNED.findall(code))
        )


def parse_quietly(code: str) -> ast.Module | None:
    if len(code) > _MAX_CHARS or code.count("{") * len(code) > _MAX_FSTRING_WORK:
        return None
    if _MAY_WARN.search(code):
        # Unlike `catch_warnings`, a filter for our own file name is safe among threads.
        warnings.filterwarnings("ignore", module=_FILENAME)
    try:
        return ast.parse(code, _FILENAME)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
