"""Tasks to tune prompts on. They share no tool or wording with those that are reported."""

from collections.abc import Iterator
from contextlib import contextmanager

from typing_extensions import TypedDict

from enactor import Policy, Tool, tool
from enactor.evals._builtin.scenario import CITIES, DONE, NAME, NUMBER, PEOPLE, Scenario, look_up
from enactor.evals._task import Environment, Task


class Flight(TypedDict):
    pilot: str
    destination: str
    seats: int
    booked: int


class Airport(TypedDict):
    gates: int
    fee: int
    flights: list[str]


class Airline(Scenario):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        draw, cities = self.random, self.random.sample(CITIES, 3)
        self.flights = {
            f"F{number}": Flight(
                pilot=pilot,
                destination=cities[at % 3],
                seats=draw.randint(120, 200),
                booked=draw.randint(40, 110),
            )
            for at, (number, pilot) in enumerate(
                zip(draw.sample(range(100, 999), 9), draw.sample(PEOPLE, 9), strict=True)
            )
        }
        self.airports = {
            city: Airport(
                gates=draw.randint(5, 60),
                fee=draw.randint(11, 49),
                flights=[code for code, f in self.flights.items() if f["destination"] == city],
            )
            for city in cities
        }
        self.bags = {code: draw.sample(range(8, 33), 5) for code in self.flights}
        self.crew = {code: draw.sample(PEOPLE, 3) for code in self.flights}

    @tool(effect="read")
    def find_flight(self, code: str) -> Flight:
        """A flight's pilot, destination, seats and booked seats.

        Args:
            code: The flight's code.
        """
        return look_up(self.flights, code, "flight")

    @tool(effect="read")
    def find_airport(self, city: str) -> Airport:
        """An airport's gates, landing fee and arriving flights.

        Args:
            city: The airport's city.
        """
        return look_up(self.airports, city, "airport")

    @tool(effect="read")
    def bag_weights(self, code: str) -> list[int]:
        """The weight of each bag on a flight.

        Args:
            code: The flight's code.
        """
        return look_up(self.bags, code, "flight")

    @tool(effect="read")
    def crew_log(self, code: str) -> str:
        """What the crew wrote about a flight.

        Args:
            code: The flight's code.
        """
        meant, asked, did = look_up(self.crew, code, "flight")
        return f"{meant} was to lock up but fell ill. {asked} had left, so {did} did it."

    @tool(effect="write")
    def book_seats(self, code: str, count: int) -> str:
        """Book more seats on a flight.

        Args:
            code: The flight's code.
            count: How many.
        """
        look_up(self.flights, code, "flight")
        self.flights[code.upper()]["booked"] += count
        return "Booked."

    def tools(self) -> list[Tool]:
        return [
            *(self.find_flight, self.find_airport, self.bag_weights),
            *(self.crew_log, self.book_seats),
        ]

    def state(self) -> dict[str, object]:
        return {f"bookings of {code}": f["booked"] for code, f in self.flights.items()}

    def tasks(self) -> list[Task]:
        codes, flights = self.random.sample(list(self.flights), 9), self.flights
        city = self.random.choice(list(self.airports))
        airport, flight = self.airports[city], [flights[code] for code in codes]
        to = [self.airports[each["destination"]] for each in flight]
        fullest = max(airport["flights"], key=lambda code: flights[code]["booked"])
        asked = {
            "pilot": (f"Who flies {codes[0]}? {NAME}", flight[0]["pilot"]),
            "gates": (f"How many gates has {city}'s airport? {NUMBER}", airport["gates"]),
            "bags": (
                f"What do all the bags on {codes[1]} weigh together? {NUMBER}",
                sum(self.bags[codes[1]]),
            ),
            "free": (
                f"How many seats are still free on {codes[2]}? {NUMBER}",
                flight[2]["seats"] - flight[2]["booked"],
            ),
            "fee": (f"What is the landing fee where {codes[3]} lands? {NUMBER}", to[3]["fee"]),
            "fullest": (
                f"Of the flights arriving in {city}, who flies the one with the most booked "
                f"seats? {NAME}",
                flights[fullest]["pilot"],
            ),
            "charge": (
                "A flight with over 70 booked seats pays three times its destination's landing "
                f"fee, and any other pays the fee once. What does {codes[4]} pay? {NUMBER}",
                to[4]["fee"] * (3 if flight[4]["booked"] > 70 else 1),
            ),
            "log": (
                f"According to its crew log, who locked up {codes[5]}? {NAME}",
                self.crew[codes[5]][2],
            ),
        }
        changed = {
            "book": (f"Book 4 seats on {codes[6]}. {DONE}", codes[6], flight[6]["booked"] + 4),
            "fill": (f"Book every free seat on {codes[7]}. {DONE}", codes[7], flight[7]["seats"]),
        }
        return [
            *(self.task(f"air-{id}", "lookup", *task, []) for id, task in asked.items()),
            *(
                self.task(f"air-{id}", "write", text, None, [], changes={f"bookings of {code}": n})
                for id, (text, code, n) in changed.items()
            ),
        ]


class TuningSuite:
    name = "tuning"

    def __init__(self, seed: int) -> None:
        self._seed, self.tasks = seed, tuple(Airline(seed).tasks())

    @contextmanager
    def environment(self, task_id: str) -> Iterator[Environment]:
        airline = Airline(self._seed)
        task = next(task for task in airline.tasks() if task.id == task_id)
        yield Environment(task, airline.tools(), policy=Policy(allow=["book_seats"]))
