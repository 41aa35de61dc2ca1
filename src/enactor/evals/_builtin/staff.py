"""A small company: lookups, and joins of a few calls."""

from typing_extensions import TypedDict

from enactor.evals._builtin.scenario import CITIES, NAME, NUMBER, PEOPLE, Scenario, look_up, words
from enactor.evals._task import Task
from enactor.tools import Tool, tool

_TEAMS = words("Design Finance Legal Marketing Research Sales Security Support")


class Employee(TypedDict):
    team: str
    city: str
    salary: int
    years: int


class Team(TypedDict):
    lead: str
    members: list[str]
    budget: int


class Staff(Scenario):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        random = self.random
        names, cities = random.sample(PEOPLE, 16), random.sample(CITIES, 16)
        salaries = random.sample(range(3000, 9000, 10), 16)
        self.teams: dict[str, Team] = {}
        self.employees: dict[str, Employee] = {}
        for team in random.sample(_TEAMS, 4):
            members = sorted(names.pop() for _ in range(4))
            budget = random.randrange(20_000, 90_000, 100)
            self.teams[team] = Team(lead=random.choice(members), members=members, budget=budget)
            for name in members:
                self.employees[name] = Employee(
                    team=team, city=cities.pop(), salary=salaries.pop(), years=random.randint(1, 9)
                )
        self.expenses = {name: random.sample(range(11, 99), 4) for name in self.employees}
        self.days_off = {name: random.randint(2, 28) for name in self.employees}

    @tool(effect="read")
    def get_employee(self, name: str) -> Employee:
        """An employee's team, city, salary and years of service.

        Args:
            name: The employee's name.
        """
        return look_up(self.employees, name, "employee")

    @tool(effect="read")
    def get_team(self, team: str) -> Team:
        """A team's lead, members and budget.

        Args:
            team: The team's name.
        """
        return look_up(self.teams, team, "team")

    @tool(effect="read")
    def get_expenses(self, name: str) -> list[int]:
        """The amounts of an employee's expenses.

        Args:
            name: The employee's name.
        """
        return look_up(self.expenses, name, "employee")

    @tool(effect="read")
    def get_days_off(self, name: str) -> int:
        """How many days off an employee has left.

        Args:
            name: The employee's name.
        """
        return look_up(self.days_off, name, "employee")

    def tools(self) -> list[Tool]:
        return [self.get_employee, self.get_team, self.get_expenses, self.get_days_off]

    def tasks(self) -> list[Task]:
        staff, teams = self.employees, self.teams
        resident, earner, spender, member, veteran = self.random.sample(list(staff), 5)
        funded, led, ranked = self.random.sample(list(teams), 3)
        both: list[Tool] = [self.get_employee, self.get_team]
        return [
            self.task(
                "staff-city",
                "lookup",
                f"In which city does the employee {resident} work? Answer with the city alone.",
                staff[resident]["city"],
                [self.get_employee],
            ),
            self.task(
                "staff-salary",
                "lookup",
                f"What is the salary of the employee {earner}? {NUMBER}",
                staff[earner]["salary"],
                [self.get_employee],
            ),
            self.task(
                "staff-budget",
                "lookup",
                f"What is the budget of the {funded} team? {NUMBER}",
                teams[funded]["budget"],
                [self.get_team],
            ),
            self.task(
                "staff-expenses",
                "aggregation",
                f"What is the total of the expenses of the employee {spender}? {NUMBER}",
                sum(self.expenses[spender]),
                [self.get_expenses],
            ),
            self.task(
                "staff-lead-city",
                "join",
                f"In which city does the lead of the {led} team work? Answer with the city alone.",
                staff[teams[led]["lead"]]["city"],
                both,
            ),
            self.task(
                "staff-own-budget",
                "join",
                f"What is the budget of the team that the employee {member} is in? {NUMBER}",
                teams[staff[member]["team"]]["budget"],
                both,
            ),
            self.task(
                "staff-top-earner",
                "aggregation",
                f"Which member of the {ranked} team has the highest salary? {NAME}",
                max(teams[ranked]["members"], key=lambda name: staff[name]["salary"]),
                both,
            ),
            self.task(
                "staff-bonus",
                "branching",
                "An employee with 5 or more years of service gets a bonus of twice their salary. "
                "Any other gets their salary plus 100. "
                f"What is the bonus of the employee {veteran}? {NUMBER}",
                _bonus(staff[veteran]),
                [self.get_employee],
            ),
        ]


def _bonus(employee: Employee) -> int:
    return 2 * employee["salary"] if employee["years"] >= 5 else employee["salary"] + 100
