"""Fifty accounts and 2,000 payments. The logic is fixed and the data is large: code should win."""

from typing_extensions import TypedDict

from enactor.evals._builtin.scenario import CITIES, DONE, NUMBER, Scenario, key_in, look_up, words
from enactor.evals._task import Task
from enactor.tools import Tool, tool

_CATEGORIES = words("food fuel rent software travel")
_PLANS = words("basic plus premium")


class Account(TypedDict):
    city: str
    plan: str
    limit: int


class Payment(TypedDict):
    category: str
    amount: int


class Ledger(Scenario):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        random = self.random
        ids = [f"K{number}" for number in sorted(random.sample(range(100, 1000), 50))]
        self.payments = {id: [self._payment() for _ in range(40)] for id in ids}
        # One more for the account in front, so that no other is level with it.
        self.payments[max(ids, key=self._spent)][0]["amount"] += 1
        self.over_limit = set(random.sample(ids, random.randint(3, 6)))
        self.cities = random.sample(CITIES, 5)
        homes = random.sample(self.cities * 10, 50)
        self.accounts = {
            id: Account(city=homes.pop(), plan=random.choice(_PLANS), limit=self._limit_for(id))
            for id in ids
        }
        self.opened = {id: random.randint(2005, 2024) for id in ids}
        self.frozen: set[str] = set()

    @tool(effect="read")
    def list_accounts(self) -> list[str]:
        """The ids of all accounts."""
        return list(self.accounts)

    @tool(effect="read")
    def get_account(self, account_id: str) -> Account:
        """An account's city, plan and spending limit.

        Args:
            account_id: The account's id.
        """
        return look_up(self.accounts, account_id, "account")

    @tool(effect="read")
    def list_payments(self, account_id: str) -> list[Payment]:
        """All the payments that an account made.

        Args:
            account_id: The account's id.
        """
        return look_up(self.payments, account_id, "account")

    @tool(effect="read")
    def get_year_opened(self, account_id: str) -> int:
        """The year in which an account was opened.

        Args:
            account_id: The account's id.
        """
        return look_up(self.opened, account_id, "account")

    @tool(effect="write")
    def freeze_account(self, account_id: str) -> str:
        """Stop an account from making payments.

        Args:
            account_id: The account's id.
        """
        self.frozen.add(key_in(self.accounts, account_id, "account"))
        return "The account is frozen."

    def tools(self) -> list[Tool]:
        return [
            self.list_accounts,
            self.get_account,
            self.list_payments,
            self.get_year_opened,
            self.freeze_account,
        ]

    def state(self) -> dict[str, object]:
        return {f"account {id}": "frozen" if id in self.frozen else "open" for id in self.accounts}

    def tasks(self) -> list[Task]:
        category, city = self.random.choice(_CATEGORIES), self.random.choice(self.cities)
        flat, each, large = (self.random.randint(*span) for span in ((20, 60), (2, 9), (200, 400)))
        payments = [payment for own in self.payments.values() for payment in own]
        two: list[Tool] = [self.list_accounts, self.list_payments]
        three: list[Tool] = [*two, self.get_account]
        return [
            self.task(
                "ledger-category",
                "aggregation",
                f'What is the total of all accounts\' payments for "{category}"? {NUMBER}',
                sum(payment["amount"] for payment in payments if payment["category"] == category),
                two,
            ),
            self.task(
                "ledger-top-account",
                "aggregation",
                "Which account's payments have the highest total? Answer with its id alone.",
                max(self.accounts, key=self._spent),
                two,
            ),
            self.task(
                "ledger-city",
                "join",
                f"What is the total of all payments by the accounts in {city}? {NUMBER}",
                sum(self._spent(id) for id in self.accounts if self.accounts[id]["city"] == city),
                three,
            ),
            self.task(
                "ledger-over-limit",
                "join",
                "Which accounts' payments add up to more than their limit? "
                "Answer with their ids alone, separated by commas.",
                set(self.over_limit),
                three,
            ),
            self.task(
                "ledger-fees",
                "branching",
                f"An account on the basic plan pays a fee of {each} for each of its payments of "
                f"more than {large}. One on the plus plan pays {flat} in all, and one on the "
                f"premium plan pays nothing. What is the total of all accounts' fees? {NUMBER}",
                sum(self._fee(id, flat, each, large) for id in self.accounts),
                three,
            ),
            self.task(
                "ledger-freeze",
                "write",
                f"Freeze every account whose payments add up to more than its limit. {DONE}",
                None,
                [*three, self.freeze_account],
                changes={f"account {id}": "frozen" for id in self.over_limit},
            ),
        ]

    def _payment(self) -> Payment:
        return Payment(category=self.random.choice(_CATEGORIES), amount=self.random.randint(5, 500))

    def _spent(self, id: str) -> int:
        return sum(payment["amount"] for payment in self.payments[id])

    def _limit_for(self, id: str) -> int:
        margin = self.random.randint(50, 2000)
        return self._spent(id) + (-margin if id in self.over_limit else margin)

    def _fee(self, id: str, flat: int, each: int, large: int) -> int:
        charged = sum(payment["amount"] > large for payment in self.payments[id])
        return {"basic": each * charged, "plus": flat, "premium": 0}[self.accounts[id]["plan"]]
