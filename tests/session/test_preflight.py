import ast
import gzip
import json
import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from enactor.session._preflight import Preflight


@dataclass
class Parameter:
    name: str
    python_name: str
    required: bool = True


@dataclass
class Signature:
    parameters: list[Parameter]
    accepts_extra: bool = False
    takes_one_dict: bool = False


TOOLS = {
    "send_notice": Signature([Parameter("employee_id", "employee_id"), Parameter("text", "text")]),
    "fly": Signature([Parameter("from", "from_"), Parameter("max-stops", "max_stops", False)]),
    "log": Signature([], accepts_extra=True),
}
VARIABLES = {"rows": "list", "flag": "bool"}


def check(*actions, variables=VARIABLES):
    """The verdict on the last action, in a session that has seen the others."""
    preflight = Preflight(TOOLS, ["ToolError", "final_answer"])
    return [preflight.check(code, variables) for code in actions][-1]


@pytest.mark.parametrize(
    "code",
    [
        "typo",
        "send_notice('E1', 'hi')\nprint(typo)",
        "if typo: pass",
        "while typo: pass",
        "typo or flag",
        "f'{typo}'",
        "if flag: raise ValueError\ntypo",
        "for r in typo: final_answer(r)",
        "for r in rows:\n if r: break\ntypo",
        "[r for r in typo]",
        "def f(): typo = 1\ntypo",
        "await fly('A')\nawait typo",
        "final_answer(typo)",
        "import sys\nsys.exit(typo)",
        "total = typo",
        "total: int = typo",
        "try: len(rows)\nexcept Exception: pass\ntypo",
        "with open(typo) as f: pass",
        "import pandas as pd\nvars(rows)\ntypo",
    ],
)
def test_a_certain_name_error_is_refused(code):
    assert "NameError: name 'typo' is not defined" in check(code)


@pytest.mark.parametrize(
    "code",
    [
        "1 + 1",
        "rows, __name__, exit, help, ToolError",
        "if flag: typo",
        "if False: typo",
        "if __name__ != '__main__': typo",
        "__name__ = 'x'\nif __name__ == '__main__': typo",
        "flag and typo",
        "1 if flag else typo",
        "2 < 1 < typo",
        "assert flag, typo",
        "for r in rows: typo",
        "for i in range(0): typo",
        "for i in [*rows]: typo",
        "range = lambda n: []\nfor i in range(3): typo",
        "for i in [1]:\n if flag: continue\n typo",
        "for i in [1]: break\nelse: typo",
        "[typo for i in [1] if flag]",
        "(typo for i in [1])",
        "lambda: typo",
        "x: typo = 1",
        "def f(x: typo) -> typo: typo",
        "def f():\n yield typo\nf()",
        "async def f(): typo\nf()",
        "def f():\n if flag: return\n typo\nf()",
        "def f(): typo\nf = print\nf()",
        "@rows.append\ndef f(): typo\nf()",
        "def f():\n global made\n made = 1\nf()\nmade",
        "[(made := i) for i in [1]]\nmade",
        "match rows:\n case [*made]: pass\nmade",
        "match rows:\n case []: typo",
        "try: typo\nexcept NameError: pass",
        "try: typo\nexcept: pass",
        "try: typo\nexcept* Exception: pass",
        "try:\n rows[0]\n typo\nexcept IndexError: pass",
        "try: rows[0]\nexcept IndexError: pass\nelse: typo",
        "KeyError = NameError\ntry: typo\nexcept KeyError: pass",
        "try: typo\nfinally: exit()",
        "def f():\n try: typo\n finally: return\nf()",
        "import contextlib\nwith contextlib.suppress(NameError): typo",
        "final_answer(1)\ntypo",
        "{1: exit(), typo: 2}",
        "if flag: raise SystemExit\ntypo",
        "import sys\nsys.exit(0)\ntypo",
        "from sys import exit as bye\nbye()\ntypo",
        "def a(): b()\ndef b(): quit()\nlist(map(a, rows))\ntypo",
        "class A:\n def f(self): exit()\nA().f()\ntypo",
        "import unittest\nunittest.main()\ntypo",
        "exec('made = 1')\nmade",
        "globals()['made'] = 1\nmade",
        "from math import *\npi",
        "import builtins\nbuiltins.made = 1\nmade",
        "import sys\nsys.modules[__name__].made = 1\nmade",
        "send_notice('E1', text='hi')",
        "send_notice(*rows)",
        "send_notice(**rows)",
        "fly(from_='A', max_stops=1), fly(**{'from': 'A'})",
        "log(anything=1)",
        "send_notice = print\nsend_notice(end='')",
        "def f(fly): fly()\nf(print)",
        "try: fly()\nexcept ToolError: pass",
        "import asyncio\nawait asyncio.gather(fly(), return_exceptions=True)",
        "def broken(:",
        "import asyncio\ntask = asyncio.create_task(fly())",
        "later = fly()\ntry: await later\nexcept ToolError: pass",
        "stop = SystemExit(0)\nraise stop\ntypo",
        "async for made in rows: pass\nmade",
        "import os.path, json as made\nos, made",
        "class made: pass\nmade",
    ],
)
def test_what_might_run_is_let_through(code):
    assert check(code) is None


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("send_notice('E1', txt='hi')", "keyword argument 'txt'. Did you mean: 'text'?"),
        ("await send_notice('E1')", "missing the required argument 'text'"),
        ("send_notice(1, 2, 3)", "at most 2 positional arguments but got 3"),
        ("send_notice(1, 2, text=3)", "multiple values for argument 'text'"),
        ("fly(*rows, stops=1)", "Signature: fly(from_, max_stops=...)"),
        ("send_notic(1, 2)", "Did you mean: 'send_notice'?"),
        ("total = 1\ntotl", "Did you mean: 'total'?"),
        ("json.dumps(rows)", "`import json`"),
        ("np.mean(rows)", "`import numpy as np`"),
    ],
)
def test_the_message_names_the_remedy(code, expected):
    assert expected in check(code)


def test_the_whole_message():
    assert check("send_notice('E1', 'hi')\r\n\x0c\nlen(row)").splitlines() == [
        "Traceback (most recent call last):",
        '  File "<action>", line 3',
        "    len(row)",
        "NameError: name 'row' is not defined. Did you mean: 'rows'?",
        "Live variables: rows (list), flag (bool)",
        "Nothing ran: this was found before the action started. Fix it and send it all again.",
    ]


def test_the_message_is_bounded():
    assert len(check("x" * 50_000, variables={f"v{n}": "int" for n in range(5000)})) < 1500


def test_a_rebound_tool_takes_any_arguments():
    assert check("fly(wrong=1)", variables={"fly": "function"}) is None


@pytest.mark.parametrize(
    "actions",
    [
        ["def f():\n global typo\n typo = 1"],
        ["def f(): exec('typo = 1', globals())"],
        ["def f(): final_answer(1)"],
        ["f = (typo := n for n in [1]).__next__"],
        ["from helpers import f"],
        ["import sys\nf = sys.exit"],
        ["f = lambda: g()", "def g(): exit()"],
        ["def h(): g()", "f = h", "def g(): exit()"],
        ["def f():\n global typo\n syntax of a newer Python"],
    ],
)
def test_earlier_actions_are_remembered(actions):
    variables = dict.fromkeys("fgh", "function")
    assert check("f()\ntypo", variables=variables) is not None
    assert check(*actions, "f()\ntypo", variables=variables) is None


@pytest.mark.parametrize("earlier", ["final_answer(1)", "raise SystemExit", "exit(("])
def test_an_exit_out_of_reach_does_not_weaken_later_checks(earlier):
    assert "NameError" in check(earlier, "len(rows)\ntypo")


@pytest.mark.parametrize(
    "code",
    [
        pytest.param("(" * 5000 + "a" + ")" * 5000, id="brackets"),
        pytest.param("-" * 50_000 + "rows.b", id="signs"),
        pytest.param("1+" * 900 + "rows.b", id="sum"),
        pytest.param("a = rows" + ".b" * 50_000, id="attributes"),
        pytest.param("a = f'" + "{a}" * 60_000 + "'", id="fields"),
        pytest.param("a = rows.b\n" * 200_000, id="huge"),
        pytest.param("a\0", id="nul"),
        pytest.param("a = '\ud800'", id="surrogate"),
        pytest.param("a = '\\d', 1if rows.b else 0xfor a", id="warnings"),
    ],
)
def test_hostile_source_is_left_to_the_guest(code):
    with warnings.catch_warnings(record=True) as emitted:
        warnings.simplefilter("always")
        assert check(code) is None
    assert not emitted


def test_a_trivial_action_is_not_parsed(monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(ast, "parse")
        verdict = check("total = len(rows) + 1")
    assert verdict is None


def test_real_programs_are_let_through(shared):
    snippets = (shared / "cases/snippets.jsonl").read_text().splitlines()
    problems = gzip.decompress((shared / "data/humaneval.jsonl.gz").read_bytes()).splitlines()
    programs = [json.loads(line)["code"] for line in snippets] + [
        "{prompt}{canonical_solution}\n{test}\ncheck({entry_point})".format(**json.loads(line))
        for line in problems
    ]
    assert len(programs) > 164
    assert [code for code in programs if check(code, variables={})] == []


EXPRESSIONS = [
    *("typo", "typo", "typo", "yes", "no", "0", "1", "made", "1 / 0", "f()", "g()", "exit()"),
    *("no and typo", "yes or typo", "1 and typo", "typo if no else 1", "(made := 1)", "fly()"),
    *("[typo for i in empty]", "[typo for i in [1]]", "any(typo for i in [1] if no)"),
    *("(lambda: exit())()", "exit(no and typo)", "__name__ == '__main__'"),
]
SIMPLE = ["{}", "made = {}", "assert {}", "return {}", "break", "continue", "raise KeyError"]
COMPOUND = [
    "if {e}:{0}",
    "if {e}:{0}\nelse:{1}",
    "for i in empty:{0}\nelse:{1}",
    "for i in range(2):{0}",
    "for i in [1]:{0}\nelse:{1}",
    "while {e}:\n fuel.pop(){0}",
    "try:{0}\nexcept NameError:{1}",
    "try:{0}\nexcept (KeyError, ZeroDivisionError, ToolError):{1}",
    "try:{0}\nexcept BaseException:\n pass\nelse:{1}",
    "try:{0}\nfinally:{1}",
    "with suppress(Exception):{0}",
    "class A:{0}",
]


def random_block(random, depth, in_function=False, in_loop=False):
    statements = []
    for _ in range(random.randint(1, 2)):
        expression = f"({random.choice(EXPRESSIONS)})"
        if depth and random.random() < 0.6:
            form = random.choice(COMPOUND)
            inherits = not form.startswith("class")
            loops = form.startswith(("for", "while"))
            bodies = [
                indent(random_block(random, depth - 1, in_function and inherits, looping))
                for looping in (loops or (in_loop and inherits), in_loop)
            ]
            statements.append(form.format(*bodies, e=expression))
        else:
            allowed = {"return {}": in_function, "break": in_loop, "continue": in_loop}
            form = random.choice([form for form in SIMPLE if allowed.get(form, True)])
            statements.append(form.format(expression))
    return "\n".join(statements)


def indent(block):
    return "\n " + block.replace("\n", "\n ")


class ToolError(Exception):
    pass


def fails(code):
    def fly():
        raise ToolError

    namespace = {"yes": True, "no": False, "empty": [], "fuel": [0] * 9, "suppress": suppress}
    namespace |= {"__name__": "__main__", "exit": sys.exit, "fly": fly, "ToolError": ToolError}
    try:
        exec(code, namespace)
    except SystemExit:
        return False
    except Exception:
        return True
    return False


@pytest.mark.filterwarnings("ignore::SyntaxWarning")  # about the random programs
@settings(max_examples=6)
@given(st.randoms(use_true_random=True))
def test_a_refused_program_always_fails(random):
    variables = dict.fromkeys(["yes", "no", "empty", "fuel", "suppress"], "object")
    refused = 0
    for _ in range(150):
        # Calls and `while` loops spend fuel, so every program ends.
        functions = [
            f"def {name}():\n fuel.pop()" + indent(random_block(random, 1, in_function=True))
            for name in "fg"
        ]
        code = "\n".join([*functions, random_block(random, 2)])
        if check(code, variables=variables):
            refused += 1
            assert fails(code), code
    assert refused
