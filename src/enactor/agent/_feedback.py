"""What a model is told during a run: of its turns, its results and its answer."""

from collections.abc import Iterable, Mapping
from datetime import date
from itertools import islice
from typing import Any

from enactor._text import clip
from enactor.guest.wire.tables import Table
from enactor.tools import shape

_PREVIEW_CHARS = 600
_LISTED_FILES, _LONGEST_PATH = 40, 120

EMPTY_REPLY = "Your reply was empty. Take the next action, or give your answer."
CUT_OFF = "Your reply was cut off by the token limit, so nothing in it ran. Send something shorter."
CALL_CUT_OFF = "Not run, because the token limit cut your reply off. Make fewer calls at a time."
MALFORMED = "Your tool call could not be parsed, so nothing ran. Send it again."
WRITTEN_CALL = (
    "Your reply holds a tool call written as text, so nothing ran and it has no result. Call the "
    "tool directly now, with no words before the call, or give your answer without it."
)
BLOCK_NOT_RUN = (
    "Nothing ran. To run this code, call run_python, or send only the ```python block, with no "
    "other words. If the code is your answer, or a part of it, send it with a sentence about it."
)
BLOCK_RAN_BEFORE = "This code has already run, and you have its output. Give your answer."
REPEATED = (
    "You had already made this call, with the same result. Unless you are waiting for it to "
    "change, use the result, and do not call again."
)
NOT_RUN_AFTER_ERROR = "Not run, because the block before it failed."
FIX_IT = "Send the corrected code in one ```python block, with no explanation."
IN_CODE_ALREADY = "Do not write run_python in code. Call each function by its own name, like print."
FAILED_AGAIN = "This is the same code that failed before. Try another way, in smaller steps."
NOT_RUN = "Not run: the run was stopped."
WAS_STOPPED = "The task before this one was stopped. Do not go on with it unless this one asks."
NO_RESULT = "The run stopped before this call's result was known."
ANSWER_ACCEPTED = "The answer was accepted."
ANSWER_TOO_EARLY = (
    "final_answer was not accepted, because this turn had other actions whose results you had "
    "not seen. Read them, then answer once."
)
# After the task, where a small model heeds it. Once it narrates a call, it invents the result.
_START_IN_CODE = (
    "The functions are built in, like print. Where you need them, write short Python code that "
    "calls them, with no import, and prints the result."
)
HOW_TO_START = {
    "direct": "Where you need a tool, call it directly, with no words before the call.",
    "hybrid": (
        "Where you need tools, prefer short Python code that calls them as functions and prints "
        "the result."
    ),
    "code": _START_IN_CODE,
    "text": _START_IN_CODE,
}
# The built-in router changes no tool, so that the start of the prompt stays as it was.
ADVICE = {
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


def day_of(moment: float) -> str:
    return f"Today is {date.fromtimestamp(moment):%A, %Y-%m-%d}."


def workspace_files(paths: Iterable[str]) -> str:
    first = [repr(clip(path, _LONGEST_PATH)) for path in islice(paths, _LISTED_FILES + 1)]
    listed = ", ".join(first[:_LISTED_FILES]) + (", and more" if first[_LISTED_FILES:] else "")
    return f"The workspace has {listed}." if first else "The workspace has no files to list."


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
