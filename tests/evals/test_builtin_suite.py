"""The built-in suite, against solutions that know only what a model would. Turns are scripted."""

import contextlib
import inspect
import itertools
import json
import re

import pytest

from enactor import Agent, Session, ToolError, UsageError, tool
from enactor.evals._builtin import SMALL_MODEL_TASKS, builtin_suite
from enactor.evals._scoring import judge
from enactor.models import Reply, ScriptedModel, ToolCall, ToolResult
from enactor.tools import result_text
from tests.evals import builtin_solutions
from tests.evals.builtin_solutions import Tools, photo, solve
from tests.support.providers import without_scene

SUITE = builtin_suite(0)
IDS = [task.id for task in SUITE.tasks]
ONE_OF_EACH_KIND = {task.kind: task.id for task in reversed(SUITE.tasks)}.values()


def as_text(answer):
    if answer is None:
        return "done"
    return ", ".join(sorted(answer)) if isinstance(answer, set) else str(answer)


def value_of(result):
    with contextlib.suppress(ValueError):
        return result.images[0].data if result.images else json.loads(result.text)
    return result.text


class Unanswered(Exception):
    """The solution needs the results of these calls."""


class TypedCalls:
    """A model's turn: replays the solution over the results so far, up to its first new call."""

    def __init__(self, task):
        self.task, self.results, self.asked = task, {}, []

    def __call__(self, request):
        results = [message for message in request.messages if isinstance(message, ToolResult)]
        for call, result in zip(self.asked, results, strict=True):
            assert not result.is_error, result.text
            self.results[call] = value_of(result)
        images = [photo(image.data) for image in request.messages[0].images]
        try:
            return as_text(
                solve(self.task.id, without_scene(request.messages[0].text), self, images)
            )
        except Unanswered as needed:
            self.asked += needed.args
            return Reply(calls=needed.args)

    def __getattr__(self, name):
        return lambda **arguments: self._results_of([ToolCall.of(name, **arguments)])[0]

    def each(self, name, parameter, values):
        calls = [ToolCall.of(name, **{parameter: value}) for value in values]
        return dict(zip(values, self._results_of(calls), strict=True))

    def _results_of(self, calls):
        if missing := [call for call in calls if call not in self.results]:
            raise Unanswered(*missing)
        return [self.results[call] for call in calls]


def code_turns(environment):
    task, names = (
        environment.task,
        ", ".join(f"{each.name}={each.name}" for each in environment.tools),
    )
    code = f"""{inspect.getsource(builtin_solutions)}
{inspect.getsource(as_text)}
tools, pictures = Tools(dict({names})), {"images" if task.images else "[]"}
final_answer(as_text(solve({task.id!r}, {task.task!r}, tools, pictures)))
"""
    return [Reply(calls=[ToolCall.of("run_python", code=code)])]


def run_on(environment, mode, turns):
    with Agent(
        ScriptedModel(turns), environment.tools, mode=mode, policy=environment.policy
    ) as agent:
        return agent.run(environment.task.task, environment.task.images)


def solve_on(environment):
    """The answer, and each tool call's name and result, with no agent in between."""
    calls = []

    def recording(function):
        def call(**arguments):
            calls.append((function.name, function(**arguments)))
            return calls[-1][1]

        return call

    tools, task = (
        Tools({each.name: recording(each) for each in environment.tools}),
        environment.task,
    )
    return solve(task.id, task.task, tools, map(photo, task.images)), calls


@pytest.mark.parametrize("mode", ["direct", "code"])
@pytest.mark.parametrize(
    "task_id",
    [pytest.param(id, marks=() if id in ONE_OF_EACH_KIND else pytest.mark.slow) for id in IDS],
)
def test_an_agent_can_pass_every_task_in_either_mode(task_id, mode):
    with SUITE.environment(task_id) as environment:
        turns = [TypedCalls(environment.task)] * 10 if mode == "direct" else code_turns(environment)
        run = run_on(environment, mode, turns)
        assert run.status == "done", run.error
        assert judge(environment.task, run) is None
        assert {call.tool for step in run.steps for call in step.calls} == set(
            environment.task.tools
        )


@pytest.mark.parametrize(
    "seed", [*range(1, 4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 60))]
)
def test_answers_follow_from_the_tools_and_not_from_the_text(seed):
    suite = builtin_suite(seed)
    assert [task.id for task in suite.tasks] == IDS
    for task in suite.tasks:
        with suite.environment(task.id) as environment:
            assert (environment.task.task, environment.task.expect) == (task.task, task.expect)
            if task.kind == "write":
                with pytest.raises(AssertionError, match="should be"):
                    environment.task.check(None)
            answer, calls = solve_on(environment)
            assert answer == task.expect, task.id
            assert answer or task.kind == "write"
            assert environment.task.check is None or environment.task.check(None)
        for part in answer if isinstance(answer, set) else {answer} - {None}:
            assert not re.search(rf"\b{part}\b", task.task, re.IGNORECASE), task.id
        if task.id in SMALL_MODEL_TASKS:
            assert 1 <= len(calls) <= 5
            assert max(len(result_text(result)) for _, result in calls) < 600


def test_forty_tasks_of_every_kind_with_few_tools_and_a_distractor():
    assert len(set(IDS)) == len(IDS) == 40
    assert len({task.kind for task in SUITE.tasks}) == 9
    for task_id in IDS:
        with SUITE.environment(task_id) as environment:
            assert 3 <= len(environment.tools) <= 7
            assert set(environment.task.tools) < {each.name for each in environment.tools}
            for each in environment.tools:
                assert each.output_schema
                assert all(p["description"] for p in each.input_schema["properties"].values())


def test_the_small_tasks_need_no_vision_and_are_grouped_by_tools():
    kinds = {task.id: task.kind for task in SUITE.tasks}
    assert len(set(SMALL_MODEL_TASKS)) == len(SMALL_MODEL_TASKS) == 24
    assert {kinds[id] for id in SMALL_MODEL_TASKS} == set(kinds.values()) - {"images"}
    tool_sets = []
    for task_id in SMALL_MODEL_TASKS:
        with SUITE.environment(task_id) as environment:
            tool_sets.append(tuple(each.name for each in environment.tools))
    assert len(list(itertools.groupby(tool_sets))) == len(set(tool_sets))


def test_every_task_changes_with_the_seed():
    for versions in zip(*(builtin_suite(seed).tasks for seed in range(6)), strict=True):
        if versions[0].id != "ledger-freeze":  # it has no answer, and names no account
            assert len({(task.task, as_text(task.expect)) for task in versions}) > 2


def test_a_stray_write_fails_its_own_stage_and_no_other():
    with SUITE.environment("shop-cancel") as environment, SUITE.environment("shop-cancel") as other:
        solve_on(environment)
        solve_on(other)
        add_stock = next(each for each in environment.tools if each.name == "add_stock")
        add_stock(next(iter(add_stock.__wrapped__.__self__.products)), 1)
        with pytest.raises(AssertionError, match="The stock of"):
            environment.task.check(None)
        assert other.task.check(None)


def test_the_policy_approves_no_tool_of_the_users():
    def users(name):
        return tool(name=name, effect="write")(lambda: "written")

    with SUITE.environment("shop-cancel") as environment:
        mine = [users("write_file"), users("cancel-order")]
        with Session([*environment.tools, *mine], policy=environment.policy) as session:
            for code in ("write_file()", "cancel_order_2()"):
                assert session.run(code).status == "paused"
                session.cancel()
        with pytest.raises(UsageError, match="cancel_order"):
            Session([*environment.tools, users("cancel_order")], policy=environment.policy)


def test_a_wrong_name_is_an_error_that_the_model_can_read():
    with SUITE.environment("files-newest") as environment:
        list_files, read_file, *_ = environment.tools
        assert list_files("./rota/") == list_files("rota")
        with pytest.raises(ToolError, match="The folders are: config, logs"):
            list_files(".")
        with pytest.raises(ToolError, match=r"There is no file 'missing\.txt'"):
            read_file("missing.txt")
