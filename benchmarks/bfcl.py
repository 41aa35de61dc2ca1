"""BFCL's multi-turn reference programs, run as code: `python -m benchmarks.bfcl`.

It needs `pip install --no-deps bfcl-eval==2026.3.23 mpmath`, and reads the cases from there. They
are the Gorilla team's, at UC Berkeley. No model is involved: each turn's reference calls are one
action. A tool counts as a read if none of its reference calls changes any state, else as a write.
"""

import copy
import inspect
import json
import random
import warnings
from collections import Counter
from importlib import import_module, resources

from enactor import Session, tool

CATEGORIES = ("base", "long_context", "miss_func", "miss_param")
# As BFCL's harness does, a turn goes on after a call that fails.
CAUGHT = "try:\n    {}\nexcept ToolError:\n    pass\n"


def cases(category, keep_empty=False):
    data, name = resources.files("bfcl_eval") / "data", f"BFCL_v4_multi_turn_{category}.json"
    questions, answers = (
        map(json.loads, path.read_text().splitlines())
        for path in (data / name, data / "possible_answer" / name)
    )
    for question, answer in zip(questions, answers, strict=True):
        yield question, [turn for turn in answer["ground_truth"] if turn or keep_empty]


def world(case):
    """The case's objects, and their methods by name."""
    modules = import_module("bfcl_eval.constants.executable_backend_config").CLASS_FILE_PATH_MAPPING
    objects = []
    for name in case["involved_classes"]:
        objects.append(each := getattr(import_module(modules[name]), name)())
        if hasattr(each, "_load_scenario"):
            config = copy.deepcopy(case["initial_config"].get(name, {}))
            each._load_scenario(config, long_context="long_context" in case["id"])
    members = (pair for each in objects for pair in inspect.getmembers(each, inspect.ismethod))
    return objects, {name: method for name, method in members if name[0] != "_"}


def state(value):
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, dict):
        return {key: state(item) for key, item in value.items() if key != "parent"}
    if isinstance(value, list | tuple):
        return [*map(state, value)]
    if hasattr(value, "__dict__"):
        return {k: v for k, v in state(vars(value)).items() if k != "_last_modified"}
    return copy.copy(value)


def directly(case, turns, writes):
    """The final state. Adds to `writes` the tools that changed it."""
    objects, methods = world(case)
    now = state(objects)
    for call in (call for turn in turns for call in turn):
        eval(call, dict(methods))  # the dataset's own calls, which no model wrote
        before, now = now, state(objects)
        if now != before:
            writes.add(call.partition("(")[0])
    return now


def as_code(case, turns, writes, by_plan):
    objects, methods = world(case)
    tools = [tool(m, effect="write" if name in writes else "read") for name, m in methods.items()]
    decisions, errors = 0, []
    with Session(tools, journal=":memory:") as session:
        for turn in turns:
            result = session.run("".join(map(CAUGHT.format, turn)))
            while result.status == "paused":
                result = session.resume([result.plan.id] if by_plan else result.pending)
                decisions += 1
            errors += [result.error.splitlines()[-1]] if result.error else []
    return state(objects), decisions, errors


def main():
    warnings.simplefilter("ignore")
    writes = set()
    finals = {c["id"]: directly(c, t, writes) for each in CATEGORIES for c, t in cases(each)}
    print("| Cases | Of | Same final state | Calls | Single decisions | By plan |")
    print("| --- | --- | --- | --- | --- | --- |")
    for category in CATEGORIES:
        sums = Counter()
        for case, turns in cases(category):
            (one, singly, errors), (other, planned, _) = (
                as_code(case, turns, writes, by_plan) for by_plan in (False, True)
            )
            if not (is_same := one == other == finals[case["id"]]):
                print(f"{case['id']} differs: {errors}")
            sums.update(n=1, same=is_same, calls=sum(map(len, turns)), one=singly, plan=planned)
        cells = " | ".join(f"{sums[key]:,}" for key in ("n", "same", "calls", "one", "plan"))
        print(f"| {category} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
