"""What is searched, and how `search_tools` is set up and called."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple

from enactor._errors import UsageError, missing_extra
from enactor.tools._contract import Arguments, InvalidArguments, Schema, check_keys, glimpse
from enactor.tools._schemas import subschemas
from enactor.tools._toolset import Entry

Embed = Callable[[list[str]], Sequence[Sequence[float]] | Any]  # or a numpy array
_RUNTIME = ("onnxruntime", "tokenizers", "huggingface_hub")


@dataclass(frozen=True, kw_only=True)
class ToolSearch:
    """How a model finds its tools when there are too many to send.

    Args:
        budget_tokens: The most tokens that the tools' definitions may take together. Past that they
            are not sent, and the model searches for them.
        embeddings: A way to rank by meaning as well as by words: the name of a model on Hugging
            Face, a model's folder or, in Python, a function from a list of texts to their vectors.

    Example:
        ```python
        from enactor import Session, ToolSearch

        def refund(order: int) -> str:
            '''Pay an order's money back.'''
            return "refunded"

        with Session([refund], search=ToolSearch(budget_tokens=0)) as session:
            print(session.run("search_tools('money back')[0]['name']").value)  # refund
        ```
    """

    budget_tokens: int = 10_000
    embeddings: str | os.PathLike[str] | Embed | None = None

    def __post_init__(self) -> None:
        if type(self.budget_tokens) is not int or self.budget_tokens < 0:
            raise UsageError(
                f"budget_tokens must be a whole number, 0 or more, not {self.budget_tokens!r}."
            )
        model = self.embeddings
        if model == "" or not (isinstance(model, str | os.PathLike | None) or callable(model)):
            raise UsageError(
                "embeddings must be a model's name on Hugging Face, a folder, or a function from "
                f"a list of texts to their vectors, not {model!r}."
            )
        if isinstance(model, str | os.PathLike) and not all(map(find_spec, _RUNTIME)):
            raise missing_extra("Running an embedding model", "embeddings")


NAME = "search_tools"
DEFAULT_LIMIT = 5


class SearchContract:
    def __init__(self) -> None:
        self.description = (
            "Find tools by a few words on what they do, or by name. "
            "Returns their definitions, best match first."
        )
        self.input_schema: Schema = {
            "type": "object",
            "properties": {
                "query": {"type": "string"},
                "limit": {"type": "integer", "minimum": 1, "default": DEFAULT_LIMIT},
            },
            "required": ["query"],
            "additionalProperties": False,
        }
        self.output_schema: Schema | None = {"type": "array", "items": {"type": "object"}}
        self.code_schemas = (self.input_schema, self.output_schema)
        self.parameters: Mapping[str, bool] = {"query": True, "limit": False}
        self.accepts_extra = False

    def check(self, arguments: Arguments) -> tuple[Arguments, Sequence[Any], Arguments]:
        check_keys(self, arguments)
        query, limit = arguments["query"], arguments.get("limit", DEFAULT_LIMIT)
        if not isinstance(query, str):
            raise InvalidArguments.at([(("query",), f"expected string, got {glimpse(query)}")])
        if type(limit) is not int or limit < 1:
            problem = f"expected a whole number, 1 or more, got {glimpse(limit)}"
            raise InvalidArguments.at([(("limit",), problem)])
        return dict(arguments), (query, limit), {}


_CAMEL_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_WORD = re.compile(r"[^\W_]+")


class Document(NamedTuple):
    """Something other than a tool that a search finds, such as a saved function."""

    name: str
    text: str
    stub: str
    reader: str = ""  # the tool that gives its text by name, if it is to be read and not called


class Fields(NamedTuple):
    name: str
    description: str
    parameters: str = ""
    choices: str = ""


def fields_of(item: Entry | Document) -> Fields:
    if isinstance(item, Document):
        return Fields(item.name, item.text)
    try:
        schemas = list(subschemas(item.tool.input_schema))
    except UsageError:  # a signature that has no schema must not hide the other tools
        schemas = []
    said = [
        text
        for schema in schemas
        for text in (*schema.get("properties", ()), schema.get("description"))
        if isinstance(text, str)
    ]
    choices = [each for schema in schemas for each in schema.get("enum", ()) if type(each) is str]
    return Fields(item.name, item.tool.description, " ".join(said), " ".join(choices))


def words(text: str) -> list[str]:
    """In lower case, with `snake_case`, `dotted.names` and `camelCase` taken apart."""
    return _WORD.findall(_CAMEL_HUMP.sub(" ", text).lower())


_TOPIC_CHARS = 350
_TOTAL_CHARS = 800
_SAMPLED_NAMES = 40


def overview(names: Sequence[str]) -> str:
    """All the names if they fit; else their commonest words, and a sample from end to end."""
    if sum(len(name) + 2 for name in names) <= _TOTAL_CHARS:
        return f"Their names: {', '.join(names)}."
    counts = Counter(word for name in names for word in words(name) if word.isalpha())
    topics = _fitting((word for word, _ in counts.most_common()), _TOPIC_CHARS)
    step = max(1, len(names) // _SAMPLED_NAMES)
    spread = (name for start in range(step) for name in names[start::step])
    sample = _fitting(spread, _TOTAL_CHARS - len(topics))
    return f"Common words in their names: {topics}.\nSome names: {sample}."


def _fitting(texts: Iterable[str], room: int) -> str:
    taken = []
    for text in texts:
        if len(text) + 2 <= room:
            taken.append(text)
            room -= len(text) + 2
    return ", ".join(taken)
