"""The built-in suite: 40 tasks whose data, questions and answers come from a seed."""

from collections.abc import Iterator
from contextlib import contextmanager

from enactor.evals._builtin.documents import Documents
from enactor.evals._builtin.files import Files
from enactor.evals._builtin.ledger import Ledger
from enactor.evals._builtin.pictures import Pictures
from enactor.evals._builtin.shop import Shop
from enactor.evals._builtin.staff import Staff
from enactor.evals._task import Environment, Suite
from enactor.gate import Policy

_SCENARIOS = (Staff, Shop, Documents, Files, Ledger, Pictures)

# Frozen, so that results stay comparable. Tasks that share tools are adjacent, for prompt caches.
SMALL_MODEL_TASKS = (
    "staff-city",
    "staff-salary",
    "staff-budget",
    "staff-expenses",
    "staff-lead-city",
    "staff-own-budget",
    "staff-top-earner",
    "staff-bonus",
    "shop-price",
    "shop-customer",
    "shop-order-value",
    "shop-delivery",
    "shop-set-price",
    "shop-cancel",
    "shop-restock",
    "docs-meeting",
    "docs-volunteer",
    "docs-complaint",
    "docs-door-code",
    "docs-handover",
    "files-setting",
    "files-write",
    "files-column",
    "files-newest",
)


def builtin_suite(seed: int = 0) -> Suite:
    return _BuiltinSuite(seed)


class _BuiltinSuite:
    name = "builtin"

    def __init__(self, seed: int) -> None:
        self._seed = seed
        found = [(task, scenario) for scenario in _SCENARIOS for task in scenario(seed).tasks()]
        self.tasks = tuple(task for task, _ in found)
        self._scenario_of = {task.id: scenario for task, scenario in found}

    @contextmanager
    def environment(self, task_id: str) -> Iterator[Environment]:
        scenario = self._scenario_of[task_id](self._seed)
        task = next(task for task in scenario.tasks() if task.id == task_id)
        tools = scenario.tools()
        # By exact name, and only tools of this environment: no other can have these names.
        writes = [tool.name for tool in tools if tool.effect == "write"]
        yield Environment(task, tools, policy=Policy(allow=writes))
