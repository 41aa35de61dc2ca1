"""Enactor as the interpreter of DSPy's `RLM` and `Flex`."""

import contextlib
import hashlib
import keyword
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self, Unpack

from enactor._errors import JournalError, SandboxError, UsageError
from enactor.agent import (
    about_helper,
    about_skills,
    about_workspace,
    list_functions,
    network,
    toolbox_for,
)
from enactor.guest.wire.values import CannotCross, encode, plain
from enactor.integrations._frameworks import needing
from enactor.integrations._sessions import ChangingTools, LazySession, checked, open_toolbox
from enactor.session import NO_OUTPUT, Options, Result, SessionKeywords, Toolbox
from enactor.tools import check_is_list

with needing("dspy"):
    from dspy import CodeExecutionError, CodeInterpreterError, FinalOutput

    from enactor.integrations._dspy_bridge import Bridge, is_nested

__all__ = ["InterpreterFactory"]

_SANDBOX = """\
Code runs as Python in a sandbox with {network}. Variables, functions and imports persist. Tools \
and SUBMIT are already defined as functions: do not import them. Tools return plain data (records \
are dicts), and raise ToolError if they fail or are denied."""
_SUBMIT = """\
def SUBMIT({parameters}):
    _dspy_end({{{fields}}})"""
_SYNTAX_ERROR = re.compile(r"^(?:Syntax|Indentation|Tab)Error\b", re.MULTILINE)
_BRIDGE_SPEC = "__dspy_spec"
_FLEX_INPUTS = "__dspy_flex_inputs"
# A sub-agent's sandbox can do nothing by itself, so it needs no policy and no budget of its own.
_OF_SUB_AGENTS = ("limits", "backend", "journal", "preload", "metadata")


class InterpreterFactory:
    """Gives each call of a DSPy module a sandbox: `RLM(..., interpreter_factory=...)`.

    Args:
        tools: Functions for the code, beside the module's own.
        **options: Any keyword of `Session`.

    Example:
        ```python
        from enactor.integrations.dspy import InterpreterFactory

        factory = InterpreterFactory()  # for dspy.configure(interpreter_factory=factory)
        with factory() as interpreter:
            print(interpreter.execute("6 * n", {"n": 7}))  # 42
        ```
    """

    def __init__(self, tools: Iterable[object] = (), **options: Unpack[SessionKeywords]) -> None:
        check_is_list(tools)
        self._tools, self._options = [*tools], checked(options)
        # Its warnings are not given: a policy may well name tools that DSPy has yet to bring.
        with contextlib.closing(toolbox_for(self._tools, Options.of(**options))) as toolbox:
            functions = list_functions(toolbox)
            parts = (
                _SANDBOX.format(network=network(toolbox)),
                about_workspace(toolbox),
                about_helper(toolbox, opens_answer=True),
                functions and f"These tools are defined too:\n{functions}",
                about_skills(toolbox, toolbox.skill_listing),
                toolbox.server_instructions,
            )
        self.execution_instructions = "\n".join(filter(None, parts))
        """What DSPy tells the model of the sandbox."""

    def __call__(self) -> "_Interpreter":
        """A `dspy.CodeInterpreter`. Whoever asks for it shuts it down."""
        return _Interpreter(self._tools, self._options)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # optimizers copy programs, and a copy must have the same approver and deps


class _Interpreter:
    def __init__(self, own: list[object], options: SessionKeywords) -> None:
        self.tools: dict[str, Callable[..., Any]] = {}
        self.output_fields: list[dict[str, Any]] | None = None
        self._own, self._options = own, options
        self._offered = ChangingTools()
        self._bridge: Bridge | None = None
        self._opened: tuple[LazySession, Toolbox] | None = None
        self._submit = ""
        self._digests: dict[str, bytes] = {}
        self._is_ended = False

    def start(self) -> None:
        """The sandbox is forked for the first code, when the tools are known."""
        if self._is_ended:
            raise CodeInterpreterError("This interpreter has been shut down. Make a new one.")

    def execute(self, code: str, variables: dict[str, Any] | None = None) -> Any:
        """Gives a `FinalOutput` after `SUBMIT`; else the text to show a model, if there is any."""
        self.start()
        variables = dict(variables or {})
        if spec := variables.get(_BRIDGE_SPEC):  # what a sub-agent is told of its own sandbox
            told = _SANDBOX.format(network="no network")
            variables[_BRIDGE_SPEC] = spec | {"execution_instructions": told}
        with self._failing():
            session = self._prepare(variables)
            result = session.answered(session.run(code))
            if result.status not in ("ok", "error") and session.run("SUBMIT").status != "ok":
                raise SandboxError(str(result))  # the inputs and DSPy's bridge have gone too
        return _outcome(session, result, wants_value=_FLEX_INPUTS in variables)

    def shutdown(self) -> None:
        """End the sandbox."""
        opened, self._opened, self._is_ended = self._opened, None, True
        for each in opened or ():
            each.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    @contextlib.contextmanager
    def _failing(self) -> Iterator[None]:
        """What no other code could put right ends the interpreter."""
        try:
            yield
        except (JournalError, SandboxError, UsageError) as error:
            self.shutdown()
            raise CodeInterpreterError(str(error)) from error

    def _prepare(self, variables: Mapping[str, Any]) -> LazySession:
        first = [] if self._opened else ["_dspy_end = final_answer"]
        fields = [field["name"] for field in self.output_fields or [{"name": "output"}]]
        for name in (*self.tools, *fields, *variables):
            if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
                raise UsageError(f"{name!r} is not a name that Python code can use.")
        if self._bridge is None or self._bridge.functions != self.tools:
            self._bridge = Bridge(self.tools)
            self._offered.tools = [*self._bridge.tools.values()]
            toolbox = self._open()[1]
            toolbox.refresh()
            first += self._bridge.definitions({e.name: e.python_name for e in toolbox.tools})
        session, toolbox = self._open()
        pairs = ", ".join(f"{name!r}: {name}" for name in fields)
        if (submit := _SUBMIT.format(parameters=", ".join(fields), fields=pairs)) != self._submit:
            first.append(submit)
            self._submit = submit
        taken = {"SUBMIT", *self.tools, *(entry.python_name for entry in toolbox.tools)}
        for name, value in variables.items():
            if name in taken:
                raise UsageError(f"The variable {name!r} would hide the function of that name.")
            first.append(self._give(session, name, value))
        if first and (result := session.run("\n".join(first))).status != "ok":
            raise SandboxError(f"The variables and tools could not be set: {result}")
        return session

    def _give(self, session: LazySession, name: str, value: object) -> str:
        """DSPy sets its inputs anew for each step. They cross, and are journalled, only once."""
        try:
            data = plain(value, name)
        except CannotCross as error:
            raise UsageError(
                f"The variable {error}. Pass plain data or a dspy.SandboxSerializable."
            ) from None
        kept, digest = f"_dspy_given_{name}", hashlib.sha256(encode(data)).digest()
        if self._digests.get(name) != digest:
            session.assign(kept, data)
            self._digests[name] = digest
        if isinstance(data, str | bytes | int | float):
            return f"{name} = {kept}"
        return f"import copy as _dspy_copy\n{name} = _dspy_copy.deepcopy({kept})"

    def _open(self) -> tuple[LazySession, Toolbox]:
        if self._opened is None:
            own = self._own
            options: Any = self._options
            if is_nested.get():
                own, options = [], {n: options[n] for n in _OF_SUB_AGENTS if n in options}
            toolbox = open_toolbox([*own, self._offered], options, "dspy")
            self._opened = LazySession(toolbox), toolbox
        return self._opened


def _outcome(session: LazySession, result: Result, *, wants_value: bool) -> Any:
    text = str(result)
    if result.status != "ok":
        is_syntax = not result.calls and _SYNTAX_ERROR.search(result.error or "")
        raise SyntaxError(text) if is_syntax else CodeExecutionError(text)
    if result._final:
        return FinalOutput(result.value)
    if wants_value:  # a Flex's prediction
        return session.unsealed(result.value)
    return None if text == NO_OUTPUT else text
