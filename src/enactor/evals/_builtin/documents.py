"""Notes in prose. Each step depends on what the last one meant, so typed calls should win."""

import re

from typing_extensions import TypedDict

from enactor.evals._builtin.scenario import (
    CITIES,
    NAME,
    NUMBER,
    PEOPLE,
    PRODUCTS,
    Scenario,
    look_up,
    words,
)
from enactor.evals._task import Task
from enactor.tools import Tool, tool

_DAYS = words("Monday Tuesday Wednesday Thursday Friday Saturday")
_PROJECTS = words("Aspen Birch Cedar Falcon Heron Juniper Lotus Maple Otter Quartz Raven Willow")
_FILLER = frozenset(words("a an and for in is of on the to what who"))
# The wording points the wrong way, so counting kind and unkind words does not work.
_UNHAPPY = (
    "Wonderful. It lasted a whole afternoon, and now I own a very elegant doorstop.",
    "Five stars for the box, which is the only part that I am still using.",
    "I love how it gives me the chance to chat with customer service every single week.",
    "A perfect gift for someone you never want to hear from again.",
    "Great value, if you enjoy buying the same thing twice.",
)
_HAPPY = (
    "I expected cheap, broken junk. I have never been so glad to be wrong.",
    "My only complaint is that I wasted years on worse ones.",
    "Terrible news for my old one: it went in the bin the day this arrived.",
    "I tried hard to find a fault, and failed.",
    "Not bad at all. I would not dream of sending it back.",
    "Annoyingly, my sister was right about it, and I have ordered a second.",
)


class Hit(TypedDict):
    id: str
    title: str


class Documents(Scenario):
    """Each task is made together with the documents that it is about."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.titles: dict[str, str] = {}
        self.texts: dict[str, str] = {}
        self.authors: dict[str, str] = {}
        self._ids = self.random.sample(range(100, 1000), 60)
        self._projects = self.random.sample(_PROJECTS, len(_PROJECTS))

    @tool(effect="read")
    def search_documents(self, query: str) -> list[Hit]:
        """The ids and titles of the documents that match best.

        Args:
            query: A few words to look for.
        """
        terms = _terms(query)
        scores = {
            id: 2 * len(terms & _terms(title)) + len(terms & _terms(self.texts[id]))
            for id, title in self.titles.items()
        }
        best = sorted(filter(scores.__getitem__, scores), key=lambda id: (-scores[id], id))
        return [Hit(id=id, title=self.titles[id]) for id in best[:4]]

    @tool(effect="read")
    def read_document(self, document_id: str) -> str:
        """The text of a document.

        Args:
            document_id: The document's id.
        """
        return look_up(self.texts, document_id, "document with the id")

    @tool(effect="read")
    def get_author(self, document_id: str) -> str:
        """Who filed a document.

        Args:
            document_id: The document's id.
        """
        return look_up(self.authors, document_id, "document with the id")

    def tools(self) -> list[Tool]:
        return [self.search_documents, self.read_document, self.get_author]

    def tasks(self) -> list[Task]:
        return [
            self._meeting(),
            self._volunteer(),
            self._complaint(),
            self._door_code(),
            self._handover(),
            self._renamed(),
            self._trail(),
            self._allowance(),
            self._reviews(),
        ]

    def _file(self, title: str, text: str) -> str:
        id = f"D{self._ids.pop()}"
        self.titles[id], self.texts[id], self.authors[id] = title, text, self.random.choice(PEOPLE)
        return id

    def _reading(self, id: str, text: str, expect: object) -> Task:
        return self.task(id, "reading", text, expect, [self.read_document])

    def _search(self, id: str, text: str, expect: object) -> Task:
        return self.task(id, "search", text, expect, [self.search_documents, self.read_document])

    def _meeting(self) -> Task:
        planned, refused, agreed, due = self.random.sample(_DAYS, 4)
        id = self._file(
            "Planning meeting",
            f"We had planned to meet on {planned}, but the room is taken. {refused} does not suit "
            f"the client, so we settled on {agreed}. The slides are still due on {due}.",
        )
        question = f"Read document {id}. On which day is the meeting? Answer with the day alone."
        return self._reading("docs-meeting", question, agreed)

    def _volunteer(self) -> Task:
        usual, willing, chosen, helper = self.random.sample(PEOPLE, 4)
        id = self._file(
            "Conference talk",
            f"{usual} usually gives the talk, but is away. {willing} offered, then backed out. "
            f"That leaves {chosen}, who said yes. {helper} will only help with the slides.",
        )
        question = f"Read document {id}. Who will give the talk? {NAME}"
        return self._reading("docs-volunteer", question, chosen)

    def _complaint(self) -> Task:
        scratched, late, unwanted, liked = self.random.sample(PRODUCTS, 4)
        id = self._file(
            "Letter from a customer",
            f"The {scratched} came scratched, but I can live with that. I nearly returned the "
            f"{late}, and am glad that I did not. The {unwanted} is lovely, yet it does not fit "
            f"my flat, so please collect it. The {liked} is fine.",
        )
        question = f"Read document {id}. Which item is to be returned? Answer with one word."
        return self._reading("docs-complaint", question, unwanted)

    def _door_code(self) -> Task:
        cities, codes = self.random.sample(CITIES, 3), self.random.sample(range(1000, 10_000), 3)
        for city, code in zip(cities, codes, strict=True):
            self._file(f"{city} office", f"The door code of the {city} office is {code}.")
        question = f"Find the door code of the {cities[0]} office in the documents. {NUMBER}"
        return self._search("docs-door-code", question, codes[0])

    def _handover(self) -> Task:
        project, (former, owner) = self._projects.pop(), self.random.sample(PEOPLE, 2)
        note = self._file("Handover note", f"{owner} has taken over from {former} as the owner.")
        self._file(
            f"Project {project}",
            f"{former} no longer owns project {project}. Document {note} names the new owner.",
        )
        question = f"Find in the documents who owns project {project} now. {NAME}"
        return self._search("docs-handover", question, owner)

    def _renamed(self) -> Task:
        old, new, other = (self._projects.pop() for _ in range(3))
        draft, final, unrelated = self.random.sample(range(10_000, 99_000, 100), 3)
        self._file(
            f"Project {old}",
            f"A first draft put the budget at {draft}. Before it was approved, the work was "
            f"renamed {new}, and later papers use only that name.",
        )
        self._file(f"Approval of {new}", f"The board approved a budget of {final}.")
        self._file(f"Approval of {other}", f"The board approved a budget of {unrelated}.")
        question = f"Find in the documents the approved budget of project {old}. {NUMBER}"
        return self._search("docs-renamed", question, final)

    def _trail(self) -> Task:
        project, firm, buyer, rival = (self._projects.pop() for _ in range(4))
        gone, contact, other = self.random.sample(PEOPLE, 3)
        self._file(f"Project {project}", f"All of its hardware is serviced by {firm} Systems.")
        self._file(
            f"{firm} Systems",
            f"Our contact was {gone}, until the firm and its contracts were bought by {buyer}.",
        )
        self._file(f"{buyer} Group", f"For any repair, call {contact}.")
        self._file(f"{rival} Group", f"For any repair, call {other}.")
        question = f"Find in the documents whom to call to repair project {project}'s hardware."
        return self._search("docs-trail", f"{question} {NAME}", contact)

    def _allowance(self) -> Task:
        usual, long, raised, proposed = sorted(self.random.sample(range(40, 200), 4))
        rules = self._file(
            "Travel rules",
            f"The daily allowance is {usual}. On trips of over a week it is {long} instead.",
        )
        minutes = self._file(
            "Minutes on travel",
            f"A motion to pay {proposed} a day on every trip was withdrawn. It was agreed to "
            f"raise the rate for longer trips to {raised}, except for contractors, who stay on "
            "the rates that they had.",
        )
        who, days, expect = self.random.choice(
            [
                ("a contractor", "ten", long),
                ("an employee", "ten", raised),
                ("an employee", "seven", usual),
            ]
        )
        question = (
            f"Read documents {rules} and {minutes}. What daily allowance does {who} now get on a "
            f"trip of {days} days? {NUMBER}"
        )
        return self._reading("docs-allowance", question, expect)

    def _reviews(self) -> Task:
        unhappy = self.random.sample(_UNHAPPY, self.random.randint(2, 4))
        texts = unhappy + self.random.sample(_HAPPY, 7 - len(unhappy))
        writers = dict(zip(texts, self.random.sample(PEOPLE, 7), strict=True))
        ids = sorted(self._file("Review", f"{name} writes: {x}") for x, name in writers.items())
        question = (
            f"Documents {', '.join(ids)} are reviews. Which reviewers are unhappy with what they "
            "bought? Answer with their names alone, separated by commas."
        )
        return self._reading("docs-reviews", question, {writers[text] for text in unhappy})


def _terms(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold())) - _FILLER
