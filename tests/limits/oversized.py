"""Sends oversized input through every door, and prints what was said of each, as JSON.

It is a program of its own, with capped memory, because a missing limit would take all there is.
"""

import dataclasses
import json
import resource
from typing import Any

from enactor import Agent, Limits, Session, Tool, UsageError, tool
from enactor.models import Reply, ScriptedModel, ToolCall


@dataclasses.dataclass
class Pair:
    left: Any
    right: Any


def nest(wrap, times, value=0):
    for _ in range(times):
        value = wrap(value)
    return value


def cycle():
    value = []
    value += [value, value]
    return value


VALUES = {
    "deep": lambda: nest(lambda inner: [inner], 5000),
    "cycle": cycle,
    "shared lists": lambda: nest(lambda inner: [inner, inner], 60),
    "shared tuples": lambda: nest(lambda inner: (inner, inner), 18, ("x" * 10**5,)),
    "shared dicts": lambda: nest(lambda inner: {"a": inner, "b": inner}, 60),
    "shared dataclasses": lambda: nest(lambda inner: Pair(inner, inner), 60),
    "shared text": lambda: ["x" * 10**6] * 10**4,
    "shared key": lambda: [{"x" * 10**6: 0}] * 10**4,
    "shared int": lambda: [1 << 10**7] * 10**4,
    "range": lambda: range(10**12),
}
SHARE = "x = 0\nfor _ in range(60): x = [x, x]\n"
CODE = {
    "shared argument": f"{SHARE}take(x)",
    "shared value": f"{SHARE}x",
    "deep argument": "x = 0\nfor _ in range(5000): x = [x]\ntake(x)",
    "long": "#" * 5_000_001,
    "brackets": "(" * 5000 + ")" * 5000,
    "operators": "-" * 50_000 + "1",
    "output": "for _ in range(1000): print('x' * 10_000)",
    "error": "raise ValueError('x' * 10**7)",
}
ARGUMENTS = {"deep": "[" * 10**5 + "]" * 10**5, "int": "9" * 10**5}


def chain_of_definitions(use):
    """Forty definitions, each of which uses the next several times."""
    definitions = {f"d{i}": use({"$ref": f"#/$defs/d{i + 1}"}) for i in range(40)}
    return {"properties": {"x": {"$ref": "#/$defs/d0"}}, "$defs": definitions | {"d40": {}}}


SCHEMAS = {
    "deep": nest(lambda inner: {"properties": {"x": inner}}, 5000, {}),
    "shared": nest(lambda inner: {"properties": {"x": inner, "y": inner}}, 60, {}),
    "long": {"description": "x" * 2_000_000},
    "tuples": chain_of_definitions(lambda next: {"type": "array", "prefixItems": [next] * 12}),
    "records": chain_of_definitions(
        lambda next: {"properties": {key: {"allOf": [next]} for key in "abcdefgh"}}
    ),
}


@tool(effect="read")
def give(kind: str) -> Any:
    return VALUES[kind]()


@tool(effect="read")
def take(x: Any) -> None:
    pass


def told_to_model(tools, *calls):
    model = ScriptedModel([Reply(calls=calls), "Done."])
    with Agent(model, tools, mode="hybrid", journal=":memory:") as agent:
        agent.run("Go.")
    return model.requests[-1].messages[-1].text


def answers():
    with Session([give, take], limits=Limits(memory_mb=512), journal=":memory:") as session:
        for kind, make in VALUES.items():
            yield f"result: {kind}", str(session.call("give", {"kind": kind}))
            yield f"call: {kind}", str(session.call("take", {"x": make()}))
        for kind, code in CODE.items():
            yield f"code: {kind}", str(session.run(code))
        yield "afterwards", str(session.run("1 + 1"))
    with Session([take], backend="monty", journal=":memory:") as session:
        yield "monty: shared text", str(session.run("take(['x' * 10**6] * 10**4)"))
    for kind, text in ARGUMENTS.items():
        yield f"model: {kind}", told_to_model([take], ToolCall("1", "take", f'{{"x": {text}}}'))
    for kind, schema in SCHEMAS.items():
        try:
            defined = Tool.from_schema("f", "", schema, lambda _: "It ran.", effect="read")
            yield f"schema: {kind}", told_to_model([defined], ToolCall.of("f"))
        except UsageError as error:
            yield f"schema: {kind}", str(error)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    print(json.dumps(dict(answers())))
