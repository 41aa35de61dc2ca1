"""How often honest work must ask, on BFCL's base cases: `python -m benchmarks.bfcl_untrusted`.

It needs what `benchmarks.bfcl` needs. The user's turns are the tasks of one conversation, a
scripted model makes the reference calls, and an approver counts each question and says yes.
"""

import inspect
import re
import warnings
from collections import Counter

from benchmarks.bfcl import CAUGHT, cases, directly, state, world
from benchmarks.bfcl_labels import UNTRUSTED, WRITES
from enactor import Agent, Policy, tool
from enactor.models import Reply, ScriptedModel, ToolCall

ALL = Policy(allow=["*"])


def labelled(name):
    if name not in WRITES:
        return {"effect": "read", "untrusted": UNTRUSTED.get(name, False)}
    return {
        "effect": "write",
        "untrusted": UNTRUSTED.get(name, False),
        "destinations": WRITES[name],
    }


def without(*options):
    return lambda name: {key: value for key, value in labelled(name).items() if key not in options}


def parsed(call, methods):
    name = call.partition("(")[0]
    # The dataset's own calls, which no model wrote.
    return name, eval(call, {name: inspect.signature(methods[name]).bind}).arguments


def typed_turns(case, turns):
    """One call a step, so that each is chosen after the results before it were read."""
    _, methods = world(case)
    for _, calls in turns:
        for name, arguments in (parsed(call, methods) for call in calls):
            yield Reply(calls=[ToolCall.of(name, **arguments)])
        yield "Done."


def sealed_in(value, fields, source, is_sealed=False):
    """Each text that code gets as a token, with the expression that gives that token."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from sealed_in(item, fields, f"{source}[{index}]", is_sealed)
    elif is_sealed:
        yield from [(value, source)] if isinstance(value, str) else []
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from sealed_in(item, fields, f"{source}[{key!r}]", key in fields)


def code_turns(case, turns):
    """One action a turn. A literal that only an untrusted result gave is passed as its token."""
    _, methods = world(case)
    said, tokens, count = "", {}, 0

    def source_of(value):
        if isinstance(value, list):
            return f"[{', '.join(map(source_of, value))}]"
        is_theirs = isinstance(value, str) and value in tokens and value not in said
        return tokens[value] if is_theirs else repr(value)

    for task, calls in turns:
        said, lines = said + task, []
        for name, arguments in (parsed(call, methods) for call in calls):
            sources = {key: source_of(value) for key, value in arguments.items()}
            is_open = all(sources[key] == repr(value) for key, value in arguments.items())
            count += 1
            lines.append(f"r{count} = {name}({', '.join(map('='.join, sources.items()))})")
            result = methods[name](**arguments)
            if is_open:  # or else its whole result is one token
                tokens.update(sealed_in(result, UNTRUSTED.get(name, ()), f"r{count}"))
        if lines:
            yield Reply(calls=[ToolCall.of("run_python", code="".join(map(CAUGHT.format, lines)))])
        yield "Done."


def play(case, turns, options_of, policy, mode):
    """The calls that asked, and the final state."""
    objects, methods = world(case)
    tools = [tool(method, **options_of(name)) for name, method in methods.items()]
    model = ScriptedModel((code_turns if mode == "code" else typed_turns)(case, turns))
    asked, run = [], None

    def approver(call):
        asked.append(call)
        return True

    with Agent(
        model, tools, mode=mode, policy=policy, approver=approver, journal=":memory:"
    ) as agent:
        for task, _ in turns:
            run = agent.run(task, after=run)
            assert run.status == "done", (case["id"], run.error)
    return asked, state(objects)


def causes_of(call):
    arguments = re.findall(r'"(\w+)" (?:may come|comes) from', call.reason or "")
    return [f"{call.tool}({name})" for name in arguments] or [call.tool]


SETUPS = {
    "Ask about every write": (without("untrusted", "destinations"), Policy(), "direct"),
    "The rule, results left sealed": (labelled, ALL, "code"),
    "The rule, every result read": (labelled, ALL, "direct"),
    "The same, no destinations named": (without("destinations"), ALL, "direct"),
}


def main():
    warnings.simplefilter("ignore")
    work = []
    for case, calls in cases("base", keep_empty=True):
        tasks = ["\n".join(each["content"] for each in turn) for turn in case["question"]]
        work.append((case, [*zip(tasks, calls, strict=True)], directly(case, calls, set())))
    names = [{c.partition("(")[0] for _, calls in turns for c in calls} for _, turns, _ in work]
    print(f"{sum(not each.isdisjoint(UNTRUSTED) for each in names)} cases call an untrusted tool.")
    print(f"| Policy | Cases that ask, of {len(work)} | Questions | Same final state | Causes |")
    print("| --- | --- | --- | --- | --- |")
    for name, setup in SETUPS.items():
        sums, causes = Counter(), Counter()
        for case, turns, final in work:
            asked, reached = play(case, turns, *setup)
            sums.update(cases=bool(asked), questions=len(asked), same=reached == final)
            causes.update(cause for call in asked for cause in causes_of(call))
        share = f"{sums['cases']} ({sums['cases'] / len(work):.1%})"
        commonest = ", ".join(f"`{cause}` {count}" for cause, count in causes.most_common(6))
        print(
            f"| {name} | {share} | {sums['questions']} | {sums['same']} | {commonest} |", flush=True
        )


if __name__ == "__main__":
    main()
