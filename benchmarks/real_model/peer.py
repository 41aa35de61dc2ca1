"""smolagents' CodeAgent, with its default prompt and its own interpreter, on a suite's task."""

import json
from typing import Any

import smolagents
from smolagents.local_python_executor import CodeOutput, InterpreterError, PythonExecutor

from enactor import Run, Session, Tool
from enactor.evals._scoring import judge
from enactor.evals._task import Environment

_START = """
from smolagents.local_python_executor import LocalPythonExecutor
interpreter = LocalPythonExecutor([], timeout_seconds=None)
tools = {{name: globals()[name] for name in {names!r}}}
interpreter.send_tools(tools | {{"final_answer": lambda answer: answer}})

def interpret(code):
    try:
        done = interpreter(code)
        return done.output, done.logs, done.is_final_answer, None
    except Exception as error:
        return None, str(interpreter.state.get("_print_outputs", "")), False, str(error)
"""


class ConfinedInterpreter(PythonExecutor):
    """smolagents' interpreter is no security boundary, so it runs inside one of our sandboxes."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.state: dict[str, Any] = {}

    def send_tools(self, tools: dict[str, smolagents.Tool]) -> None:
        started = self._session.run(_START.format(names=sorted(tools.keys() - {"final_answer"})))
        if started.status != "ok":
            raise RuntimeError(started.error)

    def send_variables(self, variables: dict[str, Any]) -> None:
        pass  # no task has any

    def __call__(self, code_action: str) -> CodeOutput:
        result = self._session.run(f"interpret({code_action!r})")
        if result.status != "ok":
            raise InterpreterError(result.error)
        output, logs, is_final, error = result.value
        self.state["_print_outputs"] = logs
        if error is not None:
            raise InterpreterError(error)
        return CodeOutput(output, logs, is_final)


class Described(smolagents.Tool):
    """Tells the model what our stub tells it: the description, parameters and result's shape."""

    skip_forward_signature_validation = True

    def __init__(self, tool: Tool) -> None:
        self.name, self.description = tool.name, tool.description
        self.inputs = {
            name: {"type": schema["type"], "description": schema.get("description", "")}
            for name, schema in tool.input_schema["properties"].items()
        }
        returned = tool.output_schema or {}
        self.output_type = returned.get("type", "object")
        if self.output_type == "object":
            self.output_schema = returned
        elif self.output_type == "array":  # with an output_schema, its prompt would say "dict"
            self.description += f" Returns a list of {json.dumps(returned['items'])}."
        super().__init__()


def model_at(url: str, name: str, settings: dict[str, Any]) -> smolagents.Model:
    return smolagents.OpenAIServerModel(name, url, "none", **settings)


def run_trial(environment: Environment, model: smolagents.Model, max_steps: int) -> dict[str, Any]:
    with Session(environment.tools, policy=environment.policy, journal=":memory:") as session:
        agent = smolagents.CodeAgent(
            [Described(tool) for tool in environment.tools],
            model,
            executor=ConfinedInterpreter(session),
            max_steps=max_steps,
            verbosity_level=-1,
        )
        # At its step limit smolagents asks once more for an answer. That answer counts.
        outcome = agent.run(environment.task.task, return_full_result=True)
    reason = judge(environment.task, Run("smolagents", "done", outcome.output))
    turns = [step for step in agent.memory.steps if getattr(step, "token_usage", None)]
    return {
        "task": environment.task.id,
        "passed": reason is None,
        "reason": reason,
        "answer": str(outcome.output),
        "turns": len(turns),
        "input_tokens": sum(turn.token_usage.input_tokens for turn in turns),
        "output_tokens": sum(turn.token_usage.output_tokens for turn in turns),
        "trace": [(turn.model_output, turn.observations, str(turn.error or "")) for turn in turns],
    }
