"""Enactor as the executor of a smolagents `CodeAgent`."""

import dataclasses
import sys
from typing import Any, Unpack

from enactor._errors import UsageError
from enactor.agent import about_skills
from enactor.guest.wire import images
from enactor.guest.wire.values import CannotCross, plain
from enactor.integrations._frameworks import needing
from enactor.integrations._sessions import (
    ChangingTools,
    LazySession,
    checked,
    open_toolbox,
)
from enactor.session import NO_OUTPUT, Result, SessionKeywords
from enactor.tools import as_tool, is_free_name

with needing("smolagents"):
    import PIL.Image
    from smolagents import FinalAnswerTool, LocalPythonExecutor, MultiStepAgent
    from smolagents.local_python_executor import CodeOutput, InterpreterError, PythonExecutor

    from enactor.tools import as_data, run_in_progress

__all__ = ["Executor"]

_OPEN_IMAGE = "import io, PIL.Image\n{0} = PIL.Image.open(io.BytesIO({0}))"
_MAKE_TABLE = "import pandas\n{0} = pandas.DataFrame({0})"  # where it crossed as rows
# The agent's own tool of that name passes the gate, as `final_answer_`, and gives the answer.
_OWN_FINAL_ANSWER = """\
def final_answer(*args, _end=final_answer, **kwargs):
    _end(final_answer_(*args, **kwargs))"""


class Executor(PythonExecutor):  # type: ignore[misc]
    """Runs one agent's code in a sandbox: `CodeAgent(..., executor=Executor())`.

    Variables last until a run resets the agent, or `cleanup`.

    Args:
        **options: Any keyword of `Session`.

    Example:
        ```python
        from enactor.integrations.smolagents import Executor

        executor = Executor()  # for CodeAgent(tools, model, executor=executor)
        print(executor("6 * 7").output)  # 42
        executor.cleanup()
        ```
    """

    def __init__(self, **options: Unpack[SessionKeywords]) -> None:
        self._options = checked(options)
        self._tools = ChangingTools()
        self._session: LazySession | None = None
        self._final_answer: object = None  # each agent has its own, so it tells them apart
        self._sent: list[tuple[dict[str, Any], list[str]]] = []  # variables, and code to run first
        self._arguments: dict[str, Any] = {}  # the `additional_args` of this conversation
        self.state = {"_print_outputs": ""}  # where the agent finds the logs of code that failed

    def send_variables(self, variables: dict[str, Any]) -> None:
        """Have these set before the next code."""
        if run := run_in_progress():
            agent, arguments, reset = run
            if self._final_answer in (None, agent.tools.get("final_answer")):
                self._begin(variables, arguments, reset=reset)
        data = {name: _crossing(name, value) for name, value in variables.items()}
        self._sent.append((data, [_restoring(name, value) for name, value in variables.items()]))

    def send_tools(self, tools: dict[str, Any]) -> None:
        """Make these tools and managed agents the functions of the code."""
        final_answer = tools.get("final_answer")
        if self._final_answer not in (None, final_answer):
            del self._sent[-1:]  # the other agent's variables
            raise UsageError("This executor serves another agent. Give each agent its own.")
        _refuse_unconfined(tools)
        is_stock = final_answer is None or type(final_answer) is FinalAnswerTool
        offered = {name: each for name, each in tools.items() if each is not final_answer}
        self._tools.tools = [as_tool(each) for each in (offered if is_stock else tools).values()]
        # The agent's prompt has the tools' own names, even those that we would spell otherwise.
        first = [f"{name} = {name}_" for name in offered if _is_respelled(name)]
        if not is_stock and self._final_answer is None:
            first.append(_OWN_FINAL_ANSWER)
        self._sent.append(({}, first))
        self._final_answer = final_answer
        self._open()  # so that a wrong option is reported before a model is paid
        if (listing := self._toolbox.skill_listing) and (run := run_in_progress()):
            prompt = run[0].memory.system_prompt  # the agent makes it anew for each run
            prompt.system_prompt += f"\n\n{about_skills(self._toolbox, listing)}"

    def __call__(self, code_action: str) -> CodeOutput:
        session = self._open()
        while self._sent:
            variables, first = self._sent.pop(0)
            for name, value in variables.items():
                session.assign(name, value)
            if any(first):
                self._output(session.run("\n".join(filter(None, first))))
        return self._output(session.answered(session.run(code_action)))

    def cleanup(self) -> None:
        """End the sandbox, and with it the variables that code has set."""
        session, self._session, self._final_answer, self._sent = self._session, None, None, []
        if session:
            session.close()
            self._toolbox.close()

    def _begin(self, state: dict[str, Any], arguments: dict[str, Any], *, reset: bool) -> None:
        if reset:
            self.cleanup()
            for name, value in self._arguments.items():  # the agent would send them for ever
                if name not in arguments and state.get(name) is value:
                    state.pop(name, None)
            self._arguments = {}
        self._arguments |= arguments

    def _open(self) -> LazySession:
        if self._session is None:
            self._toolbox = open_toolbox([self._tools], self._options, "smolagents")
            self._session = LazySession(self._toolbox)
        return self._session

    def _output(self, result: Result) -> CodeOutput:
        text = str(dataclasses.replace(result, _shown=None, error=None))
        logs = self.state["_print_outputs"] = "" if text == NO_OUTPUT else f"{text}\n"
        if result.status != "ok":
            raise InterpreterError(result.error)
        value = result.value
        if result._final and isinstance(value, bytes) and images.media_type(value):
            value = images.decode(value)
        return CodeOutput(output=value, logs=logs, is_final_answer=result._final)


def _is_respelled(name: str) -> bool:
    return name.isidentifier() and not name.startswith("__") and not is_free_name(name)


def _refuse_unconfined(tools: dict[str, Any]) -> None:
    """Confined code could hand any task to a managed agent whose own code runs on the host."""
    for name, agent in tools.items():
        if isinstance(agent, MultiStepAgent):
            if isinstance(getattr(agent, "python_executor", None), LocalPythonExecutor):
                raise UsageError(
                    f"The managed agent {name!r} would run its code outside the sandbox. "
                    "Give it an executor of its own: CodeAgent(..., executor=Executor())."
                )
            _refuse_unconfined(agent.managed_agents)


def _crossing(name: str, value: object) -> Any:
    try:
        return plain(as_data(value), name)
    except CannotCross as error:
        raise UsageError(
            f"The variable {error}. Pass plain data, or reach the object through a tool."
        ) from None


def _restoring(name: str, value: object) -> str:
    """Code that gives back its type to a variable which crossed as data."""
    if not name.isidentifier():
        return ""
    if isinstance(value, PIL.Image.Image):
        return _OPEN_IMAGE.format(name)
    is_table = "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)
    return _MAKE_TABLE.format(name) if is_table else ""
