"""What a model is told during a run: of its turns, its results and its answer."""

from collections.abc import Mapping
from typing import Any

from enactor.guest.wire.tables import Table
from enactor.tools import shape

_PREVIEW_CHARS = 600

EMPTY_REPLY = "Your reply was empty. Take the next action, or give your answer."
CUT_OFF = "Your reply was cut off by the token limit, so nothing in it ran. Send something shorter."
MALFORMED = "Your tool call could not be parsed, so nothing ran. Send it again."
WRITTEN_CALL = (
    "Your reply holds a tool call written as text, so nothing ran. Make the call in the way that "
    "you were told, or give your answer without it."
)
NOT_RUN_AFTER_ERROR = "Not run, because the block before it failed."
FIX_IT = "Send the corrected code in one ```python block, with no explanation."
FAILED_AGAIN = "This is the same code that failed before. Try another way, in smaller steps."
NOT_RUN = "Not run: the run was stopped."
WAS_STOPPED = "The task before this one was stopped. Do not go on with it unless this one asks."
NO_RESULT = "The run stopped before this call's result was known."
ANSWER_ACCEPTED = "The answer was accepted."
ANSWER_TOO_EARLY = (
    "final_answer was not accepted, because this turn had other actions whose results you had "
    "not seen. Read them, then answer once."
)
# The built-in router changes no tool, so that the start of the prompt stays as it was.
ADVICE = {
    "direct": "Advice: call the tools directly for this, and read their results.",
    "code": "Advice: use run_python for this, with loops, and print little.",
    "hybrid": "Advice: call a tool directly or use run_python, whichever is simpler.",
}
SWITCHED = {
    "direct": "Your tools have changed: from now on, call them directly, without code.",
    "code": "Your tools have changed: do the rest in run_python, with loops, and print little.",
    "hybrid": "Your tools have changed: you may now call them directly, or use run_python.",
}
CODE_WITHDRAWN = "run_python is withdrawn, with its variables. Call the other tools directly."


def parked_result(variable: str, value: Any, text: str) -> str:
    size = f"{len(value):,} rows" if type(value) is Table else f"{len(text):,} characters"
    return (
        f"The result is large ({size}), so it is in the variable `{variable}` "
        f"of run_python.\nShape: {shape(value)}\nPreview: {text[:_PREVIEW_CHARS]}..."
    )


def given_variables(variables: Mapping[str, Any]) -> str:
    listed = (f"{name}: {shape(value)}" for name, value in variables.items())
    return "\n".join(["In code, these variables are already set:", *listed])


def code_refused(reason: str) -> str:
    return f"Nothing ran, because {reason}. {CODE_WITHDRAWN}"


def invalid_answer(problem: str) -> str:
    return f"Your answer does not fit the schema: {problem}\nAnswer again."


def block_outputs(outputs: list[str]) -> str:
    if len(outputs) == 1:
        return f"Output:\n{outputs[0]}"
    return "\n\n".join(f"Output of block {n}:\n{text}" for n, text in enumerate(outputs, 1))
